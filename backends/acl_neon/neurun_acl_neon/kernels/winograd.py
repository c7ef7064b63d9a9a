"""The transforms on either side of a Winograd convolution's products, for one row of tiles."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from neurun.formulas.winograd import Transform, matrices
from neurun.plugin import sizes
from neurun_acl_neon.codegen.builder import Index, Reg, literal, size_of
from neurun_acl_neon.codegen.kernel import Kernel, Words
from neurun_acl_neon.codegen.vectors import Vectors
from neurun_acl_neon.kernels.epilogue import Epilogue, Total
from neurun_acl_neon.kernels.reducing import fold_row

_EXPONENT_SHIFT = 23
# How much greater than the inputs of any one window a transformed tile may be. The transform itself gains up to 2**5.
_MOST_DOUBLINGS = 11
# Zeros, as in padding, give no scale to compare with.
_LARGEST_BESIDE_ZEROS = 2.0**14
_LARGEST_WITHOUT_OVERFLOW = 2.0**100


def _weighted(b: Vectors, weights: Sequence[float], vectors: Sequence[Reg]) -> Reg:
    terms = sorted(((w, x) for w, x in zip(weights, vectors, strict=True) if w), key=lambda term: term[0] != 1)
    prefix = "f" if vectors[0].kind == "f4" else ""
    total = terms[0][1] if terms[0][0] == 1 else b.op("fmul", terms[0][1], terms[0][0])
    for weight, x in terms[1:]:
        if abs(weight) == 1:
            total = b.op(prefix + ("add" if weight > 0 else "sub"), total, x)
        else:
            total = b.intrinsic("fmuladd", x, literal(weight, "f4", b.lanes), total)
    return total


def _spread(b: Vectors, transform: Transform, x: Sequence[Reg]) -> list[Reg]:
    """The rows for a point and its negative share their even and odd halves."""
    rows = matrices(transform).input
    results = [_weighted(b, rows[0], x)]
    for row in rows[1:-1:2]:
        even, point = _weighted(b, row[::2], x[::2]), row[1::2][np.flatnonzero(row[1::2])[-1]]
        odd = _weighted(b, row[1::2] / point, x[1::2])
        results += [_weighted(b, (1, sign * point), (even, odd)) for sign in (1, -1)]
    return [*results, _weighted(b, rows[-1], x)] if len(x) > 1 else results


def _collect(b: Vectors, transform: Transform, x: Sequence[Reg], count: int) -> list[Reg]:
    """Even powers need the sum for a point and its negative, and odd powers the difference."""
    if len(x) == 1:
        return list(x)
    pairs = list(zip(x[1:-1:2], x[2:-1:2], strict=True))
    halves = [[x[0], *(_weighted(b, (1, sign), pair) for pair in pairs), x[-1]] for sign in (1, -1)[:count]]
    rows = matrices(transform).output[:count]
    return [_weighted(b, [row[0], *row[1:-1:2], row[-1]], halves[power % 2]) for power, row in enumerate(rows)]


@dataclass(frozen=True)
class Tiles(Kernel):
    """Tiles along a row. Transformed, each is its positions by `channels`, `tile_bytes` apart.

    A transform adds all of a tile's inputs into each of its outputs, and takes them out again. That fails where one
    input is NaN, infinite, or so large that the others are rounded away. So each float tile has a flag, a byte, which
    says that it must be computed directly instead.
    """

    down: Transform
    across: Transform
    kind: str
    channels: int
    tile_bytes: int
    pitch: int  # of the input's pixels

    def position(self, row: int, column: int) -> int:
        return size_of(self.kind) * self.channels * (row * self.across.size + column)


def _anchors(transform: Transform) -> list[int]:
    """Inputs of which every output's window holds at least one."""
    return [min(first + transform.taps, transform.outputs) - 1 for first in range(0, transform.outputs, transform.taps)]


def _witnesses(transform: Transform) -> list[int]:
    """Transformed positions of which every input reaches at least one."""
    return sorted({0, min(1, transform.size - 1), transform.size - 1})


