"""Convolutions with fewer multiplications: transform tiles, one product for each position, transform back."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from neurun import ops
from neurun.formulas.expression import Formula, operand
from neurun.formulas.winograd import Transform, matrices
from neurun.plugin import Array, Group, TensorType
from neurun_acl_neon import caches
from neurun_acl_neon.codegen.builder import size_of
from neurun_acl_neon.jobs import Invocation, Job, Split, one_by_one
from neurun_acl_neon.kernels.gemm import Repeated
from neurun_acl_neon.kernels.winograd import CollectTiles, SpreadTiles
from neurun_acl_neon.lowering.context import Lowering
from neurun_acl_neon.lowering.factors import Filters, Staged, largest_step, staged_product
from neurun_acl_neon.lowering.gemms import panel_buffers
from neurun_acl_neon.lowering.matrices import flat_multiplier, forward_rows
from neurun_acl_neon.lowering.tails import Ending, Finish, Walk
from neurun_acl_neon.lowering.tiling import MANY_PIXELS, Problem, choose_tiling
from neurun_acl_neon.targets import Arithmetic, Target
from neurun_acl_neon.views import Ref, View, grain

Pair = tuple[int, int]

# With fewer input channels, the transforms' rounding error is large beside the result.
_LEAST_CHANNELS = 16
_TRANSFORM_CYCLES = 2.5  # for each vector of a transformed tile
_WEIGHT_BYTES_PER_CYCLE = 16


def choose_tile(target: Target, op: ops.Conv2D, arithmetic: Arithmetic, types: Sequence[TensorType]) -> Pair | None:
    """The outputs of one tile, or None where the direct convolution is quicker."""
    x, w, y = types
    (batch, height, width, filters), (_, rows, taps, depth) = y.shape, w.shape
    if depth < _LEAST_CHANNELS or depth != x.shape[3] or (*op.stride, *op.dilation) != (1, 1, 1, 1):
        return None
    # Bytes held in 16 bits have room for the sums and differences of a transform of size 4, which are exact.
    if x.quantization and not (
        arithmetic.activation == "i2"
        and x.dtype.itemsize == w.dtype.itemsize == 1
        and 4 * rows * taps * depth * largest_step(x.element) * largest_step(w.element) < 2**31
    ):
        return None

    def product_cycles(pixels: int, in_one_call: int, positions: int, length: int) -> float:
        problem = Problem(target, arithmetic, min(in_one_call, MANY_PIXELS), filters, 1, length, 1, False)
        fetching = positions * length * filters * size_of(arithmetic.weight) / _WEIGHT_BYTES_PER_CYCLE
        return math.hypot(positions * pixels * choose_tiling(problem).cycles, fetching)

    choices: list[tuple[float, Pair | None]] = []
    choices.append((0.9 * product_cycles(batch * height * width, width, 1, rows * taps * depth), None))
    for tile in itertools.product(range(1, 7), range(1, 7)):
        down, across = Transform(tile[0], rows), Transform(tile[1], taps)
        # Rounding errors grow with the size, and multiply where both axes are transformed.
        largest = 4 if x.quantization else 8 if 1 in tile else 6
        if down.exists and across.exists and 1 < max(down.size, across.size) <= largest:
            positions, tiles = down.size * across.size, batch * -(-height // tile[0]) * -(-width // tile[1])
            vectors = tiles * positions * (-(-depth // target.lanes) + -(-filters // target.lanes))
            choices.append((product_cycles(tiles, tiles, positions, depth) + vectors * _TRANSFORM_CYCLES, tile))
    return min(choices, key=lambda choice: choice[0])[1]


def lower_winograd(lowering: Lowering, group: Group) -> None:
    staged, source, filters = staged_product(group)
    assert isinstance(staged.product, ops.Conv2D)
    tiling, arithmetic = _Tiling(staged), staged.arithmetic
    spread = tiling.buffer(source.shape[3], arithmetic.activation)
    products = tiling.buffer(len(filters.bias), arithmetic.total)
    x = forward_rows(lowering, lowering.view(source))
    lowering.add(tiling.spreading(x, staged.product.padding.value.top, spread, lowering.target))
    lowering.add(_products(lowering.target, arithmetic, tiling, filters, spread, products))
    finish = Finish(lowering, group, arithmetic.total)
    total = finish.total.apply("shr", tiling.doublings) if tiling.doublings else finish.total
    ending = finish.ending(staged.finish(finish, total + finish.constant(filters.bias.astype(arithmetic.total))))
    lowering.add(tiling.collecting(products, ending, lowering.target))


class _Tiling:
    """The unit of work is a strip: part of a row of tiles, short enough to stay in cache between the steps."""

    def __init__(self, staged: Staged) -> None:
        (x, w, y), tile = staged.types, staged.winograd_tile
        assert tile is not None
        self.down, self.across = map(Transform, tile, w.shape[1:3])
        self.positions = self.down.size * self.across.size
        # Transformed weights have halves in them, so integers are doubled for each axis.
        self.doublings = (self.down.size > 1) + (self.across.size > 1) if x.quantization else 0
        self._batch, self._height, self._width, self._filters = y.shape
        self._rows, in_row = -(-self._height // tile[0]), -(-self._width // tile[1])
        weight_bytes = self.positions * self._filters * x.shape[3] * size_of(staged.arithmetic.weight)
        strips = -(-in_row // (16 if weight_bytes < 0.6 * caches.level_two_bytes() else 64))
        self._length = -(-in_row // strips)
        self._strips = -(-in_row // self._length)
        self._units = self._batch * self._rows * self._strips

    def buffer(self, channels: int, kind: str) -> View:
        """An odd number of cache lines keeps the same position of neighbouring tiles out of one cache set."""
        line = 64 // size_of(kind)
        return View.allocate((1, self._units, self._length, (-(-self.positions * channels // line) | 1) * line), kind)

    def _place(self, unit: int) -> tuple[int, int, int, int]:
        """The image, and the first row, first column and number of columns that the strip gives."""
        rest, strip = divmod(unit, self._strips)
        image, row = divmod(rest, self._rows)
        columns = self._length * self.across.outputs
        return image, row * self.down.outputs, strip * columns, min(columns, self._width - strip * columns)

    def spreading(self, x: View, top: int, spread: View, target: Target) -> Job:
        outside, pitch = x.outside_row(0), x.strides[2]
        kernel = cache(
            lambda count: SpreadTiles(self.down, self.across, x.kind, x.shape[3], spread.strides[2], count, pitch)
        )

        def call(unit: int) -> Invocation:
            image, row, column, columns = self._place(unit)
            wanted = range(row - top, row - top + self.down.size)
            rows = [ref.moved(column * pitch) for ref in x.rows(image, wanted, outside)]
            return Invocation(kernel(-(-columns // self.across.outputs)), (spread.row(0, unit), *rows))

        cycles = spread.size / target.lanes * _TRANSFORM_CYCLES
        return Job(self._units, one_by_one(call), [x.buffer], [spread.buffer], cycles, 1, reach=self.down.size)

    def collecting(self, products: View, ending: Ending, target: Target) -> Job:
        walk = Walk(ending)

        @cache
        def kernel(rows: int, columns: int) -> CollectTiles:
            return CollectTiles(
                self.down, self.across, products.kind, self._filters, products.strides[2], rows, columns, walk.tail
            )

        def call(unit: int) -> Invocation:
            image, row, column, columns = self._place(unit)
            rows = range(row, min(row + self.down.outputs, self._height))
            arrays = [
                ref for at in rows for ref in walk.refs((image * self._height + at) * self._width + column, columns)
            ]
            return Invocation(kernel(len(rows), columns), (products.row(0, unit), *arrays))

        cycles = products.size / target.lanes * _TRANSFORM_CYCLES
        return Job(self._units, one_by_one(call), [products.buffer, *ending.reads], ending.writes, cycles, 1)


def _products(
    target: Target, arithmetic: Arithmetic, tiling: _Tiling, filters: Filters, spread: View, products: View
) -> Job:
    """One call runs through the positions, whose weights are packed one after the other."""
    channels, depth, positions = len(filters.bias), filters.sources[0].shape[3], tiling.positions
    ending = Ending(Formula.of(operand(0, products.kind)), (products,))
    multiplier = flat_multiplier(target, arithmetic, spread, ending, depth, channels)

    def arrange(chosen: slice) -> tuple[Array, Array]:
        matrix = np.kron(matrices(tiling.down).weight, matrices(tiling.across).weight) * 2**tiling.doublings
        weights = filters.centered[chosen]
        by_tap = weights.reshape(len(weights), -1, depth).transpose(1, 0, 2).reshape(matrix.shape[1], -1)
        return (matrix @ by_tap).reshape(-1, 1, depth), np.zeros(positions * len(weights))

    panels = multiplier.pack((tiling.down, tiling.across, filters.element), filters.sources, arrange)
    strides = depth * size_of(spread.kind), channels * size_of(products.kind)
    tiles = math.prod(spread.shape[:3])

    def calls(first: int, last: int, start: int, stop: int) -> list[Invocation]:
        row = spread.ref(start * spread.strides[2], (stop - start, spread.shape[3]), spread.strides[2:])
        return [
            _repeated(call, range(first, last), (panel.weights.high // positions, *strides))
            for panel in panels
            for call in multiplier.calls(panel, [row], start, stop - start)
        ]

    split = Split(positions, lambda first, last: calls(first, last, 0, tiles))
    cycles, reads = tiles * positions * multiplier.cycles_per_pixel, [spread.buffer, *panel_buffers(panels)]
    return Job(tiles, partial(calls, 0, positions), reads, [products.buffer], cycles, grain(spread.shape), split)


def _repeated(call: Invocation, positions: range, strides: tuple[int, int, int]) -> Invocation:
    """The call for position 0, made for `positions`. `strides` lead to the next one's weights, input and output."""
    words, moves = list(call.words), [0, 0, *strides]
    if call.weights:
        # Each position fetches the weights of the next.
        weights, steps = call.weights
        words[-2:] = weights.moved(strides[0]), min(-(-strides[0] // steps), 64)
        moves += strides[0], 0
    firsts = (
        w.moved(positions.start * move) if isinstance(w, Ref) else w for w, move in zip(words, moves, strict=True)
    )
    return Invocation(Repeated(call.kernel, tuple(moves)), (len(positions), *firsts))
