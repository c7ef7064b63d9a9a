"""FullyConnected and MatMul, and the quantization rules that all sums of products share."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

import numpy as np

from neurun import ops
from neurun.conformance.case import Case, family
from neurun.conformance.cases.layers import COMMON, RARE, SAME, dense, dims
from neurun.conformance.data import Draw, fed, given
from neurun.ir.types import ElementType, Quantization, Shape, quantized
from neurun.ir.value import Value, constant

# Each operation with a shape of weights for 19 channels in and out, and the axis of its filters.
_LAYERS: tuple[tuple[ops.Product, Shape, int], ...] = (
    (ops.Conv2D(padding=SAME), (19, 3, 3, 19), 0),
    (ops.DepthwiseConv2D(padding=SAME), (1, 3, 3, 19), 3),
    (ops.FullyConnected(), (19, 19), 0),
)
_IMAGE = (1, 4, 5, 19)


@family
def fully_connected(draw: Draw) -> Iterator[Case]:
    sizes = ((1, 1, 1), (1, 7, 17), (1, 256, 64), (1, 1031, 10), (5, 33, 65), (29, 16, 15), (64, 600, 130))
    for kind, (rows, depth, units) in (*product(COMMON, sizes), *product((*RARE, "int32", "int64"), sizes[4:5])):
        yield Case(dims(rows, depth, units), dense(draw, draw.input((rows, depth), kind), units))
    for kind in COMMON:
        yield Case("vector", dense(draw, draw.input((9,), kind), 5, clamp=ops.RELU))
        yield Case("rank_4", dense(draw, draw.input((2, 3, 2, 9), kind), 5, clamp=ops.RELU1))
        yield Case("no_rows", dense(draw, draw.input((0, 9), kind), 5))
        yield Case("no_terms", dense(draw, draw.input((3, 0), kind), 5))
        x = draw.input((3, 21), kind)
        weights, op = draw.weights(x, (18, 21), terms=21), ops.FullyConnected(output=draw.output(x))
        yield Case("no_bias", op(x, weights))
        yield Case("fed_weights", op(x, fed(weights), fed(draw.bias(x, weights, 18))))


@family
def matmul(draw: Draw) -> Iterator[Case]:
    shapes = (
        ((3, 17, 9), (3, 9, 33)), ((1, 1), (1, 1)), ((29, 64), (64, 16)), ((2, 1, 5, 7), (3, 7, 4)),
        ((4, 65), (2, 65, 1)), ((2, 6, 8), (8, 65)), ((0, 2), (2, 1)), ((2, 0), (0, 3)),
    )  # fmt: skip
    for kind, (left, right) in (*product(COMMON, shapes), *product((*RARE, "int32", "int64"), shapes[:1])):
        a = draw.input(left, kind)
        b = draw.weights(a, right, terms=left[-1], kind=kind)
        yield Case(f"{dims(*left)}_by_{dims(*right)}", ops.MatMul(output=draw.output(a))(a, fed(b)))
    for kind in COMMON:
        a = draw.input((2, 7, 20), kind)
        op = ops.MatMul(output=draw.output(a), clamp=ops.RELU)
        yield Case("constant_right", op(a, draw.weights(a, (20, 17), 1, terms=20)))
        yield Case("constant_batches", op(a, draw.weights(a, (2, 20, 17), 2, terms=20)))
        yield Case("constant_left", op(draw.constant((5, 7), draw.element(kind, 0.5)), a))
        square = draw.input((6, 6), draw.element(kind, 1))
        yield Case("square_of_itself", op(square, square))


@family
def mixed_quantization(draw: Draw) -> Iterator[Case]:
    """Input, weights and output each have a type and a zero point of their own."""
    mixes = (("quint8", "qint8", "quint8"), ("qint8", "quint8", "qint16"), ("qint8", "qint8", "quint8"))
    for (op, shape, axis), (x_kind, w_kind, y_kind) in product(_LAYERS, mixes):
        x = draw.input(_IMAGE, x_kind)
        weights = draw.weights(x, shape, axis, terms=int(np.prod(shape)) // 19, kind=w_kind)
        y = op.replace(output=draw.element(y_kind))(x, weights, draw.bias(x, weights, 19))
        yield Case(f"{w_kind}_weights_to_{y_kind}", y)
    for op, shape, axis in _LAYERS:
        x = draw.input(_IMAGE, "quint8")
        scales = draw.random.uniform(0.0005, 0.002, 19) * (np.arange(19) != 4)
        weights = draw.constant(shape, ElementType("uint8", Quantization(scales, np.arange(19) * 14, axis)))
        yield Case("zero_point_per_channel", op.replace(output=draw.output(x))(x, weights))
        yield Case("plain_sums", op.replace(output=ElementType("int32"))(x, weights))


def _full(shape: Shape, stored: int, dtype: str, zero_point: int) -> Value:
    return constant(np.full(shape, stored), quantized(dtype, 1, zero_point))


@family
def extreme_quantization(draw: Draw) -> Iterator[Case]:
    """The largest products, which overflow 16-bit partial sums, and multipliers far from the usual."""
    extremes = (("uint8", 255, 0, 255, 0), ("uint8", 0, 255, 255, 0), ("int8", -128, 127, -128, 0))
    for (op, shape, _), (dtype, x_stored, x_zero, w_stored, w_zero) in product(_LAYERS, extremes):
        x, weights = fed(_full(_IMAGE, x_stored, dtype, x_zero)), _full(shape, w_stored, dtype, w_zero)
        output = quantized(dtype, weights.type.size / 19 * 600, 128 if dtype == "uint8" else 0)
        yield Case(f"{x_stored}_times_{w_stored}", op.replace(output=output)(x, weights))
    for (op, shape, axis), scale in product(_LAYERS, (1e-12, 1e9)):
        x = draw.input(_IMAGE, "qint8")
        weights = draw.weights(x, shape, axis, terms=19)
        yield Case(f"output_scale_{scale:g}", op.replace(output=quantized("int8", scale, 5))(x, weights))
    x, weights = fed(_full((2, 1100), -32768, "int16", 0)), _full((3, 1100), -128, "int8", 0)
    yield Case(
        "sum_above_32_bits", ops.FullyConnected(output=quantized("int16", 2**18))(x, weights), [[[17600] * 3] * 2]
    )


@family
def rounding(draw: Draw) -> Iterator[Case]:
    """Halves go to the even integer, and the zero point is added afterwards."""
    x = given([[-5], [-3], [-1], [1], [3], [5]], quantized("int8", 1))
    y = ops.FullyConnected(output=quantized("int8", 2, 1))(x, constant([[1]], quantized("int8", 1)))
    yield Case("", y, [[[-1], [-1], [1], [1], [3], [3]]])
