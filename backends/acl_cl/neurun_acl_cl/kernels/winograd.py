"""Large 3x3 convolutions by Winograd's F(4x4, 3x3): a quarter of the multiplications, for three kernels."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from neurun import ops
from neurun.formulas.winograd import Transform
from neurun.formulas.winograd import matrices as winograd_matrices
from neurun.plugin import Array, Node, Value
from neurun_acl_cl.codegen.code import Code, Lanes
from neurun_acl_cl.codegen.dialect import literal
from neurun_acl_cl.codegen.index import ALWAYS, Index, ceil_div, ravel, within
from neurun_acl_cl.codegen.traits import Traits
from neurun_acl_cl.kernels.gemm_head import gemm_head
from neurun_acl_cl.kernels.head import LAUNCH_CYCLES, Head, Target, only, window_position
from neurun_acl_cl.kernels.matrices import Matrices
from neurun_acl_cl.kernels.sums import Sums

_INPUT, _WEIGHTS, _OUTPUT = winograd_matrices(Transform(outputs=4, taps=3))
_POINTS = 36

# With fewer, rounding errors stand out.
_FEWEST_CHANNELS = 16
# For one compute unit in one cycle.
_MULTIPLICATIONS = 80
_FLOATS_MOVED = 3
# Bounds the memory that the transformed tensors take.
_MOST_FLOATS = 1 << 29

WriteTile = Callable[[Code, Target, Index, Index, int], None]


def _tiles(y: Value) -> tuple[int, int, int]:
    return y.shape[0], ceil_div(y.shape[1], 4), ceil_div(y.shape[2], 4)


def winograd_pays(op: ops.Conv2D, node: Node, traits: Traits) -> bool:
    (x, w, *_), (y,) = node.inputs, node.outputs
    filters, channels, tiles = y.shape[3], x.shape[3], math.prod(_tiles(y))
    if not traits.gpu or traits.float16 or x.dtype != "float32" or w.data is None or channels < _FEWEST_CHANNELS:
        return False
    if (*w.shape[1:], *op.stride, *op.dilation) != (3, 3, channels, 1, 1, 1, 1):
        return False
    saved = (9 * y.type.size - _POINTS * tiles * filters) * channels
    moved = _POINTS * (2 * tiles * (channels + filters) + channels * filters)
    gain = (saved / _MULTIPLICATIONS - moved / _FLOATS_MOVED) / traits.units
    return gain > 2 * LAUNCH_CYCLES and moved < _MOST_FLOATS


def winograd(op: ops.Conv2D, node: Node) -> Head:
    (x, w, *_), (y,) = node.inputs, node.outputs
    sums, filters, channels, tiles = Sums(op, node), y.shape[3], x.shape[3], math.prod(_tiles(y))
    spread, products = (Value(x.type.with_shape(_POINTS, tiles, count)) for count in (channels, filters))

    def transform_input(code: Code, target: Target, tile: Index, channel: Index, width: int) -> None:
        image, row, column = tile.unravel(_tiles(y))

        def read(i: int, j: int) -> Lanes:
            at = window_position(op, (row * 4, column * 4), (Index(i), Index(j)))
            return sums.read_input(code, within(at, x.shape[1:3]), ravel([image, *at, channel], x.shape), width)

        for i, line in enumerate(_transformed(code, _INPUT, read)):
            for j, lanes in enumerate(line):
                target.store(code, ravel([Index(6 * i + j), tile, channel], spread.shape), lanes)

    def transform_output(code: Code, target: Target, tile: Index, channel: Index, width: int) -> None:
        image, row, column = tile.unravel(_tiles(y))

        def read(i: int, j: int) -> Lanes:
            return code.read(products, ravel([Index(6 * i + j), tile, channel], products.shape), width)

        for i, line in enumerate(_transformed(code, _OUTPUT, read)):
            for j, lanes in enumerate(line):
                at = [row * 4 + i, column * 4 + j]
                with code.when(within(at, y.shape[1:3])):
                    target.store(code, ravel([image, *at, channel], y.shape), sums.finish(code, lanes, channel))

    def arrange(weights: Array) -> Array:
        taps = weights.transpose(1, 2, 0, 3).reshape(9, -1)
        return np.reshape(np.kron(_WEIGHTS, _WEIGHTS) @ taps, (_POINTS, filters, channels))

    matrices = Matrices(
        _POINTS, tiles, channels, filters, run=channels,
        source=lambda point, tile, k: (ravel([point, tile, Index()], spread.shape) + k, ALWAYS),
        destination=lambda point, tile: (ravel([point, tile, Index()], products.shape), ALWAYS),
        arrange=arrange,
        arrangement="winograd",
    )  # fmt: skip
    multiply = gemm_head(ops.MatMul(), Node(node.name, op, (spread, w), (products,)), matrices)
    return _by_tiles(tiles, transform_output, (spread, _by_tiles(tiles, transform_input)), (products, multiply))


def _by_tiles(tiles: int, write: WriteTile, *before: tuple[Value, Head]) -> Head:
    """A work-item for each tile and pair of channels."""

    def launch(code: Code, target: Target) -> None:
        channels = target.output.shape[-1]
        width = math.gcd(channels, 2)
        tile, channel = divmod(code.launch_items(tiles * channels // width) * width, channels)
        write(code, target, tile, channel, width)

    return only(launch, before=before)


def _transformed(code: Code, matrix: Array, read: Callable[[int, int], Lanes]) -> list[list[Lanes]]:
    """`matrix` times the 6x6 square that `read` gives, times the transpose of `matrix`."""

    def combined(factors: Array, terms: list[Lanes]) -> Lanes:
        totals = ["(-0.0f)"] * len(terms[0])
        for factor, lanes in zip(factors, terms, strict=True):
            if factor:
                totals = [f"mad({literal(factor, 'float32')}, {a}, {b})" for a, b in zip(lanes, totals, strict=True)]
        return [code.let("float", total) for total in totals]

    columns = [[read(i, j) for i in range(6)] for j in range(6)]
    rows = [[combined(factors, column) for column in columns] for factors in matrix]
    return [[combined(factors, row) for factors in matrix] for row in rows]
