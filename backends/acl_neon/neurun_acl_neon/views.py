"""Where tensors lie: buffers, strided views of them, and the references that calls hold."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from neurun.plugin import Array, Shape, sizes
from neurun_acl_neon import program_format
from neurun_acl_neon.codegen.builder import kind_of, size_of

# Kernels may read this far past the end of a buffer of ours, but never of a caller's.
SLACK_BYTES = 64
# Pixels that go together where no layer needs whole rows.
FLAT_GRAIN = 48


@dataclass(eq=False)
class Buffer:
    """Part of a run's arena, unless it has constant `data`, is the caller's `array` of that number, or is `special`.

    When layers are streamed, a buffer is held a few of its pixels, or one `row` of them, at a time.
    """

    size: int
    pixel_bytes: int = 0
    row: int = 0
    data: Array | None = None
    array: int | None = None
    special: int | None = None

    @property
    def kind(self) -> int:
        """As `program_format` numbers them."""
        if self.special is not None:
            return self.special
        plain = program_format.ARENA if self.array is None else program_format.ARRAY
        return plain if self.data is None else program_format.CONSTANT

    @property
    def in_arena(self) -> bool:
        return self.data is None and self.array is None and self.special is None

    @cached_property
    def typical_size(self) -> int:
        return sizes.estimate(self.size)

    @cached_property
    def typical_row_bytes(self) -> int:
        return sizes.estimate(self.pixel_bytes * self.row)


# Which checked node met a bad index, counted from 1, then the index and the extent; then a jump's condition.
CONTROL = Buffer(32, special=program_format.CONTROL)


class Ref(NamedTuple):
    """A pointer argument, and the bytes from `low` to `high` that the call touches through it.

    Where `present` is 0, it points to the start of `stand_in` instead.
    """

    buffer: Buffer
    offset: int
    low: int
    high: int
    present: int = 1
    stand_in: Buffer | None = None

    @classmethod
    def whole(cls, buffer: Buffer) -> Ref:
        return cls(buffer, 0, 0, buffer.size)

    @classmethod
    def scratch(cls, size: int) -> Ref:
        """To memory that only the calling thread uses, and only during the call. Some threads have small stacks."""
        return cls.whole(Buffer(size, special=program_format.SCRATCH))

    def moved(self, shift: int) -> Ref:
        """Another pointer to the same bytes."""
        return self._replace(offset=self.offset + shift)


def dense_strides(shape: Shape, kind: str) -> Shape:
    strides, stride = [], size_of(kind)
    for extent in reversed(shape):
        strides.append(stride)
        stride *= extent
    return tuple(reversed(strides))


def grain(shape: Shape) -> int:
    """How many pixels, that is, runs of the last axis, go together when layers run row by row."""
    width = shape[-2] if len(shape) > 2 else 0
    is_row = sizes.is_fixed(width) or (len(shape) == 4 and not sizes.same(shape[1], 1))
    return width if is_row and 4 <= sizes.estimate(width) <= 4096 else FLAT_GRAIN


class View(NamedTuple):
    """Offset and strides are in bytes."""

    buffer: Buffer
    offset: int
    shape: Shape
    strides: Shape
    kind: str

    @classmethod
    def over(cls, buffer: Buffer, shape: Shape, kind: str) -> View:
        return cls(buffer, 0, shape, dense_strides(shape, kind), kind)

    @classmethod
    def allocate(cls, shape: Shape, kind: str) -> View:
        size = size_of(kind)
        return cls.over(Buffer(math.prod(shape) * size, math.prod(shape[-1:]) * size, grain(shape)), shape, kind)

    @classmethod
    def of(cls, array: Array) -> View:
        array = np.asarray(array, order="C")
        return cls.over(Buffer(array.nbytes, data=array), array.shape, kind_of(array.dtype).replace("b", "u"))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_dense(self) -> bool:
        pairs = zip(self.shape, self.strides, dense_strides(self.shape, self.kind), strict=True)
        return all(extent == 1 or stride == dense for extent, stride, dense in pairs)

    @property
    def has_contiguous_channels(self) -> bool:
        return not self.shape or self.shape[-1] == 1 or self.strides[-1] == size_of(self.kind)

    def same_place(self, other: View) -> bool:
        strides = zip(self.shape, self.strides, other.strides, strict=True)
        return self[:2] == other[:2] and all(extent == 1 or own == others for extent, own, others in strides)

    def ref(self, offset: int = 0, shape: Sequence[int] | None = None, strides: Sequence[int] | None = None) -> Ref:
        """To a box `offset` bytes into the view; by default, to all of it."""
        low = high = start = self.offset + offset
        for extent, stride in zip(self.shape if shape is None else shape, strides or self.strides, strict=False):
            if sizes.example(stride) < 0:
                low += (extent - 1) * stride
            else:
                high += (extent - 1) * stride
        return Ref(self.buffer, start, low, high + size_of(self.kind))

    def row(self, image: int, row: int) -> Ref:
        """Of an NHWC view."""
        return self.ref(image * self.strides[0] + row * self.strides[1], self.shape[2:], self.strides[2:])

    def rows(self, image: int, wanted: Iterable[int], outside: Buffer | None) -> list[Ref]:
        """Of an NHWC view. `outside` stands in for the rows above and below it, if any of those may be wanted."""
        if outside is None:
            return [self.row(image, row) for row in wanted]
        return [self.row(image, i)._replace(present=sizes.within(i, self.shape[1]), stand_in=outside) for i in wanted]

    def sliced(self, axis: int, start: int, size: int, step: int = 1) -> View:
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = size, strides[axis] * step
        return View(self.buffer, self.offset + start * self.strides[axis], tuple(shape), tuple(strides), self.kind)

    def transposed(self, permutation: Sequence[int]) -> View:
        return self._replace(
            shape=tuple(self.shape[axis] for axis in permutation),
            strides=tuple(self.strides[axis] for axis in permutation),
        )

    def broadcast(self, shape: Shape) -> View:
        own = (0 if extent == 1 else stride for extent, stride in zip(self.shape, self.strides, strict=True))
        return self._replace(shape=shape, strides=(*[0] * (len(shape) - len(self.shape)), *own))

    def reshaped(self, shape: Shape) -> View | None:
        """None if no strides can express it."""
        if self.is_dense:
            return self._replace(shape=shape, strides=dense_strides(shape, self.kind))
        extents, (steps,) = collapse(self.shape, [self.strides])
        strides, left, stride = [], 1, size_of(self.kind)
        for extent in reversed(shape):
            if left == 1 and extent != 1 and extents:
                left, stride = extents.pop(), steps.pop()
            if (rest := sizes.exact_quotient(left, extent)) is None:
                return None
            strides.append(stride)
            left, stride = rest, stride * extent
        return self._replace(shape=shape, strides=tuple(reversed(strides)))


VERDICT = View(CONTROL, 24, (), (), "u1")


def collapse(shape: Sequence[int], strides: Sequence[Sequence[int]]) -> tuple[list[int], list[list[int]]]:
    """The fewest axes that walk all the arrays in the same order. There may be none."""
    extents: list[int] = []
    merged: list[list[int]] = [[] for _ in strides]
    for axis, extent in enumerate(shape):
        if extent == 1:
            continue
        if extents and all(kept[-1] == own[axis] * extent for kept, own in zip(merged, strides, strict=True)):
            extents[-1] *= extent
            for kept, own in zip(merged, strides, strict=True):
                kept[-1] = own[axis]
        else:
            extents.append(extent)
            for kept, own in zip(merged, strides, strict=True):
                kept.append(own[axis])
    return extents, merged
