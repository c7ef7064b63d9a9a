"""Constants in the form that kernels read. They are made only if the device does not hold them yet."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from neurun.plugin import Array, DType, Value
from neurun_acl_cl.codegen.index import ceil_div

_ALIGNMENT = 128


@dataclass(frozen=True, eq=False)
class Packed:
    """`size` elements, which depend on `recipe` and `sources` alone."""

    dtype: DType
    size: int
    recipe: Hashable
    sources: Sequence[Array]
    make: Callable[[], Array]

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def contents(self) -> Array:
        with np.errstate(over="ignore"):
            return np.ascontiguousarray(self.make(), self.dtype).reshape(self.size)


def as_packed(value: Value) -> Packed:
    return Packed(value.dtype, value.type.size, "as it is", [value.known()], value.known)


def bundle(parts: Sequence[Packed]) -> tuple[Packed, list[int]]:
    """The parts as one constant, and where each starts in it."""
    *offsets, size = 0, *itertools.accumulate(ceil_div(part.nbytes, _ALIGNMENT) * _ALIGNMENT for part in parts)

    def make() -> Array:
        together = np.zeros(size, np.uint8)
        for part, offset in zip(parts, offsets, strict=True):
            together[offset : offset + part.nbytes] = part.contents().view(np.uint8)
        return together

    recipe, sources = tuple(part.recipe for part in parts), [source for part in parts for source in part.sources]
    return Packed(np.dtype(np.uint8), size, recipe, sources, make), offsets
