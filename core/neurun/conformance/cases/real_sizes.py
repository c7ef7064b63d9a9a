"""The widths, depths and value ranges of published networks. Counters, registers and buffers overflow only here."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

import numpy as np

from neurun import ops
from neurun.conformance.case import Case, family
from neurun.conformance.cases.layers import COMMON, SAME, binary, conv, dense, depthwise, transpose_conv, unary
from neurun.conformance.data import Draw, given
from neurun.ir.types import Array, ElementType, Quantization, Shape, integer_range, quantized
from neurun.ir.value import Value, constant

_EIGHT_BIT = ("quint8", "qint8")


def _real_layers(draw: Draw, kind: str) -> Iterator[tuple[str, Value]]:
    def x(*shape: int) -> Value:
        return draw.input(shape, kind)

    yield "mobilenet_stem", conv(draw, x(1, 224, 224, 3), 8, (3, 3), stride=(2, 2), clamp=ops.RELU6)
    yield "mobilenet_head", conv(draw, x(1, 7, 7, 320), 1280, clamp=ops.RELU6)
    yield "resnet_stem", conv(draw, x(1, 40, 40, 3), 64, (7, 7), stride=(2, 2), clamp=ops.RELU)
    yield "resnet_three_by_three", conv(draw, x(1, 7, 7, 512), 40, (3, 3), clamp=ops.RELU)
    yield "resnet_reduction", conv(draw, x(1, 7, 7, 2048), 48)
    yield "patches", conv(draw, x(1, 48, 48, 3), 96, (16, 16), stride=(16, 16))
    yield "video_rows", conv(draw, x(1, 3, 1920, 3), 8, (3, 3))
    yield "video_columns", depthwise(draw, x(1, 1080, 3, 8))
    yield "mobilenet", depthwise(draw, x(1, 7, 7, 960), clamp=ops.RELU6)
    yield "efficientnet", depthwise(draw, x(1, 14, 14, 672), (5, 5), stride=(2, 2))
    yield "deeplab_atrous", depthwise(draw, x(1, 33, 33, 24), dilation=(18, 18))
    yield "unet", transpose_conv(draw, x(1, 6, 6, 272), 264, (2, 2), stride=(2, 2))
    yield "classifier", dense(draw, x(1, 320), 1001)
    yield "vgg", dense(draw, x(1, 25088), 10)
    yield "vocabulary", dense(draw, x(1, 4), 70_000)
    yield "bert", dense(draw, x(1, 300, 384), 48)
    yield "resnet_stem", ops.MaxPool2D(kernel=(3, 3), stride=(2, 2), padding=SAME)(x(1, 112, 112, 16))
    yield "yolo", ops.MaxPool2D(kernel=(5, 5), padding=SAME)(x(1, 10, 10, 512))
    features = x(1, 7, 7, 2048)
    yield "resnet", ops.AvgPool2D(kernel=(7, 7), output=draw.output(features, 1))(features)
    yield "resnet", ops.Reduce(function="mean", axes=(1, 2), output=draw.output(features, 1))(features)
    yield "resnet", binary(draw, "add", features, x(1, 7, 7, 2048), clamp=ops.RELU)
    yield "squeeze_and_excite", binary(draw, "mul", features, x(1, 1, 1, 2048))
    yield "mobilenet", unary(draw, "hard_swish", features)
    yield "densenet", ops.Concat()(features, draw.input((1, 7, 7, 32), features.element))
    yield "pyramid", ops.Resize(size=(14, 14), mode="bilinear", coordinates="half_pixel")(x(1, 7, 7, 512))
    logits = x(2, 30522)
    yield "vocabulary", ops.Softmax(output=draw.output(logits, 0.001))(logits)


@family
def real_sizes(draw: Draw) -> Iterator[Case]:
    for kind in COMMON:
        for label, result in _real_layers(draw, kind):
            yield Case(label, result, slow=True)
    query, tokens = draw.input((2, 197, 64)), draw.input((1, 40, 768))
    for label, result in (
        ("attention", ops.MatMul()(query, draw.input((2, 64, 197)))),
        ("bert", ops.LayerNorm()(tokens, draw.constant((768,)), draw.constant((768,)))),
        ("vocabulary", ops.ArgReduce(function="max")(given(np.linspace(0, 1, 70_000)))),
        ("vocabulary", ops.Gather()(draw.constant((70_000, 2)), draw.indices((200,), 0, 70_000))),
    ):
        yield Case(label, result, slow=True)


def _filled(draw: Draw, shape: Shape, element: ElementType, low: float, high: float) -> Array:
    """Stored values between two fractions of the type's range."""
    least, most = integer_range(element.dtype)
    return np.rint(least + (most - least) * draw.random.uniform(low, high, shape))


