"""Where tensors lie: buffers, strided views of them, and the references that calls hold."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from neurun.plugin import Array, Shape, aligned_bytes
from neurun_acl_neon.codegen.builder import kind_of, size_of

# Kernels may read this far past the end of a buffer of ours, but never of a caller's.
SLACK_BYTES = 64
# Pixels that go together where no layer needs whole rows.
FLAT_GRAIN = 48


@dataclass(eq=False)
class Buffer:
    """Part of a run's arena, unless it has constant `data` or is the caller's array number `boundary`.

    When layers are streamed, a buffer is held a few of its pixels, or one `row` of them, at a time.
    """

    size: int
    pixel_bytes: int = 0
    row: int = 0
    data: Array | None = None
    boundary: int | None = None

    @property
    def in_arena(self) -> bool:
        return self.data is None and self.boundary is None


# At the start of every arena: which checked node met a bad index, counted from 1, then the index and the extent.
FAULT_RECORD = Buffer(24)


class Ref(NamedTuple):
    """A pointer argument, and the bytes from `low` to `high` that the call touches through it."""

    buffer: Buffer
    offset: int
    low: int
    high: int

    def moved(self, shift: int) -> Ref:
        """Another pointer to the same bytes."""
        return Ref(self.buffer, self.offset + shift, self.low, self.high)


def dense_strides(shape: Shape, kind: str) -> Shape:
    strides, stride = [], size_of(kind)
    for extent in reversed(shape):
        strides.append(stride)
        stride *= extent
    return tuple(reversed(strides))


def grain(shape: Shape) -> int:
    """How many pixels, that is, runs of the last axis, go together when layers run row by row."""
    width = shape[-2] if len(shape) > 2 else 0
    return width if 4 <= width <= 4096 else FLAT_GRAIN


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
            if stride < 0:
                low += (extent - 1) * stride
            else:
                high += (extent - 1) * stride
        return Ref(self.buffer, start, low, high + size_of(self.kind))

    def row(self, image: int, row: int) -> Ref:
        """Of an NHWC view."""
        return self.ref(image * self.strides[0] + row * self.strides[1], self.shape[2:], self.strides[2:])

    def outside_row(self, fill: float) -> Ref:
        """A constant stand-in for the rows above and below an NHWC view, with slack after it."""
        row = aligned_bytes(self.shape[2] * self.strides[2] + self.shape[3] * size_of(self.kind) + SLACK_BYTES).view(
            self.kind
        )
        row[:] = fill
        return View.of(row).ref()

    def rows(self, image: int, wanted: Iterable[int], outside: Ref) -> list[Ref]:
        buffer, offset, low, high = self.row(image, 0)
        shifts = (row * self.strides[1] if 0 <= row < self.shape[1] else None for row in wanted)
        return [
            outside if shift is None else Ref(buffer, offset + shift, low + shift, high + shift) for shift in shifts
        ]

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
        extents, (steps,) = collapse(self.shape, [self.strides])
        strides, left, stride = [], 1, size_of(self.kind)
        for extent in reversed(shape):
            if left == 1 and extent > 1:
                left, stride = extents.pop(), steps.pop()
            if left % extent:
                return None
            strides.append(stride)
            left, stride = left // extent, stride * extent
        return self._replace(shape=shape, strides=tuple(reversed(strides)))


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


class Grid:
    """Walks the first `axes` axes of several views together."""

    def __init__(self, views: Sequence[View], axes: int) -> None:
        self.extents, self.strides = collapse(views[0].shape[:axes], [view.strides for view in views])
        if not self.extents:
            self.extents, self.strides = [1], [[0] for _ in views]
        self.size = math.prod(self.extents)
        self.steps = [strides[-1] for strides in self.strides]

    def offsets(self, position: int) -> list[int]:
        if len(self.extents) == 1:
            return [position * step for step in self.steps]
        index = []
        for extent in reversed(self.extents):
            position, rest = divmod(position, extent)
            index.append(rest)
        return [sum(map(int.__mul__, index, reversed(strides))) for strides in self.strides]

    def runs(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """The start and length of each stretch along the last axis."""
        while start < stop:
            length = min(stop - start, self.extents[-1] - start % self.extents[-1])
            yield start, length
            start += length

    def boxes(self, start: int, stop: int) -> Iterator[tuple[int, list[int]]]:
        """The start and extents of the fewest boxes that cover the positions. Extents align at the last axis."""
        while start < stop:
            box: list[int] = []
            size = 1
            for extent in reversed(self.extents):
                count = min((stop - start) // size, extent - start // size % extent)
                if count:
                    box.insert(0, count)
                    size *= count
                if count < extent:
                    break
            yield start, box
            start += size