def _greatest(b: Vectors, total: Reg, vectors: Iterable[Reg]) -> Reg:
    """Magnitudes are compared by their bits, by which NaN is the greatest."""
    for x in vectors:
        total = b.intrinsic("smax", total, b.op("and", b.bitcast(x, "i4"), 0x7FFFFFFF))
    return total


def _is_unsafe(b: Vectors, greatest: Reg, anchors: Sequence[Reg]) -> Reg:
    """Whether the tile's greatest magnitude dwarfs all the channels of some anchor."""

    def anywhere(lanes: Reg) -> Reg:
        return b.call(f"llvm.vector.reduce.or.{lanes.suffix}", "b1", 0, lanes)

    top = b.call(f"llvm.vector.reduce.smax.{greatest.suffix}", "i4", 0, greatest)
    needed = b.splat(b.op("sub", top, _MOST_DOUBLINGS << _EXPONENT_SHIFT), b.lanes)
    is_moderate = b.op("icmp slt", top, _bits(_LARGEST_BESIDE_ZEROS))
    unsafe = b.op("icmp sgt", top, _bits(_LARGEST_WITHOUT_OVERFLOW))
    for anchor in anchors:
        matters = b.op("or", anywhere(b.op("icmp ne", anchor, 0)), b.op("xor", is_moderate, -1))
        unsafe = b.op("or", unsafe, b.op("and", matters, b.op("xor", anywhere(b.op("icmp sge", anchor, needed)), -1)))
    return unsafe


def _bits(number: float) -> int:
    return int(np.float32(number).view(np.int32))


