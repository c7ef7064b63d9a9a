"""Every kind of operation with a free batch `n`, height `h`, width `w` or length `t`. Channels are fixed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import product

from neurun import ops
from neurun.conformance.case import Case, family
from neurun.conformance.cases.layers import SAME, VALID, binary, conv, dense, depthwise, transpose_conv, unary
from neurun.conformance.data import Draw
from neurun.conformance.free_sizes import Free, FreeSizesCase
from neurun.ir.graph import Graph
from neurun.ir.operation import Results, defer
from neurun.ir.padding import Padding
from neurun.ir.types import ElementType, TensorType
from neurun.ir.value import Value, constant, placeholder

Builds = Mapping[str, Callable[..., Results]]

_KINDS = ("float32", "qint8")
_IMAGE, _TOKENS = ("n", "h", "w", 19), ("n", "t", 24)
# Drawn integers lie between -100 and 100, so with `wrap` they are all indices into this many rows.
_ROWS = 101


def _sized(lower: Callable[[Value], Value], x: Value, *shape: int | None) -> Value:
    """An operation whose parameters follow from the sizes of `x`, as a frontend gives it. `shape` is the result's."""
    return lower(x) if x.type.is_concrete else defer(lower.__name__, lower, [x], [TensorType(x.element, shape)])[0]


def _flattened(x: Value) -> Value:
    n, h, w, channels = x.shape
    return ops.Reshape(shape=(n, h * w, channels))(x)


def _split_into_heads(x: Value) -> Value:
    return ops.Reshape(shape=(*x.shape[:2], 3, 8))(x)


