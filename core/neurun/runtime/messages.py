"""Wording that several errors and reports share."""

from __future__ import annotations

from collections.abc import Iterable

_MOST_LISTED = 12
_LONGEST_NAME = 44


def choose_from(given: object, known: Iterable[str]) -> str:
    """The remedy for a wrong name: all the right ones, or where those are many, the most alike."""
    names = list(known)
    if len(names) <= _MOST_LISTED:
        return f"choose from {quoted(names)}"
    import difflib

    alike = difflib.get_close_matches(str(given), names, n=3, cutoff=0)
    return f"the most alike of the {len(names)} names are {quoted(alike)}"


def quoted(names: Iterable[object]) -> str:
    return ", ".join(map(repr, names))


def shortened(name: str) -> str:
    """Converters join many scopes into one name, of which the end says most."""
    return name if len(name) <= _LONGEST_NAME else "..." + name[3 - _LONGEST_NAME :]
