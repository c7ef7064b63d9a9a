"""Index arithmetic that knows its range, so that needless divisions and bounds checks are never written."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

ALWAYS, NEVER = "1", "0"


class _Atom(NamedTuple):
    text: str
    low: int
    high: int


@dataclass(frozen=True)
class Index:
    """`offset` plus multiples of C expressions. Division and remainder mean nothing where it is negative."""

    offset: int = 0
    terms: tuple[tuple[_Atom, int], ...] = ()

    @classmethod
    def of(cls, text: str, low: int, high: int) -> Index:
        """A C expression of type int, known to lie between `low` and `high`."""
        return cls(low) if low >= high else cls(0, ((_Atom(text, low, high), 1),))

    @property
    def low(self) -> int:
        return self.offset + sum(min(atom.low * factor, atom.high * factor) for atom, factor in self.terms)

    @property
    def high(self) -> int:
        return self.offset + sum(max(atom.low * factor, atom.high * factor) for atom, factor in self.terms)

    @property
    def alignment(self) -> int:
        """A number that this is always a multiple of; 0 for zero itself."""
        return math.gcd(self.offset, *(factor for _, factor in self.terms))

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.offset + other, self.terms)
        factors = dict(self.terms)
        for atom, factor in other.terms:
            factors[atom] = factors.get(atom, 0) + factor
        return _sum(self.offset + other.offset, factors)

    def __mul__(self, n: int) -> Index:
        return _sum(self.offset * n, {atom: factor * n for atom, factor in self.terms})

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    def __divmod__(self, n: int) -> tuple[Index, Index]:
        whole, rest = self._split(n)
        if rest.low < 0:
            whole, rest = Index(), self
        elif rest.high < n:
            return whole, rest
        # (4a + b) / 8 is a / 2 where b < 4. Neighbouring lanes then share one division.
        for unit in sorted({math.gcd(n, factor) for _, factor in rest.terms} - {1}, reverse=True):
            coarse, fine = rest._split(unit)
            if fine.low >= 0 and fine.high < unit:
                quotient, remainder = divmod(coarse, n // unit)
                return whole + quotient, remainder * unit + fine
        quotient = Index.of(f"quotient({rest}, {n})", max(rest.low, 0) // n, max(rest.high, 0) // n)
        return whole + quotient, Index.of(f"modulo({rest}, {n})", 0, n - 1)

    def __floordiv__(self, n: int) -> Index:
        return divmod(self, n)[0]

    def __mod__(self, n: int) -> Index:
        return divmod(self, n)[1]

    def _split(self, n: int) -> tuple[Index, Index]:
        """`a` and `b` such that this is `a * n + b`."""
        whole = _sum(self.offset // n, {atom: factor // n for atom, factor in self.terms if factor % n == 0})
        return whole, self - whole * n

    def clipped(self, extent: int) -> Index:
        """This, or the last index below `extent`."""
        if self.high < extent:
            return self
        return Index.of(f"min((int)({self}), {extent - 1})", min(self.low, extent - 1), extent - 1)

    def inside(self, extent: int) -> str:
        """The condition that this lies from 0 up to `extent`."""
        if self.high < 0 or self.low >= extent:
            return NEVER
        return ALWAYS if self.low >= 0 and self.high < extent else f"(uint)({self}) < {extent}u"

    def unravel(self, shape: Sequence[int]) -> list[Index]:
        """Coordinates in `shape`, which this must lie inside."""
        coordinates, rest = [], self
        for extent in reversed(shape[1:]):
            rest, coordinate = divmod(rest, extent)
            coordinates.append(coordinate)
        return [rest if shape[0] > 1 else Index(), *reversed(coordinates)] if shape else []

    def __str__(self) -> str:
        reach = abs(self.offset) + sum(abs(factor) * max(-atom.low, atom.high) for atom, factor in self.terms)
        suffix = "L" if reach >= 1 << 31 else ""
        parts = [
            atom.text if factor == 1 and not suffix else f"{atom.text} * {factor}{suffix}"
            for atom, factor in self.terms
        ]
        return " + ".join([*parts, str(self.offset)] if self.offset or not parts else parts)


def _sum(offset: int, factors: Mapping[_Atom, int]) -> Index:
    return Index(offset, tuple((atom, factor) for atom, factor in factors.items() if factor))


def ravel(coordinates: Sequence[Index], shape: Sequence[int]) -> Index:
    """The flat index. Trailing axes line up, and those of size 1 broadcast."""
    index = Index()
    for coordinate, extent in zip(coordinates[len(coordinates) - len(shape) :], shape, strict=True):
        if extent > 1:
            index = index * extent + coordinate
    return index


def all_of(conditions: Iterable[str]) -> str:
    needed = [condition for condition in dict.fromkeys(conditions) if condition != ALWAYS]
    return NEVER if NEVER in needed else " && ".join(needed) or ALWAYS


def within(coordinates: Sequence[Index], shape: Sequence[int]) -> str:
    return all_of(coordinate.inside(extent) for coordinate, extent in zip(coordinates, shape, strict=True))


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)
