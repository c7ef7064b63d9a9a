"""Graphs of several nodes. Fusion, private layouts and the reuse of buffers fail only here."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

from neurun import ops
from neurun.conformance.case import Case, family
from neurun.conformance.cases.layers import COMMON, SAME, VALID, binary, conv, dense, depthwise, transpose_conv, unary
from neurun.conformance.data import Draw
from neurun.ir.padding import Padding
from neurun.ir.types import ElementType
from neurun.ir.value import Value


def _inverted_residual(draw: Draw, x: Value, inner: int) -> Value:
    expanded = depthwise(draw, conv(draw, x, inner, clamp=ops.RELU6), clamp=ops.RELU6)
    return binary(draw, "add", x, conv(draw, expanded, x.shape[3]))


def _channels(x: Value, start: int, size: int) -> Value:
    return ops.Slice(start=(0, 0, 0, start), size=(*x.shape[:3], size), step=(1, 1, 1, 1))(x)


@family
def tails(draw: Draw) -> Iterator[Case]:
    """Elementwise nodes that a convolution may compute as it stores."""
    for kind in COMMON:
        x = draw.input((2, 6, 7, 19), kind)
        yield Case("residual", _inverted_residual(draw, x, 40))
        y = conv(draw, x, 19, (3, 3))
        yield Case("swish", binary(draw, "mul", y, unary(draw, "sigmoid", y)))
        yield Case("also_an_output", [y, ops.Clamp(bounds=ops.RELU)(y)])
        yield Case("subtracted", binary(draw, "sub", x, y, clamp=ops.RELU))
        yield Case("two_heads", binary(draw, "add", y, depthwise(draw, x)))
        yield Case("per_channel", binary(draw, "prelu", depthwise(draw, x), draw.constant((19,), kind)))
        yield Case("per_pixel", binary(draw, "mul", y, draw.input((2, 6, 7, 1), kind)))
        yield Case("per_image", binary(draw, "mul", y, draw.input((2, 1, 1, 19), kind)))
        yield Case("broadcast_head", binary(draw, "add", conv(draw, x, 1), x))
        yield Case("after_pool", unary(draw, "hard_swish", ops.MaxPool2D(kernel=(2, 2))(x)))
        yield Case("after_dense", binary(draw, "add", unary(draw, "tanh", dense(draw, x, 19)), x))
        upsampled = transpose_conv(draw, x, 5, (3, 3), stride=(2, 2))
        yield Case("after_transposed", binary(draw, "add", upsampled, draw.input(upsampled.shape, kind)))
    y = conv(draw, draw.input((1, 5, 5, 8), "qint8"), 17)
    yield Case("dequantized", ops.Convert(output=ElementType("float32"))(y))
    yield Case("to_quint8", ops.Convert(output=draw.element("quint8"))(y))


@family
def clamped(draw: Draw) -> Iterator[Case]:
    """A Clamp that its producer may apply. Both of its bounds bite, and so does the producer's own."""
    for kind in COMMON:
        x, clamp = draw.input((1, 6, 7, 19), kind), ops.Clamp(bounds=(-0.75, 0.5))
        yield Case("convolution", clamp(conv(draw, x, 19)))
        yield Case("depthwise_with_relu", clamp(depthwise(draw, x, clamp=ops.RELU)))
        yield Case("dense", clamp(dense(draw, x, 19)))
        yield Case("sum", clamp(binary(draw, "add", x, draw.input(x.shape, kind))))


@family
def large_layers(draw: Draw) -> Iterator[Case]:
    """Intermediates of a megabyte or more, which a backend may compute a few rows at a time, or on threads."""
    for kind in COMMON:
        x = conv(draw, draw.input((1, 193, 190, 3), kind), 16, (3, 3), stride=(2, 2), clamp=ops.RELU6)
        x = depthwise(draw, conv(draw, _inverted_residual(draw, x, 32), 72), stride=(2, 2), clamp=ops.RELU6)
        yield Case("mobile", conv(draw, x, 12))
        x = draw.input((2, 75, 66, 4), kind)
        early = conv(draw, x, 35, (3, 3), padding=VALID)
        late = depthwise(draw, ops.MaxPool2D(kernel=(3, 3), padding=SAME)(early), (5, 3), dilation=(2, 1))
        late = conv(
            draw, binary(draw, "add", early, late), 6, (2, 3), stride=(3, 2), padding=Padding.explicit(0, 1, 3, 0)
        )
        yield Case("batch_and_skip", [late, ops.AvgPool2D(kernel=(2, 2), stride=(2, 2))(early)])
    x = draw.input((1, 70, 61, 16))
    yield Case("three_by_three", conv(draw, conv(draw, x, 32, (3, 3), clamp=ops.RELU), 16, (3, 3)) + x)


