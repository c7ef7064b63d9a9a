"""How the axes of two shapes of one size correspond."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from neurun.ir.sizes import exact_quotient, same
from neurun.ir.types import Shape


class Factor(NamedTuple):
    """A part of one axis before a reshape, and of one axis after it."""

    size: int
    before: int
    after: int


def common_factors(before: Shape, after: Shape) -> list[Factor] | None:
    """The coarsest axes that merge into either shape, in order, if there are any. No size may be 0."""
    left, right = ([(axis, n) for axis, n in enumerate(shape) if not same(n, 1)][::-1] for shape in (before, after))
    factors = []
    while left and right:
        (first, m), (second, n) = left.pop(), right.pop()
        if (rest := exact_quotient(n, m)) is not None:
            factors.append(Factor(m, first, second))
            right += [] if same(rest, 1) else [(second, rest)]
        elif (rest := exact_quotient(m, n)) is not None:
            factors.append(Factor(n, first, second))
            left.append((first, rest))
        else:
            return None
    return None if left or right else factors


def inverse(permutation: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(permutation)), key=permutation.__getitem__))


def keeps_order(shape: Shape, permutation: Sequence[int]) -> bool:
    """Whether transposing moves only axes of size 1, and so no element."""
    moved = [axis for axis in permutation if shape[axis] != 1]
    return moved == sorted(moved)
