"""Small ONNX models, each aimed at a way in which real exports differ from ONNX's own node tests."""

from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper, parser

NUMBERS = np.random.default_rng(0)


class Example(NamedTuple):
    data: bytes
    feeds: list[dict[str, np.ndarray]]


def floats(*shape):
    return NUMBERS.standard_normal(shape).astype(np.float32)


def integers(dtype, *shape):
    limits = np.iinfo(dtype)
    return NUMBERS.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def build(text, opset=17, **constants):
    """A model's bytes from a graph in ONNX's text syntax, and its initializers."""
    imports = f'"": {opset}, "com.microsoft": 1, "local": 1'
    model = parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> graph {text}")
    for name, value in constants.items():
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model.SerializeToString()


def edited(data, edit):
    model = onnx.load_from_string(data)
    edit(model)
    return model.SerializeToString()


def images(*shapes):
    return [{"x": floats(*shape)} for shape in shapes]


def _recurrent(op_type, gates, attributes="", extra=""):
    text = f"""(float[T, B, 3] x, int32[B] lengths, float[2, B, 4] h) => (float[T, 2, B, 4] y, float[2, B, 4] last) {{
        y, last = {op_type} <hidden_size = 4, direction = "bidirectional" {attributes}> (x, w, r, b, lengths, h {extra})
    }}"""
    weights = {"w": floats(2, 4 * gates, 3), "r": floats(2, 4 * gates, 4), "b": floats(2, 8 * gates)}
    feeds = [
        {"x": floats(times, len(lengths), 3), "lengths": np.int32(lengths), "h": floats(2, len(lengths), 4)}
        for times, lengths in ((5, [5, 2, 3]), (1, [1]))
    ]
    return Example(build(text, **weights, p=floats(2, 12)), feeds)


RESIDUAL_BLOCK = Example(
    build(
        """(float[N, 4, H, W] x) => (float[N, 5] y) {
            a = Conv <pads = [1, 1, 1, 1]> (x, w)
            b = BatchNormalization (a, scale, shift, mean, variance)
            c = Relu (b)
            d = Conv <group = 4, auto_pad = "SAME_LOWER"> (c, depthwise, shift)
            squeezed = GlobalAveragePool (d)
            excited = Conv (squeezed, pointwise)
            gate = Sigmoid (excited)
            e = Mul (d, gate)
            f = Add (e, c)
            g = MaxPool <kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1> (f)
            both = Concat <axis = 1> (g, g)
            pooled = ReduceMean <axes = [2, 3], keepdims = 0> (both)
            y = Gemm <transB = 1, alpha = 0.5> (pooled, dense)
        }""",
        w=floats(4, 4, 3, 3),
        scale=floats(4),
        shift=floats(4),
        mean=floats(4),
        variance=floats(4) ** 2,
        depthwise=floats(4, 1, 2, 2),
        pointwise=floats(4, 4, 1, 1),
        dense=floats(5, 8),
    ),
    images((1, 4, 8, 8), (2, 4, 7, 10)),
)

ATTENTION = Example(
    build(
        """(int64[B, L] ids) => (float[B, L, 8] y, float[B, 8] first, float[B, 8] total) {
            shape = Shape (ids)
            length = Slice (shape, one, two)
            embedded = Gather (words, ids)
            places = Slice (positions, zero, length)
            x = Add (embedded, places)
            projected = MatMul (x, w)
            split = Concat <axis = 0> (shape, heads)
            parts = Reshape (projected, split)
            q = Transpose <perm = [0, 2, 1, 3]> (parts)
            k = Transpose <perm = [0, 2, 3, 1]> (parts)
            scores = MatMul (q, k)
            weights = Softmax (scores)
            mixed = MatMul (weights, q)
            back = Transpose <perm = [0, 2, 1, 3]> (mixed)
            whole = Shape (x)
            joined = Reshape (back, whole)
            y = LayerNormalization (joined, scale)
            first = Gather <axis = 1> (y, start)
            total = ReduceSum <keepdims = 0> (y, one)
        }""",
        words=floats(20, 8),
        positions=floats(45, 8),
        w=floats(8, 8) / 3,
        scale=floats(8),
        heads=[2, 4],
        zero=[0],
        one=[1],
        two=[2],
        start=0,
    ),
    [{"ids": NUMBERS.integers(0, 20, shape)} for shape in ((1, 4), (1, 1), (1, 11), (3, 13))],
)

COUNTING_LOOP = Example(
    build(
        """(float[2] x, float limit) => (float[2] last, float[N, 2] all) {
            step = Mul (x, half)
            last, all = Loop ("", yes, x) <body = body (int64 i, bool go, float[2] v) => (bool more, float[2] next,
                                                                                        float[2] seen) {
                next = Add (v, step)
                seen = Mul (next, next)
                top = ReduceMax <keepdims = 0> (next)
                more = Less (top, limit)
            }>
        }""",
        half=0.5,
        yes=True,
    ),
    [{"x": np.float32([1, 2]), "limit": np.array(limit, np.float32)} for limit in (0, 4.5, 13.5)],
)