@family
def joins(draw: Draw) -> Iterator[Case]:
    """Concat operands that their producers may write in place, and slices that may be views."""
    for kind, (first, second) in product(("float32", "qint8"), ((16, 32), (5, 19))):
        x, sizes = draw.input((2, 5, 6, 7), kind), f"{first}_{second}"
        a, b = conv(draw, x, first, output=x.element), conv(draw, x, second, (3, 3), output=x.element)
        joined = ops.Concat()(a, b, ops.MaxPool2D(kernel=(3, 3), padding=SAME)(x))
        yield Case(f"inception_{sizes}", conv(draw, joined, 9))
        yield Case(f"operand_read_again_{sizes}", [joined, depthwise(draw, a), b])
        yield Case(f"nested_{sizes}", ops.Concat()(x, ops.Concat()(a, b), a))
        yield Case(
            f"split_{sizes}",
            ops.Concat()(depthwise(draw, _channels(b, 3, first), output=x.element), _channels(b, 0, 3)),
        )
    for kind in ("float32", "quint8"):
        x = draw.input((1, 4, 6, 7), kind)
        heads = [conv(draw, x, 12, (3, 3), stride=(s, s), output=x.element) for s in (1, 2)]
        yield Case("detection_heads", ops.Concat(axis=1)(*(ops.Reshape(shape=(1, -1, 4))(head) for head in heads)))
        coarse = conv(draw, ops.AvgPool2D(kernel=(2, 2), stride=(2, 2))(x), 9, output=x.element)
        yield Case("skip", conv(draw, ops.Concat()(ops.Resize(size=(4, 6), mode="bilinear")(coarse), x), 3, (3, 3)))


@family
def blocks(draw: Draw) -> Iterator[Case]:
    for kind in COMMON:
        x = draw.input((2, 6, 5, 20), kind)
        pooled = ops.Reduce(function="mean", axes=(1, 2), keep_dims=True, output=draw.output(x, 1))(x)
        gate = unary(draw, "sigmoid", conv(draw, conv(draw, pooled, 6, clamp=ops.RELU), 20))
        yield Case("squeeze_and_excite", conv(draw, binary(draw, "mul", x, gate), 8))
        flat = ops.Reshape(shape=(2, -1))(ops.MaxPool2D(kernel=(2, 2), stride=(2, 2))(conv(draw, x, 9, (3, 3))))
        yield Case("classifier", ops.Softmax()(dense(draw, dense(draw, flat, 33, clamp=ops.RELU), 10)))
        padded = ops.Pad(amounts=((0, 0), (0, 1), (2, 1), (0, 3)))(depthwise(draw, x))
        yield Case("padded", ops.Transpose(permutation=(0, 3, 1, 2))(conv(draw, padded, 5, (3, 3), padding=VALID)))
    tokens = ops.LayerNorm()(draw.input((1, 9, 24)), draw.constant((24,)), draw.constant((24,)))
    query, key, value = (
        ops.Transpose(permutation=order)(ops.Reshape(shape=(1, 9, 3, 8))(dense(draw, tokens, 24)))
        for order in ((0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3))
    )
    yield Case("attention", ops.MatMul()(ops.Softmax()(ops.MatMul()(query, key) * 0.1), value))


@family
def lifetimes(draw: Draw) -> Iterator[Case]:
    """Values that outlive their neighbours, and outputs that are not simply the last result."""
    for kind in ("float32", "qint8"):
        x = draw.input((3, 22), kind)
        early = late = binary(draw, "add", x, draw.constant((22,), kind))
        for _ in range(4):
            late = dense(draw, late, 22)
        yield Case("long_skip", binary(draw, "sub", late, early))
        yield Case("view_and_source", [ops.Reshape(shape=(66,))(early), early, unary(draw, "abs", early)])
        yield Case("repeated_outputs", [late, x, late])
        yield Case("view_of_input", unary(draw, "neg", ops.Reshape(shape=(22, 3))(x)))
        yield Case("from_constants", binary(draw, "mul", x, unary(draw, "abs", draw.constant((22,), kind))))
        values, positions = ops.TopK(k=4).apply(early)
        yield Case("second_result_only", ops.Gather(axis=1, batch_dims=1)(x, positions))
        yield Case("first_result_only", unary(draw, "neg", values))
    total = draw.input((5, 9))
    for _ in range(30):
        total = total * 0.9 + draw.input((5, 9))
    yield Case("many_operands", total)