def _after_relu(kind: str, scale: float) -> ElementType:
    """Zero is the least stored value, so the others are up to 255 steps from it."""
    return quantized(kind[1:], scale, integer_range(np.dtype(kind[1:]))[0])


@family
def real_ranges(draw: Draw) -> Iterator[Case]:
    """Sums, biases and scales as training and converters leave them, far from those of uniform noise."""
    layers = (
        (ops.Conv2D(padding=SAME), (1, 4, 4, 512), (24, 3, 3, 512)),
        (ops.FullyConnected(), (3, 4608), (24, 4608)),
    )
    for kind, (op, shape, filters) in product(_EIGHT_BIT, layers):
        element, zero = _after_relu(kind, 0.02), 128 if kind == "quint8" else 0
        x = given(_filled(draw, shape, element, 0.5, 1), element)
        weights = constant(_filled(draw, filters, element, 0.7, 1), quantized(element.dtype, 0.001, zero))
        # 4608 products of about 190 and 90 come to 79 million.
        yield Case("sum_above_26_bits", op.replace(output=_after_relu(kind, 7))(x, weights))
        bias = constant(draw.random.integers(-79_000_000, -77_000_000, 24), "int32")
        yield Case("bias_cancels_the_sum", op.replace(output=_after_relu(kind, 0.3))(x, weights, bias))
    small = ((ops.Conv2D(), (24, 1, 1, 24), 0), (ops.DepthwiseConv2D(padding=SAME), (1, 3, 3, 24), 3),
             (ops.FullyConnected(), (24, 24), 0))  # fmt: skip
    for kind, (layer, filters, axis) in product(_EIGHT_BIT, small):
        x = draw.input((1, 5, 5, 24), _after_relu(kind, 0.02))
        layer = layer.replace(output=draw.element(kind))
        # Folding a batch norm leaves some filters next to no weights, and so a bias of very many steps.
        scales = np.geomspace(5e-8, 2e-3, 24) if kind == "qint8" else 5e-8
        weights = draw.constant(filters, ElementType(x.dtype, Quantization(scales, 128 * (kind == "quint8"), axis)))
        yield Case("bias_of_30_bits", layer(x, weights, draw.bias(x, weights, 24)))
        weights = draw.constant(filters, quantized(x.dtype, 0.001, 37 if kind == "qint8" else 165))
        yield Case("weights_off_centre", layer(x, weights, draw.bias(x, weights, 24)))
        few = given(_filled(draw, x.shape, x.element, 0, 0.008), x.element)
        ones = constant(draw.random.integers(0, 3, filters), quantized(x.dtype, 1.37, 1))
        yield Case("multiplier_above_1", layer.replace(output=draw.element(kind, 0.5))(few, ones))
    for kind in _EIGHT_BIT:
        coarse, fine = (draw.input((1, 8, 8, 24), draw.element(kind, reach)) for reach in (30, 0.3))
        yield Case("unlike_scales", ops.Binary(function="add", output=coarse.element)(coarse, fine))
        # Two large numbers that nearly cancel, on a fine scale.
        a = given(stored := _filled(draw, (1, 8, 8, 24), coarse.element, 0.4, 0.6), coarse.element)
        opposite = 2 * a.element.zero_point - stored + draw.random.integers(-3, 4, a.shape)
        b = given(opposite, quantized(a.dtype, a.element.scale * 1.013, a.element.zero_point))
        yield Case("cancelling", ops.Binary(function="add", output=draw.element(kind, 1.5))(a, b))
    pixels = given(draw.random.uniform(0, 255, (1, 9, 9, 3)))
    yield Case("raw_pixels", conv(draw, pixels, 16, (3, 3)))
    yield Case("above_float16", dense(draw, given(draw.random.uniform(-3e5, 3e5, (5, 64))), 16))
