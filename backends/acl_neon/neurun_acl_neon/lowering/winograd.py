"""Float convolutions with fewer multiplications: transform tiles, one product for each position, transform back."""

from __future__ import annotations

import itertools
import math
from functools import cache, partial

import numpy as np

from neurun import ops
from neurun.formulas.expression import Formula, operand
from neurun.plugin import Array, Group, Shape, TensorType
from neurun_acl_neon import caches
from neurun_acl_neon.jobs import Invocation, Job, Split, one_by_one
from neurun_acl_neon.kernels.gemm import Repeated
from neurun_acl_neon.kernels.winograd import CollectTiles, SpreadTiles, Transform, matrices
from neurun_acl_neon.lowering.context import Lowering
from neurun_acl_neon.lowering.factors import Staged
from neurun_acl_neon.lowering.gemms import panel_buffers
from neurun_acl_neon.lowering.matrices import flat_multiplier, forward_rows
from neurun_acl_neon.lowering.tails import Ending, Finish, Walk
from neurun_acl_neon.lowering.tiling import Problem, choose_tiling
from neurun_acl_neon.targets import FLOAT, Target
from neurun_acl_neon.views import Ref, View, grain

# With fewer input channels, the transforms' rounding error is large beside the result.
_LEAST_CHANNELS = 16
_MOST_POSITIONS = 36
_TRANSFORM_CYCLES = 2.5  # for each vector of a transformed tile
_WEIGHT_BYTES_PER_CYCLE = 16