EXAMPLES = {
    "residual_block": RESIDUAL_BLOCK,
    "attention": ATTENTION,
    "counting_loop": COUNTING_LOOP,
    "lstm": _recurrent("LSTM", 4, extra=", h, p"),
    "lstm_clipped": _recurrent("LSTM", 4, ", clip = 0.7"),
    "gru": _recurrent("GRU", 3),
    "gru_linear_before_reset": _recurrent("GRU", 3, ", linear_before_reset = 1"),
    "rnn": _recurrent("RNN", 1, ', activations = ["LeakyRelu", "Tanh"], activation_alpha = [0.3]'),
    "loop_over_rows": Example(
        build(
            """(float[N, 3] x) => (float[3] total, float[N, 3] sums) {
                shape = Shape (x)
                count = Gather (shape, zero)
                total, sums = Loop (count, yes, start) <body = body (int64 i, bool go, float[3] v) => (bool more,
                                                                            float[3] next, float[3] seen) {
                    row = Gather (x, i)
                    next = Add (v, row)
                    seen = Identity (next)
                    more = Identity (go)
                }>
            }""",
            zero=0,
            yes=True,
            start=floats(3),
        ),
        images((4, 3), (1, 3), (0, 3)),
    ),
    "nested_if": Example(
        build(
            """(float[3] x) => (float[N] y) {
                total = ReduceSum <keepdims = 0> (x)
                doubled = Add (x, x)
                positive = Greater (total, zero)
                y = If (positive) <
                    then_branch = a () => (float[N] out) {
                        large = Greater (total, five)
                        out = If (large) <
                            then_branch = b () => (float[N] both) { both = Concat <axis = 0> (x, doubled) },
                            else_branch = c () => (float[N] same) { same = Identity (doubled) }>
                    },
                    else_branch = d () => (float[N] negated) { negated = Neg (x) }>
            }""",
            zero=0.0,
            five=5.0,
        ),
        [{"x": np.float32([first, 1, 1])} for first in (-9, 0, 9)],
    ),
    "local_function": Example(
        build(
            """(float[2, 3] x) => (float[2, 3] y) {
                a = local.Leak <slope = 0.25> (x)
                y = local.Leak <slope = 2.0> (a)
            }
            <domain: "local", opset_import: ["": 17]>
            Leak <slope> (given) => (result) { result = LeakyRelu <alpha: float = @slope> (given) }"""
        ),
        images((2, 3)),
    ),
    "opset_7_attributes": Example(
        build(
            """(float[1, 2, 3, 4] x) => (float[1, 2, 6, 5] y) {
                a = Upsample <scales = [1.0, 1.0, 2.0, 2.0]> (x)
                b = Pad <pads = [0, 0, 0, 1, 0, 0, 0, 0], value = 3.0> (a)
                c = Slice <starts = [0], ends = [5], axes = [3]> (b)
                d = Clip <min = -0.5> (c)
                y = Softmax <axis = 2> (d)
            }""",
            opset=7,
        ),
        images((1, 2, 3, 4)),
    ),
    "one_dimensional": Example(
        build(
            """(float[1, 4, L] x) => (float[1, 6, M] y) {
                a = Conv <dilations = [2], pads = [2, 1], group = 2> (x, w)
                b = AveragePool <kernel_shape = [3], strides = [2], pads = [1, 1], count_include_pad = 1> (a)
                c = Resize <mode = "linear"> (b, "", scales)
                y = ConvTranspose <strides = [3], pads = [1, 0], output_padding = [1], group = 2> (c, up)
            }""",
            w=floats(4, 2, 3),
            up=floats(4, 3, 4),
            scales=np.float32([1, 1, 1.5]),
        ),
        images((1, 4, 9), (1, 4, 2)),
    ),
    "volumes": Example(
        build(
            """(float[1, 4, 4, 5, 6] x) => (float[1, 2, D, H, W] y) {
                a = Conv <pads = [1, 0, 1, 0, 1, 1], strides = [2, 1, 1], group = 2> (x, w, b)
                y = ConvTranspose <strides = [2, 1, 2]> (a, up)
            }""",
            w=floats(6, 2, 2, 3, 3),
            b=floats(6),
            up=floats(6, 2, 2, 2, 2),
        ),
        images((1, 4, 4, 5, 6)),
    ),
    "channel_shuffle": Example(
        build(
            """(float[1, 3, 4, 5] x) => (float[1, 2, 8, 10] y) {
                a = Conv (x, w)
                groups = Reshape (a, apart)
                swapped = Transpose <perm = [0, 2, 1, 3, 4]> (groups)
                b = Reshape (swapped, together)
                c = Conv (b, mix)
                y = DepthToSpace <blocksize = 2, mode = "CRD"> (c)
            }""",
            w=floats(8, 3, 1, 1),
            mix=floats(8, 8, 1, 1),
            apart=[1, 2, 4, 4, 5],
            together=[1, -1, 4, 5],
        ),
        images((1, 3, 4, 5)),
    ),
    "einsum": Example(
        build(
            """(float[2, 1, 3, 4] x) => (float[2, 5, 6, 3] y) {
                y = Einsum <equation = "...ik,...kj,j->...ji"> (x, w, v)
            }""",
            w=floats(2, 5, 4, 6),
            v=floats(6),
        ),
        images((2, 1, 3, 4)),
    ),
    "shapes_from_data": Example(
        build(
            """(float[8] x) => (float[N] y, int64[K] best) {
                positive = Greater (x, zero)
                places = NonZero (positive)
                flat = Squeeze (places, axis)
                y = Gather (x, flat)
                count = Shape (y)
                values, best = TopK (x, count)
            }""",
            zero=0.0,
            axis=[0],
        ),
        images((8,), (8,)),
    ),
}
