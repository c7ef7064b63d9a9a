"""The failures that a backend's author has accepted for now."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from neurun.conformance.results import Check
from neurun.errors import InputError


@dataclass(frozen=True)
class KnownFailures:
    """Strict: every case that a pattern matches must fail, and every pattern must match a case."""

    patterns: tuple[str, ...] = ()

    @classmethod
    def read(cls, path: str | os.PathLike[str], checks: Sequence[Check]) -> KnownFailures:
        """One name or shell pattern a line; `#` starts a comment. `checks` is the whole suite."""
        try:
            text = Path(path).read_text(encoding="utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise InputError(f"cannot read the known failures in {os.fspath(path)!r}: {error}") from None
        patterns = tuple(filter(None, (line.partition("#")[0].strip() for line in text.splitlines())))
        if stale := [pattern for pattern in patterns if not _any_match((c.name for c in checks), [pattern])]:
            raise InputError(f"in {os.fspath(path)!r}, no case matches {', '.join(stale)}", "correct or remove it")
        return cls(patterns)

    def __contains__(self, name: str) -> bool:
        return _any_match([name], self.patterns)


def _any_match(names: Iterable[str], patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for name in names for pattern in patterns)
