"""Each pass applies where it should, stays away where it must, and keeps the results."""

import math
import sys

import numpy as np
import pytest

import neurun
from neurun import Graph, Padding, constant, ops, placeholder, quantized
from neurun.recipes.basic import binary, convert, reinterpret, reshape, stored, transpose, unary
from neurun.recipes.shapes import concat, one_hot, slice_axes, to_channels_first, to_channels_last, unstack

NUMBERS = np.random.default_rng(0)


def floats(*shape):
    return NUMBERS.standard_normal(shape).astype(np.float32)


def rewritten(function, shape=(2, 3, 4), element="float32"):
    """What remains, reshapes aside, after checking its results against the graph as written."""
    x = placeholder("x", shape, element)
    graph = Graph([x], function(x))
    fed = floats(*shape) if x.dtype.kind == "f" else NUMBERS.integers(-9, 100, shape).astype(x.dtype)
    plain, session = (neurun.Session(graph, ["cpu"], optimize=optimize) for optimize in (False, True))
    for got, wanted in zip(session.run(fed).values(), plain.run(fed).values(), strict=True):
        tolerance = 2e-5 * (wanted.dtype.kind == "f")
        np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance, strict=True)
    kinds = [getattr(placed.node.op, "function", placed.node.op.kind) for placed in session.placement]
    return [kind for kind in kinds if kind != "Reshape"]


def reduce(function, x, axes=(-1,), keep_dims=True):
    return ops.Reduce(function=function, axes=axes, keep_dims=keep_dims)(x)


def clamp(x, low, high):
    return ops.Clamp(bounds=(low, high))(x)


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("gelu", lambda x: x * (unary("erf", x / math.sqrt(2)) + 1) * 0.5),
        ("gelu", lambda x: (0.5 * x) * (1 + unary("erf", x * math.sqrt(0.5)))),
        ("gelu_tanh", lambda x: x * (0.5 * (1 + unary("tanh", 0.7978846 * (x + 0.044715 * binary("pow", x, 3)))))),
        ("silu", lambda x: unary("sigmoid", x) * x),
        ("hard_swish", lambda x: x * clamp(x + 3, 0, 6) / 6),
        ("hard_swish", lambda x: x * clamp(x * (1 / 6) + 0.5, 0, 1)),
        ("hard_swish", lambda x: x * (ops.Binary(function="add", clamp=ops.RELU6)(x, 3.0) * (1 / 6))),
    ],
)
def test_a_spelled_out_activation(name, function):
    assert rewritten(function) == [name]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * (unary("erf", x / 1.4) + 1) * 0.5,
        lambda x: x * unary("sigmoid", x * 1.702),
        lambda x: x * clamp(x * 0.2 + 0.5, 0, 1),
        lambda x: x * clamp(x + 3, 0, math.inf) / 6,
        lambda x: ops.Binary(function="mul", clamp=(0, 0.1))(x, unary("sigmoid", x)),
    ],
)
def test_what_only_resembles_an_activation(function):
    assert len(rewritten(function)) > 1


def pytorch_norm(x, axes=(-1,)):
    centered = x - reduce("mean", x, axes)
    return centered / unary("sqrt", reduce("mean", binary("pow", centered, 2), axes) + 1e-3) * floats(4) + floats(4)


def keras_norm(x):
    mean = reduce("mean", x)
    gain = unary("rsqrt", reduce("mean", binary("squared_difference", x, mean)) + 1e-3) * floats(4)
    return x * gain + (floats(4) - mean * gain)


def norm_through_batch_norm(x, column=(1, 4, 1)):
    rows = reshape(x, (1, 4, 4))
    mean = reduce("mean", rows, (0, 2), keep_dims=False)
    squares = binary("squared_difference", rows, reshape(mean, column))
    gain = unary("rsqrt", reduce("mean", squares, (0, 2), keep_dims=False) + 1e-3)
    return rows * reshape(gain, column) + reshape(0 - gain * mean, column)


@pytest.mark.parametrize("function", [pytorch_norm, keras_norm, norm_through_batch_norm])
def test_a_spelled_out_layer_norm(function):
    assert rewritten(function, (2, 2, 4)) == ["LayerNorm"]


def test_a_layer_norm_behind_a_transpose():
    assert rewritten(lambda x: pytorch_norm(transpose(x, (0, 2, 1))), (2, 4, 3)) == ["Transpose", "LayerNorm"]


@pytest.mark.parametrize("function", [lambda x: pytorch_norm(x, (1,)), lambda x: norm_through_batch_norm(x, (1, 1, 4))])
def test_what_only_resembles_a_layer_norm(function):
    assert "LayerNorm" not in rewritten(function, (1, 4, 4))


def test_a_spelled_out_softmax():
    def softmax(x):
        weights = unary("exp", x - ops.Broadcast(shape=x.shape)(reduce("max", x)))
        return weights / reshape(reduce("sum", weights, keep_dims=False), (2, 3, 1))

    assert rewritten(softmax) == ["Softmax"]


def test_a_confident_log_probability_keeps_its_digits():
    x = placeholder("x", (3,))
    shifted = x - reduce("max", x)
    graph = Graph([x], {"y": shifted - unary("log", reduce("sum", unary("exp", shifted)))})
    got = neurun.Session(graph, ["cpu"]).run(np.float32([0, -20, -20]))["y"]
    assert got[0] == pytest.approx(-2 * math.exp(-20), rel=1e-5, abs=0)


