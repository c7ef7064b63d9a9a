"""How the axes of two shapes of one size correspond."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import NamedTuple

from neurun.ir.types import Shape


class Factor(NamedTuple):
    """A part of one axis before a reshape, and of one axis after it."""

    size: int
    before: int
    after: int


def common_factors(before: Shape, after: Shape) -> list[Factor] | None:
    """The coarsest axes that merge into either shape, in order, if there are any. No size may be 0."""
    ends_before, ends_after = (list(itertools.accumulate(shape, operator.mul)) for shape in (before, after))
    factors = []
    for start, end in itertools.pairwise(sorted({1, *ends_before, *ends_after})):
        if end % start:
            return None
        factors.append(Factor(end // start, _axis_reaching(end, ends_before), _axis_reaching(end, ends_after)))
    return factors


def _axis_reaching(end: int, ends: Sequence[int]) -> int:
    return next(axis for axis, reached in enumerate(ends) if reached >= end)


def inverse(permutation: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(permutation)), key=permutation.__getitem__))


def keeps_order(shape: Shape, permutation: Sequence[int]) -> bool:
    """Whether transposing moves only axes of size 1, and so no element."""
    moved = [axis for axis in permutation if shape[axis] != 1]
    return moved == sorted(moved)
