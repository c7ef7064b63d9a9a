"""Collecting the cases, and choosing among them."""

from __future__ import annotations

import importlib
import pkgutil
import zlib
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import TypeVar

from neurun.conformance import cases
from neurun.conformance.case import Case, Family
from neurun.conformance.results import Check
from neurun.errors import InputError
from neurun.registry import installed

C = TypeVar("C", bound=Check)


def all_cases() -> list[Case]:
    """The built-in cases, then those of plugins."""
    modules = [importlib.import_module(f"{cases.__name__}.{m.name}") for m in pkgutil.iter_modules(cases.__path__)]
    families = [item for module in modules for item in vars(module).values() if isinstance(item, Family)]
    added = [source() or () for source in installed().case_sources]
    return [case for source in (*families, *added) for case in source]


def select(
    checks: Sequence[C],
    *,
    operations: Sequence[str] = (),
    dtypes: Sequence[str] = (),
    names: Sequence[str] = (),
    sample: int | None = None,
) -> list[C]:
    """Each filter is a list of shell patterns, each of which must match something. An empty list lets all through.

    `sample` keeps that many, always the same ones, spread evenly over the pairs of operation and dtype. It is meant
    for emulators, so it takes slow cases last.
    """
    for what, patterns, known in (
        ("operation", operations, {check.operation for check in checks}),
        ("dtype", dtypes, {check.dtype for check in checks}),
        ("case", names, {check.name for check in checks}),
    ):
        for pattern in patterns:
            if not any(_matches(text, [pattern]) for text in known):
                raise InputError(f"no {what} matches {pattern!r}", "see the names with `neurun conformance --list`")
    chosen = [
        check
        for check in checks
        if _matches(check.operation, operations) and _matches(check.dtype, dtypes) and _matches(check.name, names)
    ]
    if sample is None:
        return chosen
    seen: Counter[tuple[str, str]] = Counter()
    turns = {}
    for check in sorted(chosen, key=lambda check: (_is_slow(check), zlib.crc32(check.name.encode()))):
        turns[check.name] = _is_slow(check), seen[check.operation, check.dtype]
        seen[check.operation, check.dtype] += 1
    kept = set(sorted(turns, key=turns.__getitem__)[:sample])
    return [check for check in chosen if check.name in kept]


def _is_slow(check: Check) -> bool:
    return isinstance(check, Case) and check.slow


def _matches(text: str, patterns: Sequence[str]) -> bool:
    return not patterns or any(text == pattern or fnmatchcase(text, pattern) for pattern in patterns)
