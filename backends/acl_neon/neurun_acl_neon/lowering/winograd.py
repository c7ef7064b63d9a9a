"""Float convolutions with fewer multiplications: transform tiles, one product for each position, transform back."""

from __future__ import annotations

import itertools
import math
from functools import partial

import numpy as np

from neurun import ops
from neurun.formulas.expression import Formula, operand
from neurun.plugin import Array, Group, TensorType
from neurun_acl_neon.jobs import Invocation, Job, even_ranges, one_by_one
from neurun_acl_neon.kernels.gemm import Repeated
from neurun_acl_neon.kernels.winograd import CollectTiles, SpreadTiles, Transform, matrices
from neurun_acl_neon.lowering.context import Lowering
from neurun_acl_neon.lowering.factors import Staged
from neurun_acl_neon.lowering.matrices import flat_multiplier
from neurun_acl_neon.lowering.tails import Ending, Finish, Walk
from neurun_acl_neon.lowering.tiling import Problem, choose_tiling
from neurun_acl_neon.targets import FLOAT, Target
from neurun_acl_neon.views import View, grain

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
    for tile in itertools.product(range(1, 7), repeat=2):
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


def _tile_buffer(shape: tuple[int, ...], floats: int) -> View:
    """A spare cache line keeps the same position of neighbouring tiles out of one cache set."""
    return View.allocate((*shape, -(-floats // 16) * 16 | 16), "f4")


def lower_winograd(lowering: Lowering, group: Group) -> None:
    assert group.head is not None
    staged, (source, weights, *bias) = group.head.op, group.head.inputs
    assert isinstance(staged, Staged)
    assert isinstance(staged.product, ops.Conv2D)
    assert staged.winograd_tile is not None
    down, across = map(Transform, staged.winograd_tile, weights.shape[1:3])
    batch, height, width, filters = group.outputs[0].shape
    depth, positions, lanes = weights.shape[3], down.size * across.size, lowering.target.lanes
    tiles = batch, -(-height // down.outputs), -(-width // across.outputs)
    spread, products = _tile_buffer(tiles, positions * depth), _tile_buffer(tiles, positions * filters)

    x, top = lowering.contiguous_channels(lowering.view(source)), staged.product.padding.value.top
    x = lowering.copy(x) if x.strides[2] < 0 else x
    outside = View.filled(x.shape[2] * x.strides[2] // 4 + depth, 0, "f4").ref()
    spreading = SpreadTiles(down, across, tiles[2], depth, spread.strides[2], x.strides[2])

    def spread_row(unit: int) -> Invocation:
        image, row = divmod(unit, tiles[1])
        wanted = range(row * down.outputs - top, row * down.outputs - top + down.size)
        rows = [x.row(image, at) if 0 <= at < x.shape[1] else outside for at in wanted]
        return Invocation(spreading, (spread.row(image, row), *rows))

    cycles = spread.size / lanes * _TRANSFORM_CYCLES
    lowering.add(Job(batch * tiles[1], one_by_one(spread_row), [x.buffer], [spread.buffer], cycles, 1, reach=down.size))
    lowering.add(_products(lowering.target, down, across, weights.known(), spread, products))

    finish = Finish(lowering, group, "f4")
    ending = finish.ending(staged.finish(finish, finish.total + finish.view(lowering.view(bias[0])) if bias else None))
    walk = Walk(ending)
    collecting = partial(
        CollectTiles, down, across, tiles[2], filters, products.strides[2], columns=width, tail=walk.tail
    )
    whole, last = collecting(down.outputs), collecting(height % down.outputs)

    def collect_row(unit: int) -> Invocation:
        image, row = divmod(unit, tiles[1])
        rows = range(row * down.outputs, min((row + 1) * down.outputs, height))
        arrays = [ref for at in rows for ref in walk.refs((image * height + at) * width, width)]
        return Invocation(whole if len(rows) == down.outputs else last, (products.row(image, row), *arrays))

    cycles = products.size / lanes * _TRANSFORM_CYCLES
    lowering.add(
        Job(batch * tiles[1], one_by_one(collect_row), [products.buffer, *ending.reads], ending.writes, cycles, 1)
    )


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
    kernels: dict[int, Repeated] = {}

    def calls(first: int, last: int, start: int, stop: int) -> list[Invocation]:
        row = spread.ref(start * spread.strides[2], (stop - start, spread.shape[3]), spread.strides[2:])
        result = []
        for panel in panels:
            strides = (0, 0, panel.weights.high // positions, 4 * depth, 4 * filters)
            for kernel, words in multiplier.calls(panel, [row], start, stop - start):
                repeated = kernels.setdefault(id(kernel), Repeated(kernel, strides))
                moved = [
                    word if isinstance(word, int) else word.moved(first * stride)
                    for word, stride in zip(words, strides, strict=True)
                ]
                result.append(Invocation(repeated, (last - first, *moved)))
        return result

    tiles, buffers = math.prod(spread.shape[:3]), [panel.weights.buffer for panel in panels]

    def split(count: int) -> list[list[Invocation]] | None:
        if tiles > filters * count:
            return None
        return [calls(first, last, 0, tiles) for first, last in even_ranges(positions, count)]

    cycles, step = tiles * positions * multiplier.cycles_per_pixel, grain(spread.shape)
    return Job(
        tiles, partial(calls, 0, positions), [spread.buffer, *buffers], [products.buffer], cycles, step, step, split
    )