def choose_tile(target: Target, op: ops.Conv2D, x: TensorType, w: TensorType, y: TensorType) -> tuple[int, int] | None:
    """The outputs of one tile, or None where the direct convolution is quicker."""
    (batch, height, width, filters), (_, rows, taps, depth) = y.shape, w.shape
    if x.quantization or depth < _LEAST_CHANNELS or depth != x.shape[3] or (*op.stride, *op.dilation) != (1, 1, 1, 1):
        return None

    def product_cycles(pixels: int, in_one_call: int, positions: int, length: int) -> float:
        problem = Problem(target, FLOAT, min(in_one_call, 240), filters, 1, length, 1, False)
        computing = positions * pixels * choose_tiling(problem).cycles
        fetching = 4 * positions * length * filters / _WEIGHT_BYTES_PER_CYCLE
        return math.hypot(computing, fetching)

    choices: list[tuple[float, tuple[int, int] | None]] = []
    choices.append((0.9 * product_cycles(batch * height * width, width, 1, rows * taps * depth), None))
    for tile in itertools.product(range(1, 7), range(1, 7)):
        down, across = Transform(tile[0], rows), Transform(tile[1], taps)
        positions, tiles = down.size * across.size, batch * -(-height // tile[0]) * -(-width // tile[1])
        if (
            down.exists
            and across.exists
            and 1 < positions <= _MOST_POSITIONS
            and (max(down.size, across.size) <= 6 or 1 in tile)
        ):
            vectors = tiles * positions * (-(-depth // target.lanes) + -(-filters // target.lanes))
            choices.append((product_cycles(tiles, tiles, positions, depth) + vectors * _TRANSFORM_CYCLES, tile))
    return min(choices, key=lambda choice: choice[0])[1]


def lower_winograd(lowering: Lowering, group: Group) -> None:
    assert group.head is not None
    staged, (source, weights, *bias) = group.head.op, group.head.inputs
    assert isinstance(staged, Staged)
    assert isinstance(staged.product, ops.Conv2D)
    assert staged.winograd_tile is not None
    tiling = _Tiling(staged.winograd_tile, weights.shape, group.outputs[0].shape)
    spread, products = tiling.buffer(weights.shape[3]), tiling.buffer(weights.shape[0])
    x = forward_rows(lowering, lowering.view(source))
    lowering.add(tiling.spreading(x, staged.product.padding.value.top, spread, lowering.target))
    lowering.add(_products(lowering.target, tiling.down, tiling.across, weights.known(), spread, products))
    finish = Finish(lowering, group, "f4")
    ending = finish.ending(staged.finish(finish, finish.total + finish.view(lowering.view(bias[0])) if bias else None))
    lowering.add(tiling.collecting(products, ending, lowering.target))


class _Tiling:
    """The unit of work is a strip: part of a row of tiles, short enough to stay in cache between the steps."""

    def __init__(self, tile: tuple[int, int], weights: Shape, output: Shape) -> None:
        self.down, self.across = map(Transform, tile, weights[1:3])
        self._batch, self._height, self._width, self._filters = output
        self._positions = self.down.size * self.across.size
        self._rows, in_row = -(-self._height // tile[0]), -(-self._width // tile[1])
        weights_stay = 4 * self._positions * weights[0] * weights[3] < 0.6 * caches.level_two_bytes()
        self._length = -(-in_row // -(-in_row // (16 if weights_stay else 64)))
        self._strips = -(-in_row // self._length)
        self._units = self._batch * self._rows * self._strips

    def buffer(self, channels: int) -> View:
        """A spare cache line keeps the same position of neighbouring tiles out of one cache set."""
        return View.allocate((1, self._units, self._length, -(-self._positions * channels // 16) * 16 | 16), "f4")

    def _place(self, unit: int) -> tuple[int, int, int, int]:
        """The image, and the first row, first column and number of columns that the strip gives."""
        rest, strip = divmod(unit, self._strips)
        image, row = divmod(rest, self._rows)
        columns = self._length * self.across.outputs
        return image, row * self.down.outputs, strip * columns, min(columns, self._width - strip * columns)

    def spreading(self, x: View, top: int, spread: View, target: Target) -> Job:
        outside, pitch = x.outside_row(0), x.strides[2]
        kernel = cache(lambda count: SpreadTiles(self.down, self.across, x.shape[3], spread.strides[2], count, pitch))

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
            return CollectTiles(self.down, self.across, self._filters, products.strides[2], rows, columns, walk.tail)

        def call(unit: int) -> Invocation:
            image, row, column, columns = self._place(unit)
            rows = range(row, min(row + self.down.outputs, self._height))
            arrays = [
                ref for at in rows for ref in walk.refs((image * self._height + at) * self._width + column, columns)
            ]
            return Invocation(kernel(len(rows), columns), (products.row(0, unit), *arrays))

        cycles = products.size / target.lanes * _TRANSFORM_CYCLES
        return Job(self._units, one_by_one(call), [products.buffer, *ending.reads], ending.writes, cycles, 1)


def _products(target: Target, down: Transform, across: Transform, weights: Array, spread: View, products: View) -> Job:
    """One call runs through the positions, whose weights are packed one after the other."""
    filters, depth, positions = weights.shape[0], weights.shape[3], down.size * across.size
    ending = Ending(Formula.of(operand(0, "float32")), (products,))
    multiplier = flat_multiplier(target, FLOAT, spread, ending, depth, filters)

    def arrange(channels: slice) -> tuple[Array, Array]:
        matrix = np.kron(matrices(down).weight, matrices(across).weight)
        chosen = weights[channels]
        transformed = matrix @ chosen.reshape(len(chosen), -1, depth).transpose(1, 0, 2).reshape(matrix.shape[1], -1)
        return transformed.reshape(-1, 1, depth), np.zeros(positions * len(chosen))

    panels = multiplier.pack((down, across), [weights], arrange)
    tiles = math.prod(spread.shape[:3])

    def calls(first: int, last: int, start: int, stop: int) -> list[Invocation]:
        row = spread.ref(start * spread.strides[2], (stop - start, spread.shape[3]), spread.strides[2:])
        return [
            _repeated(call, range(first, last), (panel.weights.high // positions, 4 * depth, 4 * filters))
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
