"""One output row of a window that slides over each channel alone: depthwise convolution and pooling."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from neurun.formulas.expression import Formula
from neurun.plugin import sizes
from neurun_acl_neon.codegen.builder import Index, Reg, kind_of, literal, size_of
from neurun_acl_neon.codegen.cursor import Cursor
from neurun_acl_neon.codegen.kernel import Kernel, Words
from neurun_acl_neon.codegen.rendering import cast, combine, render
from neurun_acl_neon.codegen.vectors import Vectors
from neurun_acl_neon.kernels.epilogue import Epilogue, Total, vector_spans
from neurun_acl_neon.targets import Arithmetic

_MOST_UNROLLED_OUTPUTS = 1 << 16
# Pixels in a tile at the end of a row of free width, and in one further in.
_EDGE_TILE, _INNER_TILE = 4, 8
# In registers, and in pixels.
_MOST_HELD_WEIGHTS, _LONGEST_SLIDE = 18, 28

# For each input column, the pixel of the tile and the tap that read it.
Readers = dict[int, list[tuple[int, int]]]


@dataclass(frozen=True)
class Sweep:
    """A row of `width` pixels, `pitch` bytes apart, read by `taps` per output after `before` of padding.

    Those of `width`, `outputs` and `before` may be free. It takes `lanes` channels at a time: one vector, or two.
    """

    kind: str
    channels: int
    pitch: int
    width: int
    outputs: int
    rows: int
    taps: int
    stride: int
    dilation: int
    before: int
    lanes: int

    @property
    def is_unrolled(self) -> bool:
        """Whether the code knows which taps meet padding. Otherwise it checks, near the ends of the row."""
        return sizes.is_fixed(self.width, self.outputs, self.before) and self.outputs <= _MOST_UNROLLED_OUTPUTS

    def together(self, epilogue: Epilogue) -> int:
        """How many pixels share a vector."""
        if not self.is_unrolled:
            return 1
        dense = self.pitch == self.channels * size_of(self.kind) and epilogue.is_flat
        return self.lanes // self.channels if dense and self.stride == 1 and self.channels < self.lanes else 1

    def column(self, output: int, tap: int) -> int:
        return output * self.stride + tap * self.dilation - self.before

    def is_inner(self, output: int) -> bool:
        return output < self.outputs and self.column(output, 0) >= 0 and self.column(output, self.taps - 1) < self.width


@dataclass(frozen=True)
class WindowKernel(Kernel):
    """Words: the weights, the input rows, the epilogue's arrays. The last vector of channels may overlap another."""

    sweep: Sweep
    epilogue: Epilogue
    fill: float  # what padding holds

    def tile_limit(self, b: Vectors) -> int:
        """Each pixel takes a register, and all of a tile's taps along a row are unrolled."""
        spare = 16 if b.target.family == "arm" else 6  # LLVM moves more loads ahead there
        return max(1, min(b.target.registers - spare - min(self.sweep.taps, 7) // 2, 160 // self.sweep.taps))

    def vector_bytes(self, b: Vectors) -> int:
        """Of the weights for one vector of channels."""
        return 0

    def accumulate(self, b: Vectors, weights: Reg, load: Loader, pixels: int, readers: Readers) -> Iterable[Reg]:
        """Each pixel's totals. Those that it has given are stored before it is asked for many more."""
        raise NotImplementedError

    def emit(self, b: Vectors, words: Words) -> None:
        sweep = self.sweep
        weights, rows, arrays = words.pointer(), words.array(sweep.rows), self.epilogue.pointers(words)
        count, together = min(sweep.channels, sweep.lanes), sweep.together(self.epilogue)

        def spans(output: int) -> list[tuple[int, int]]:
            return vector_spans(count * (min(together, sweep.outputs - output) if together > 1 else 1), b.lanes)

        def tile(shift: Index, outputs: Sequence[int], checked: bool = False) -> None:
            readers: Readers = {}
            for pixel, output in enumerate(outputs):
                for tap in range(sweep.taps):
                    column = sweep.column(output, tap) + (0 if sweep.is_unrolled else sweep.before)
                    readers.setdefault(column, []).append((pixel, tap))
            at_tile = self.epilogue.advance(b, arrays, pixels=shift)

            def vector(index: Index) -> None:
                channel = b.overlapping(index, sweep.lanes, sweep.channels - count)
                load = (
                    Loader(b, sweep, rows, shift, channel, together, self.fill)
                    if sweep.is_unrolled
                    else _FreeLoader(b, sweep, rows, b.size(shift), channel, checked, self.fill)
                )
                at_weights = b.base(b.offset(weights, index, self.vector_bytes(b)))
                totals = self.accumulate(b, at_weights, load, len(outputs), dict(sorted(readers.items())))
                stored = (
                    Total(output, start, length, part)
                    for output, total in zip(outputs, totals, strict=True)
                    for (start, length), part in zip(spans(output), b.split(total), strict=True)
                )
                self.epilogue.store(b, self.epilogue.advance(b, at_tile, channels=channel), stored)

            b.loop(-(-sweep.channels // sweep.lanes), vector)

        if not sweep.is_unrolled:
            _sweep_free_row(b, sweep, self.tile_limit(b), tile)
            return
        limit, starts = self.tile_limit(b), range(0, sweep.outputs, together)
        inner = [x for x in starts if len(starts) > limit and sweep.is_inner(x) and sweep.is_inner(x + together - 1)]
        if inner:
            size = _tile_size(len(inner), limit)
            last = (len(inner) - size) * together
            b.loop(
                -(-len(inner) // size), lambda index: tile(b.overlapping(index, size * together, last), inner[:size])
            )
        edges = sorted(set(starts) - set(inner))
        for first in range(0, len(edges), limit):
            tile(0, edges[first : first + limit])


def _sweep_free_row(b: Vectors, sweep: Sweep, limit: int, tile: Callable[[Index, Sequence[int], bool], None]) -> None:
    """Large tiles where no tap meets padding, and small ones, which check their columns, elsewhere."""
    inner, edge = min(limit, _INNER_TILE), min(limit, _EDGE_TILE)

    def turn(position: Reg) -> tuple[Reg, list[Reg]]:
        first, last = b.size(position), b.size(position) + inner - 1
        inside = b.op(
            "and", b.less(-1, sweep.column(first, 0)), b.less(sweep.column(last, sweep.taps - 1), sweep.width)
        )
        is_inner = b.op("and", inside, b.less(last, sweep.outputs))
        at_edge = partial(tile, sizes.minimum(first, sweep.outputs - edge), range(edge), True)
        b.choose(is_inner, partial(tile, position, range(inner), False), at_edge)
        following = b.op("add", position, b.select(is_inner, b.register(inner), b.register(edge)))
        return b.less(following, sweep.outputs), [following]

    def one_by_one() -> None:
        b.loop(sweep.outputs, lambda index: tile(index, range(1), True))

    b.choose(b.less(sweep.outputs, edge), one_by_one, lambda: b.repeat(turn, b.register(0)))


def _tile_size(count: int, limit: int) -> int:
    """The last tile overlaps the one before, and each costs about two pixels more than it yields."""
    return min(range(1, min(count, limit) + 1), key=lambda size: -(-count // size) * (size + 1))


class Loader:
    """Input vectors of one tile and one vector of channels."""

    def __init__(
        self, b: Vectors, sweep: Sweep, rows: Reg, shift: Index, channel: Index, together: int, fill: float
    ) -> None:
        self._b, self._sweep, self._rows, self._shift, self._channel = b, sweep, rows, shift, channel
        self._together, self._fill = together, fill
        self._cursors: dict[Reg, Cursor] = {}

    def row(self, index: Index) -> Reg:
        b, sweep = self._b, self._sweep
        start = b.offset(b.read(b.offset(self._rows, index, 8), "ptr"), self._shift, sweep.stride * sweep.pitch)
        return b.base(b.offset(start, self._channel, size_of(sweep.kind)))

    def inside(self, column: int) -> range:
        """Those of a vector's pixels that are not padding."""
        return range(max(column, 0), min(column + self._together, self._sweep.width))

    def __call__(self, row: Reg, column: int) -> Reg:
        b, sweep, inside = self._b, self._sweep, self.inside(column)
        count = min(len(inside) * sweep.channels, sweep.lanes)
        offset = inside.start * sweep.pitch
        if count * size_of(sweep.kind) == 2 * b.target.vector_bytes:
            row, offset = self._cursors.setdefault(row, Cursor(b, row)).at(offset), 0
        loaded = b.load(row, sweep.kind, offset, count, sweep.lanes)
        if len(inside) == self._together:
            return loaded
        skipped = (inside.start - column) * sweep.channels
        picks = [lane - skipped if 0 <= lane - skipped < count else sweep.lanes + lane for lane in range(sweep.lanes)]
        return b.shuffle(loaded, literal(self._fill, sweep.kind, sweep.lanes), picks)


class _FreeLoader(Loader):
    """Columns count from the tile's first. If `checked`, one outside the row is read from a vector of padding."""

    def __init__(
        self, b: Vectors, sweep: Sweep, rows: Reg, shift: int, channel: Index, checked: bool, fill: float
    ) -> None:
        super().__init__(b, sweep, rows, shift, channel, 1, fill)
        self._first, self._checked = sweep.column(shift, 0), checked

    def row(self, index: Index) -> Reg:
        return self._b.offset(super().row(index), -self._sweep.before, self._sweep.pitch)

    def inside(self, column: int) -> range:
        return range(column, column + 1)

    def __call__(self, row: Reg, column: int) -> Reg:
        b, sweep = self._b, self._sweep
        pointer = b.offset(row, column, sweep.pitch)
        if self._checked:
            is_inside = b.op("icmp ult", b.register(self._first + column), b.register(sweep.width))
            pointer = b.select(is_inside, pointer, b.table(np.full(sweep.lanes, self._fill, sweep.kind)))
        return b.load(pointer, sweep.kind, 0, min(sweep.channels, sweep.lanes), sweep.lanes)


@dataclass(frozen=True)
class Depthwise(WindowKernel):
    """Weights for a vector of channels: the bias, then for each group of rows, each tap's `planes`.

    A group is as many rows as the arithmetic multiplies at once. Weights too large for it are the sum of planes.
    """

    arithmetic: Arithmetic
    planes: int

    def _groups(self) -> int:
        return -(-self.sweep.rows // self.arithmetic.depth)

    def _slides(self, b: Vectors) -> bool:
        """Whether all the weights stay in registers while the window slides, and each pixel is stored as it ends."""
        weight_bytes = self.sweep.lanes * self.arithmetic.depth * size_of(self.arithmetic.weight)
        held = self._groups() * self.sweep.taps * self.planes * weight_bytes // b.target.vector_bytes
        return (
            self.sweep.lanes > b.lanes
            and held <= _MOST_HELD_WEIGHTS
            and self.sweep.taps <= 3
            and self.sweep.dilation == 1
        )

    def tile_limit(self, b: Vectors) -> int:
        if self._slides(b):
            return _LONGEST_SLIDE
        if self.sweep.lanes > b.lanes:
            # Two registers for each pixel and for each of a row's taps, and some for a column of inputs.
            spare = 2 * min(self.sweep.taps * self.planes, 7) + (9 if self.arithmetic.depth > 1 else 5)
            return max(1, min((b.target.registers - spare) // 2, 80 // self.sweep.taps))
        return min(super().tile_limit(b), 4) if self.arithmetic.total == "f8" else super().tile_limit(b)

    def vector_bytes(self, b: Vectors) -> int:
        return (1 + self._groups() * self.sweep.taps * self.planes) * self.sweep.lanes * size_of(self.arithmetic.total)

    def accumulate(self, b: Vectors, weights: Reg, load: Loader, pixels: int, readers: Readers) -> Iterable[Reg]:
        arithmetic, sweep, kind = self.arithmetic, self.sweep, self.arithmetic.total
        size, factor_kind = sweep.lanes * size_of(kind), arithmetic.weight if arithmetic.depth == 1 else kind

        def column_vector(rows: Sequence[Reg], column: int) -> Reg:
            if not load.inside(column):
                if arithmetic.depth == 1:
                    return literal(self.fill, arithmetic.activation, sweep.lanes)
                return b.bitcast(literal(self.fill, arithmetic.activation, 4 * sweep.lanes), "i4")
            loaded = [load(row, column) for row in rows]
            return b.interleave_bytes(loaded) if arithmetic.depth > 1 else cast(b, loaded[0], arithmetic.activation)

        def multiplier(index: Index, rows: Sequence[Reg]) -> Callable[[int, list[Reg]], None]:
            """For one group of rows: what adds a column to the totals of the pixels that read it."""
            taps = b.offset(b.offset(weights, size), index, sweep.taps * self.planes * size)
            factors: dict[int, Reg] = {}

            def add(column: int, totals: list[Reg]) -> None:
                if not load.inside(column) and not self.fill:
                    return
                x = column_vector(rows, column)
                for pixel, tap in readers[column]:
                    for at in range(tap * self.planes, (tap + 1) * self.planes):
                        factors[at] = factors.get(at) or cast(
                            b, b.read(taps, kind, sweep.lanes, at * size), factor_kind
                        )
                        totals[pixel] = b.multiply_add(arithmetic, totals[pixel], x, factors[at])

            return add

        def multipliers() -> Iterator[Callable[[int, list[Reg]], None]]:
            for index, first in enumerate(range(0, sweep.rows, arithmetic.depth)):
                yield multiplier(index, [load.row(row) for row in range(sweep.rows)[first : first + arithmetic.depth]])

        def across(add: Callable[[int, list[Reg]], None], *carried: Reg) -> list[Reg]:
            totals = list(carried)
            for column in readers:
                add(column, totals)
            return totals

        def biases(count: int) -> list[Reg]:
            return b.starting_totals(lambda: [b.read(weights, kind, sweep.lanes)], count)

        def sliding() -> Iterator[Reg]:
            totals, groups = list[Reg](), list(multipliers())
            for column, reads in readers.items():
                totals += biases(sum(tap == 0 for _, tap in reads))
                for add in groups:
                    add(column, totals)
                    if arithmetic.weight == "f4":
                        # Their weights leave no registers for LLVM to load ahead into.
                        for pixel, _ in reads:
                            totals[pixel] = b.pinned(totals[pixel])
                yield from (totals[pixel] for pixel, tap in reads if tap == sweep.taps - 1)

        if self._slides(b):
            return sliding()
        totals = biases(pixels)
        if arithmetic.depth == 1:
            return b.loop(sweep.rows, lambda i, *totals: across(multiplier(i, [load.row(i)]), *totals), *totals)
        for add in multipliers():
            totals = across(add, *totals)
        return totals


@dataclass(frozen=True)
class Pool(WindowKernel):
    """The fill must change no total."""

    enter: Formula
    primitive: str
    initial: float

    def tile_limit(self, b: Vectors) -> int:
        return min(super().tile_limit(b), 8)

    def accumulate(self, b: Vectors, weights: Reg, load: Loader, pixels: int, readers: Readers) -> list[Reg]:
        kind = kind_of(self.enter.dtype)

        def row(index: Index, *carried: Reg) -> list[Reg]:
            totals, pointer = list(carried), load.row(index)
            for column, reads in readers.items():
                if load.inside(column):
                    term = cast(b, render(b, self.enter, [load(pointer, column)]), kind)
                    for pixel, _ in reads:
                        totals[pixel] = combine(b, self.primitive, totals[pixel], term)
            return totals

        return b.loop(self.sweep.rows, row, *[literal(self.initial, kind, b.lanes)] * pixels)