def test_transposes_cancel_across_a_residual_block():
    def conv(x):
        return to_channels_first(ops.Conv2D(padding=Padding.same())(to_channels_last(x), floats(3, 3, 3, 3)))

    def network(x):
        for _ in range(2):
            x = clamp(conv(x) * floats(3, 1, 1) + floats(3, 1, 1), 0, 6) + x
        return concat([x, -x], 1)

    assert rewritten(network, (1, 3, 4, 5)) == ["Transpose", *["Conv2D", "add"] * 2, "neg", "Concat", "Transpose"]


def test_constants_fuse_into_a_product_across_a_reshape():
    def layer(x):
        return binary("min", binary("max", reshape(x @ floats(4, 5), (6, 1, 5)) / floats(5) - floats(5), 0), 6)

    assert rewritten(layer) == ["FullyConnected"]


def test_a_product_that_is_also_an_output_stays_as_it_is():
    assert rewritten(lambda x: [y := x @ floats(4, 5), y + floats(5)]) == ["FullyConnected", "add"]


def test_division_stays_exact():
    assert rewritten(lambda x: convert(convert(x, "float32") * 49 / 49, "int32"), element="int32")[2] == "div"


def test_repeats_are_computed_once():
    assert rewritten(lambda x: unary("exp", x + 1) * unary("exp", x + 1)) == ["add", "exp", "square"]


def test_attention_is_not_interrupted_by_reshapes():
    def attention(x):
        scores = reshape(x @ transpose(x, (0, 2, 1)), (2, 3, 4, 4)) + floats(2, 1, 1, 4)
        return reshape(ops.Softmax()(scores), (6, 4, 4)) @ x

    x = placeholder("x", (6, 4, 5))
    nodes = [placed.node for placed in neurun.Session(Graph([x], attention(x)), ["cpu"]).placement]
    chain = [node.op.kind for node in nodes if node.inputs[0].shape[-2:] == (4, 4)]
    assert chain == ["Binary", "Softmax", "MatMul"]
    assert rewritten(attention, x.shape).count("MatMul") == 2


def test_the_steps_of_a_sequence_share_one_product():
    weights = constant(floats(5, 4))
    kinds = rewritten(lambda x: [ops.FullyConnected()(step, weights) for step in unstack(x, 0)], (6, 2, 4))
    assert kinds == ["FullyConnected", *["Slice"] * 6]


def test_a_list_that_is_written_row_by_row_becomes_one_concat():
    def collect(x):
        rows = constant(floats(3, 4))
        for i in (2, 0, 1):
            rows = ops.UpdateSlice()(rows, x * (i + 3), np.int32([i, 0]))
        return rows

    assert rewritten(collect, (1, 4)) == ["mul", "mul", "mul", "Concat"]


def test_slices_that_are_joined_again():
    assert rewritten(lambda x: -concat([slice_axes(x, {2: cut}) for cut in (slice(1), slice(1, 4))], 2)) == ["neg"]


def test_a_constant_index_out_of_range_is_still_an_error():
    with pytest.raises(neurun.errors.IndexOutOfRange):
        rewritten(lambda x: ops.Gather()(x, np.int32([-1])))


def test_a_one_hot_product_reads_a_table():
    def embed(x):
        return unary("tanh", one_hot(x, 50, constant(1.0), constant(0.0)) @ floats(50, 4) + floats(4))

    assert rewritten(embed, (9, 9), "int32")[-1] == "Gather"


@pytest.mark.parametrize("size", [1, 2, 3])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("dilation", [1, 2])
def test_a_kernel_larger_than_its_image(size, stride, dilation):
    conv = ops.Conv2D(padding=Padding.same(), stride=(stride, 1), dilation=(1, dilation))
    assert rewritten(lambda x: conv(x, floats(2, 5, 4, 3)), (1, size, size, 3)) == ["Conv2D"]


def test_integer_results_do_not_change():
    element, other = quantized("int8", 0.1, -5), quantized("int8", 0.07, 11)
    weights = constant(NUMBERS.integers(-3, 4, (4, 6)), quantized("int8", 0.2))

    def network(x):
        x = clamp(ops.MatMul(output=other)(reinterpret(stored(x), element), weights), -1.03, 4.2)
        return ops.AvgPool2D(kernel=(3, 5), output=element, clamp=(0.26, 2))(clamp(x, 0, 9))

    assert rewritten(network, (2, 3, 5, 4), element) == ["FullyConnected", "mean", "Clamp"]


def test_compiling_takes_work_in_proportion_to_the_nodes():
    def calls(layers):
        y = x = placeholder("x", (1, 2, 3, 4))
        for _ in range(layers):
            y = to_channels_first(ops.Conv2D()(to_channels_last(y), floats(2, 1, 1, 2))) * floats(2, 1, 1) + y
        events = []
        sys.setprofile(lambda *event: events.append(None))
        try:
            neurun.Session(Graph([x], y), ["cpu"])
        finally:
            sys.setprofile(None)
        return len(events)

    calls(1)
    assert calls(1000) < 11 * calls(100)
