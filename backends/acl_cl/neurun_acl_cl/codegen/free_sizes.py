"""Sizes that only a run gives, as arguments of a kernel.

An ordering of two free sizes, or a use of one as an int, would tie the program to fewer shapes. So kernels ask
`at_most`, which answers for all runs, and their cost models use `sizes.estimate`. `==` means equal in all runs,
because the core calls a backend with guards on equality turned off.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

from neurun.plugin import Array, DType, sizes

SIZES_PER_ARGUMENT = 8


class SizeArgument(NamedTuple):
    """An int that the host works out from a size whenever the shapes change."""

    size: int
    function: Callable[[int], int]


@dataclass(frozen=True)
class SizedTable:
    """An array that the host makes from some sizes whenever the shapes change. Tables with one `key` are equal."""

    key: Hashable
    dtype: DType
    sizes: tuple[int, ...] = field(compare=False)
    make: Callable[..., Array] = field(compare=False)


_arguments: ContextVar[dict[SizeArgument, str]] = ContextVar("size_arguments")


@contextmanager
def collecting(arguments: dict[SizeArgument, str]) -> Iterator[None]:
    """Each free size that is `spelled` meanwhile is added to `arguments`, with its text."""
    token = _arguments.set(arguments)
    try:
        yield
    finally:
        _arguments.reset(token)


def spelled(size: int, function: Callable[[int], int] = int) -> str:
    """A C expression of type int for `function(size)`."""
    if sizes.is_fixed(size):
        return str(function(size))
    arguments = _arguments.get()
    vector, lane = divmod(len(arguments), SIZES_PER_ARGUMENT)
    return arguments.setdefault(SizeArgument(size, function), f"sizes{vector}.s{lane}")


def division_shift(divisor: int) -> int:
    return (divisor - 1).bit_length()


def division_multiplier(divisor: int) -> int:
    """GPUs have no integer divider. For 0 <= a < 2^31, a / divisor is (a * this) >> (31 + division_shift)."""
    return -(-(1 << 31 + division_shift(divisor)) // divisor)


def at_most(a: int, b: int) -> bool:
    """Whether a <= b in every run."""
    room = b - a
    return room >= 0 if type(room) is int else sizes.bounds(room)[0] >= 0


def common_factor(*numbers: int) -> int:
    """`math.gcd`, for free sizes too: a number that divides them all in every run."""
    if sizes.is_fixed(*numbers):
        return math.gcd(*numbers)
    return math.gcd(*(math.gcd(*(c for _, c in n.terms)) if isinstance(n, sizes.Size) else n for n in numbers))