def _every_other_row(x: Value) -> Value:
    n, h, w, _ = x.shape
    return ops.Slice(start=(0, 0, 0, 2), size=(n, (h + 1) // 2, w, 16), step=(1, 2, 1, 1))(x)


def _last_token(x: Value) -> Value:
    n, t, channels = x.shape
    return ops.Slice(start=(0, t - 1, 0), size=(n, 1, channels), step=(1, 1, 1))(x)


def _spread_over_channels(x: Value) -> Value:
    return ops.Broadcast(shape=(*x.shape[:2], 17))(x)


def _doubled(x: Value) -> Value:
    return ops.Resize(size=(2 * x.shape[1], 2 * x.shape[2]), mode="nearest")(x)


def _interpolated(x: Value) -> Value:
    return ops.Resize(size=(2 * x.shape[1], 3 * x.shape[2]), mode="bilinear", coordinates="half_pixel")(x)


_ON_IMAGES: Builds = {
    "pointwise": lambda draw, x: conv(draw, x, 33),
    "three_by_three": lambda draw, x: conv(draw, x, 17, (3, 3), clamp=ops.RELU),
    "stride_2": lambda draw, x: conv(draw, x, 8, (3, 3), stride=(2, 2)),
    "valid_dilated": lambda draw, x: conv(draw, x, 8, (2, 3), dilation=(2, 1), padding=VALID),
    "depthwise": lambda draw, x: depthwise(draw, x, clamp=ops.RELU6),
    "depthwise_stride_2": lambda draw, x: depthwise(draw, x, (5, 5), stride=(2, 2)),
    "transposed": lambda draw, x: transpose_conv(draw, x, 5, (3, 3), stride=(2, 2)),
    "max_pool": lambda draw, x: ops.MaxPool2D(kernel=(3, 3), stride=(2, 2), padding=SAME)(x),
    "average_pool": lambda draw, x: ops.AvgPool2D(kernel=(3, 2), padding=SAME)(x),
    "global_mean": lambda draw, x: ops.Reduce(function="mean", axes=(1, 2), output=draw.output(x, 1))(x),
    "nearest": lambda draw, x: _sized(_doubled, x, None, None, None, 19),
    "bilinear": lambda draw, x: _sized(_interpolated, x, None, None, None, 19),
    "per_channel": lambda draw, x: binary(draw, "mul", x, draw.constant((19,), x.element)),
    "sigmoid": lambda draw, x: unary(draw, "sigmoid", x),
    "padded": lambda draw, x: ops.Pad(amounts=((0, 0), (1, 2), (0, 3), (0, 1)))(x),
    "channels_first": lambda draw, x: ops.Transpose(permutation=(0, 3, 1, 2))(x),
}
_ON_FLOAT_IMAGES: Builds = {
    "groups": lambda draw, x: conv(draw, x, 38, (2, 2), 19, padding=Padding.explicit(2, 0, 0, 1)),
    "l2_pool": lambda draw, x: ops.L2Pool2D(kernel=(2, 2), stride=(2, 2))(x),
    "to_a_fixed_size": lambda draw, x: ops.Resize(size=(6, 5), mode="bilinear", coordinates="align_corners")(x),
    "clamp": lambda draw, x: ops.Clamp(bounds=ops.RELU1)(x),
    "quantize": lambda draw, x: ops.Convert(output=draw.element("quint8"))(x),
    "reflected": lambda draw, x: ops.Pad(amounts=((0, 0), (1, 1), (2, 0), (0, 0)), mode="reflect")(x),
    "flattened": lambda draw, x: _sized(_flattened, x, None, None, 19),
    "every_other_row": lambda draw, x: _sized(_every_other_row, x, None, None, None, 16),
    "bytes": lambda draw, x: ops.Reinterpret(output=ElementType("uint8"))(x),
    "align": lambda draw, x: ops.RoiAlign(size=(2, 2))(x, constant([[0.0, 0, 1, 1]]), constant([0], "int32")),
    "region": lambda draw, x: ops.RoiMaxPool(size=(2, 2))(x, constant([[0.0, 0, 1, 1]]), constant([0], "int32")),
}
_ON_TOKENS: Builds = {
    "dense": lambda draw, x: dense(draw, x, 35),
    "softmax_of_channels": lambda draw, x: ops.Softmax(output=draw.output(x, 1))(x),
    "softmax_of_length": lambda draw, x: ops.Softmax(axis=1, output=draw.output(x, 1))(x),
    "greatest_of_length": lambda draw, x: ops.Reduce(function="max", axes=(1,))(x),
}
_ON_FLOAT_TOKENS: Builds = {
    "layer_norm": lambda draw, x: ops.LayerNorm()(x, draw.constant((24,)), draw.constant((24,))),
    "sum_of_channels": lambda draw, x: ops.Reduce(function="sum", axes=(2,))(x),
    "position_in_length": lambda draw, x: ops.ArgReduce(function="max", axis=1)(x),
    "running_sum": lambda draw, x: ops.CumSum(axis=1)(x),
    "last_token": lambda draw, x: _sized(_last_token, x, None, 1, 24),
    "first_and_last": lambda draw, x: ops.Gather(axis=1, wrap=True)(x, constant([0, -1], "int32")),
    "frames": lambda draw, x: ops.RealFFT()(x),
}


@family
def free_sizes(draw: Draw) -> Iterator[Case]:
    for builds, shape, kinds in (
        (_ON_IMAGES, _IMAGE, _KINDS),
        (_ON_FLOAT_IMAGES, _IMAGE, ["float32"]),
        (_ON_TOKENS, _TOKENS, _KINDS),
        (_ON_FLOAT_TOKENS, _TOKENS, ["float32"]),
    ):
        for kind, (label, build) in product(kinds, builds.items()):
            yield FreeSizesCase(label, build, Free(shape, kind))
    yield FreeSizesCase("top_of_length", lambda draw, x: ops.TopK(k=2).apply(x), Free(("n", "t")))
    yield FreeSizesCase("spread", lambda draw, x: _sized(_spread_over_channels, x, None, None, 17), Free(("n", "t", 1)))
    yield FreeSizesCase("strings", lambda draw, x: ops.Fingerprint()(x), Free(("n", "t"), "uint8"))
    tanh = ops.FixedPointActivation(function="tanh", integer_bits=3)
    yield FreeSizesCase("tanh", lambda draw, x: tanh(x), Free(("n", "t", 129), "qint16"))
    words, state = ops.RandomWords(count=5), constant([1, 2, 3], "int64")
    yield FreeSizesCase("trigger", lambda draw, x: words(state, x), Free(("t",), "int64"))


def _product(draw: Draw, a: Value, b: Value) -> Value:
    return ops.MatMul(output=draw.output(a, 60))(a, b)


def _add(draw: Draw, a: Value, b: Value) -> Value:
    return binary(draw, "add", a, b)


@family
def free_sizes_of_operands(draw: Draw) -> Iterator[Case]:
    """Several inputs, whose free sizes are equal, unrelated, or broadcast against each other."""
    for kind in _KINDS:
        of = partial(Free, kind=kind)
        yield FreeSizesCase("equal", _add, of(_IMAGE), of(_IMAGE))
        yield FreeSizesCase("scores", _product, of(("n", "t", 8)), of(("n", 8, "w")))
        yield FreeSizesCase("sum_over_length", _product, of(("n", "h", "t")), of(("n", "t", 17)))
        yield FreeSizesCase("lengths", lambda draw, a, b: ops.Concat(axis=1)(a, b), of(_TOKENS), of(("n", "w", 24)))
    yield FreeSizesCase("outer", _add, Free(("n", "h", 1)), Free((1, 1, "w")))
    # These fit where the two sizes are equal or one is 1, and must be refused at the others.
    yield FreeSizesCase("unrelated", _add, Free(("h", 5)), Free(("t", 5)))
    yield FreeSizesCase("channels", lambda draw, a, b: ops.Concat()(a, b), Free(_IMAGE), Free(("n", "h", "w", 3)))
    yield FreeSizesCase(
        "mask", lambda draw, mask, x: ops.Select()(mask, x, constant(-9.0)), Free(("n", "t", 1), "bool"), Free(_TOKENS)
    )
    table, places = Free((_ROWS, 17)), Free(("t", 1), "int32")
    yield FreeSizesCase(
        "embedding", lambda draw, i: ops.Gather(wrap=True)(draw.constant((_ROWS, 17)), i), Free(("n", "t"), "int32")
    )
    yield FreeSizesCase("rows", lambda draw, *xs: ops.GatherND(wrap=True)(*xs), table, places)
    yield FreeSizesCase("rows", lambda draw, *xs: ops.ScatterND(wrap=True)(*xs), table, places, Free(("t", 17)))
    cache, token, start = Free(_TOKENS), Free(("n", 1, 24)), Free((3,), "int32")
    yield FreeSizesCase("cache", lambda draw, *xs: ops.UpdateSlice()(*xs), cache, token, start)
    hard, soft = ops.NonMaxSuppression(limit=5, iou_threshold=0.3), ops.SoftSuppression(kernel="linear", limit=5)
    yield FreeSizesCase("boxes", lambda draw, *xs: hard.apply(*xs), Free(("t", 4)), Free((2, "t")))
    yield FreeSizesCase(
        "boxes", lambda draw, *xs: soft.apply(*xs), Free(("w", 2, 4)), Free(("w", 2)), Free(("w",), "int32")
    )


def _mobile(draw: Draw, x: Value) -> Value:
    x = conv(draw, x, 16, (3, 3), stride=(2, 2), clamp=ops.RELU6)
    inner = depthwise(draw, conv(draw, x, 48, clamp=ops.RELU6), clamp=ops.RELU6)
    return conv(draw, binary(draw, "add", x, conv(draw, inner, 16)), 24, (3, 3))


def _squeeze_and_excite(draw: Draw, x: Value) -> Value:
    pooled = ops.Reduce(function="mean", axes=(1, 2), keep_dims=True, output=draw.output(x, 1))(x)
    return conv(draw, binary(draw, "mul", x, unary(draw, "sigmoid", conv(draw, pooled, 19))), 8)


def _down_and_up(draw: Draw, x: Value) -> Results:
    fine = _sized(_doubled, conv(draw, x, 8), None, None, None, 8)
    coarse = conv(draw, ops.MaxPool2D(kernel=(2, 2), stride=(2, 2))(fine), 9, (3, 3))
    return conv(draw, ops.Concat()(transpose_conv(draw, coarse, 5, (2, 2), stride=(2, 2)), fine), 3, (3, 3)), coarse


def _attention(draw: Draw, x: Value) -> Value:
    tokens = ops.LayerNorm()(x, draw.constant((24,)), draw.constant((24,)))
    query, key, value = (
        ops.Transpose(permutation=order)(_sized(_split_into_heads, dense(draw, tokens, 24), None, None, 3, 8))
        for order in ((0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3))
    )
    return ops.MatMul()(ops.Softmax()(ops.MatMul()(query, key) * 0.1), value)


def _three_turns(draw: Draw, x: Value) -> Value:
    state, left = placeholder("state", (None, None, 24)), placeholder("left", (), "int32")
    condition = Graph([state, left], ops.Binary(function="greater")(left, constant(0, "int32")))
    body = Graph([state, left], [unary(draw, "tanh", dense(draw, state, 24)), left - 1])
    return ops.While(condition=condition, body=body)(x, constant(3, "int32"))


def _either(draw: Draw, condition: Value, x: Value) -> Value:
    inner = placeholder("x", (None, None, 24))
    return ops.If(then=Graph([inner], dense(draw, inner, 24)), otherwise=Graph([inner], -inner))(condition, x)


@family
def free_sizes_in_blocks(draw: Draw) -> Iterator[Case]:
    for kind in _KINDS:
        yield FreeSizesCase("mobile", _mobile, Free(("n", "h", "w", 3), kind))
    yield FreeSizesCase("squeeze_and_excite", _squeeze_and_excite, Free(_IMAGE))
    yield FreeSizesCase("down_and_up", _down_and_up, Free(("n", "h", "w", 3)))
    yield FreeSizesCase("attention", _attention, Free(_TOKENS))
    yield FreeSizesCase("three_turns", _three_turns, Free(_TOKENS))
    yield FreeSizesCase("either", _either, Free((), "bool"), Free(_TOKENS))