@dataclass(frozen=True)
class SpreadTiles(Tiles):
    """Words: a count of tiles, the transformed tiles, their flags, the input rows."""

    def emit(self, b: Vectors, words: Words) -> None:
        count, (output, flags), rows = words.integer(), words.pointers(2), words.pointers(self.down.size)
        size, is_float = size_of(self.kind), self.kind == "f4"
        lanes = b.target.vector_bytes // size
        width = min(self.channels, lanes)
        anchors = list(itertools.product(_anchors(self.down), _anchors(self.across))) if is_float else []
        witnesses = set(itertools.product(_witnesses(self.down), _witnesses(self.across)))

        def tile(index: Index) -> None:
            def vector(vector_index: Index, *greatest: Reg) -> list[Reg]:
                channel = b.overlapping(vector_index, lanes, self.channels - width)
                step = self.across.outputs * self.pitch
                sources = [b.offset(b.offset(row, index, step), channel, size) for row in rows]
                place = b.offset(b.offset(output, index, self.tile_bytes), channel, size)
                columns, following = [], list(greatest)
                for column in range(self.across.size):
                    loaded = [b.load(source, self.kind, column * self.pitch, width, lanes) for source in sources]
                    columns.append(_spread(b, self.down, loaded))
                    for slot, (row, at) in enumerate(anchors, 1):
                        following[slot] = _greatest(b, following[slot], [loaded[row]] if at == column else [])
                for row, partial in enumerate(zip(*columns, strict=True)):
                    for column, result in enumerate(_spread(b, self.across, partial)):
                        b.store(result, place, self.position(row, column), width)
                        if is_float and (row, column) in witnesses:
                            following[0] = _greatest(b, following[0], [result])
                return following

            zeros = [literal(0, "i4", b.lanes)] * (1 + len(anchors)) if is_float else []
            greatest = b.loop(-(-self.channels // lanes), vector, *zeros)
            if is_float:
                b.write(b.convert("zext", _is_unsafe(b, greatest[0], greatest[1:]), "u1"), b.offset(flags, index))

        b.loop(count, tile)


@dataclass(frozen=True)
class CollectTiles(Tiles):
    """Words: how many rows and columns of results to keep, the tiles' products, their flags, the weights as the
    model has them, the input rows, then each result row's epilogue arrays. The input has `depth` channels.
    """

    depth: int
    epilogue: Epilogue

    def emit(self, b: Vectors, words: Words) -> None:
        rows, columns = b.size(words.integer()), b.size(words.integer())
        (source, flags, weights), inputs = words.pointers(3), words.array(self.down.size)
        arrays, count = words.array(self.down.outputs * len(self.epilogue.arrays)), len(self.epilogue.arrays)
        width, side, vector_bytes = min(self.channels, b.lanes), self.across.outputs, 4 * b.lanes
        held = b.scratch(self.down.outputs * side * vector_bytes)

        def store(row: int, column: int, channel: Index, totals: Sequence[Reg]) -> None:
            pointers = [b.read(arrays, "ptr", 0, 8 * (row * count + i)) for i in range(count)]
            results = [Total(pixel, 0, width, total) for pixel, total in enumerate(totals)]
            self.epilogue.store(b, self.epilogue.advance(b, pointers, pixels=column, channels=channel), results)

        def each_vector(body: Callable[[Index], None]) -> None:
            b.loop(-(-self.channels // b.lanes), lambda i: body(b.overlapping(i, b.lanes, self.channels - width)))

        def tile(index: Index) -> None:
            first, products = b.size(index) * side, b.offset(source, index, self.tile_bytes)
            kept = sizes.minimum(columns - first, side)
            is_direct = b.op("icmp ne", b.read(b.offset(flags, index), "u1"), 0) if self.kind == "f4" else None

            def each_pixel(body: Callable[[int, int], None]) -> None:
                b.loop(rows, lambda row: b.loop(kept, lambda column: body(b.size(row), b.size(column))))

            def whole(channel: Index) -> None:
                for row, totals in enumerate(self._totals(b, b.offset(products, channel, 4), width)):
                    store(row, first, channel, totals)

            def partly(channel: Index) -> None:
                def transformed() -> None:
                    for row, totals in enumerate(self._totals(b, b.offset(products, channel, 4), width)):
                        for column, total in enumerate(totals):
                            b.store(total, held, (row * side + column) * vector_bytes)

                def direct(row: int, column: int) -> None:
                    def lane(index: Index) -> None:
                        total = self._sum(b, inputs, row, first + column, weights, b.size(channel) + b.size(index))
                        b.write(total, held, (row * side + column) * vector_bytes + 4 * b.size(index))

                    b.loop(width, lane)

                def finish(row: int, column: int) -> None:
                    store(row, first + column, channel, [b.load(held, self.kind, (row * side + column) * vector_bytes)])

                transformed()
                if is_direct:
                    b.when(is_direct, lambda: each_pixel(direct))
                each_pixel(finish)

            is_partial = b.less(rows + kept, self.down.outputs + side)
            is_special = b.op("or", is_partial, is_direct) if is_direct else is_partial
            b.choose(is_special, lambda: each_vector(partly), lambda: each_vector(whole))

        b.loop(sizes.ceil_div(columns, side), tile)

    def _totals(self, b: Vectors, products: Reg, width: int) -> Iterator[list[Reg]]:
        """Each row of one tile's results, for one vector of channels."""
        columns = []
        for column in range(self.across.size):
            loaded = [b.load(products, self.kind, self.position(row, column), width) for row in range(self.down.size)]
            columns.append(_collect(b, self.down, loaded, self.down.outputs))
        return (_collect(b, self.across, partial, self.across.outputs) for partial in zip(*columns, strict=True))

    def _sum(self, b: Vectors, inputs: Reg, row: int, column: int, weights: Reg, channel: int) -> Reg:
        """One result, by the definition of a convolution."""
        taps, zero = self.across.taps, literal(0, "f4", b.lanes)

        def tap(index: Index, total: Reg) -> list[Reg]:
            down, across = divmod(b.size(index), taps)
            x = b.offset(b.read(inputs, "ptr", 0, 8 * (row + down)), column + across, self.pitch)
            w = b.offset(weights, channel * self.down.taps * taps + b.size(index), 4 * self.depth)

            def product(at: Index, start: int, count: int) -> Reg:
                return b.op("fmul", *(b.load(b.offset(side, at, 4), "f4", 4 * start, count) for side in (x, w)))

            return [b.add(total, fold_row(b, self.depth, "add", zero, product))]

        return b.lane(b.loop(self.down.taps * taps, tap, zero)[0], 0)
