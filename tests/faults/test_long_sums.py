"""Quantized sums never wrap. Each expected value is worked out by hand from equal elements."""

import numpy as np
import pytest

from neurun import ElementType, Graph, Padding, constant, ops, placeholder, quantized

BYTE = quantized("uint8", 1)
INT32_MAX = 2**31 - 1


def full(shape, number=255, dtype="uint8"):
    return np.full(shape, number, dtype)


# The operation, and the shapes of its input and weights, for sums of 40,000 products.
LONG = {
    "fully_connected": (ops.FullyConnected, (3, 40000), (5, 40000)),
    "matmul": (ops.MatMul, (2, 3, 40000), (2, 40000, 2)),
    "conv": (ops.Conv2D, (1, 2, 3, 10000), (3, 2, 2, 10000)),
    "depthwise": (ops.DepthwiseConv2D, (1, 200, 201, 2), (1, 200, 200, 2)),
}


@pytest.mark.parametrize("name", LONG)
def test_a_sum_beyond_int32(run, name):
    op, x_shape, w_shape = LONG[name]
    x = placeholder("x", x_shape, BYTE)
    y = op(output=quantized("int8", 255 * 255 * 400))(x, constant(full(w_shape), BYTE))
    assert (run(Graph([x], y), full(x_shape)) == 100).all()


@pytest.mark.parametrize("name", ["fully_connected", "matmul"])
def test_a_negative_sum_of_factors_that_the_run_computes(run, name):
    op, x_shape, w_shape = LONG[name]
    x, w = placeholder("x", x_shape, BYTE), placeholder("w", w_shape, quantized("int8", 1, 127))
    y = op(output=quantized("int8", 255 * 255 * 400))(x, w)
    assert (run(Graph([x, w], y), full(x_shape), full(w_shape, -128, "int8")) == -100).all()


@pytest.mark.parametrize(("output", "wanted"), [("float32", 2_601_000_000), ("int32", 2_601_000_000 - 2**32)])
def test_unscaled_sums(run, output, wanted):
    x = placeholder("x", (1, 40000), BYTE)
    y = ops.FullyConnected(output=ElementType(output))(x, constant(full((2, 40000)), BYTE))
    assert (run(Graph([x], y), full(x.shape)) == np.array(wanted, output)).all()


BIASED = {
    "fully_connected": (ops.FullyConnected(), (7, 16), (3, 16), 16),
    "conv": (ops.Conv2D(), (1, 10, 10, 16), (3, 3, 3, 16), 144),
    "depthwise": (ops.DepthwiseConv2D(), (1, 4, 4, 3), (1, 3, 3, 3), 9),
    "transposed": (ops.TransposeConv(stride=(2, 2), padding=Padding.valid()), (1, 2, 2, 16), (3, 2, 2, 16), 16),
}


@pytest.mark.parametrize("name", BIASED)
def test_a_bias_at_the_limit_of_int32(run, name):
    op, x_shape, w_shape, terms = BIASED[name]
    signs = np.array([1, -1, 0])
    weights = full(w_shape, 100, "int8") * (
        signs if name == "depthwise" else signs.reshape(-1, *[1] * len(w_shape[1:]))
    )
    bias = np.array([INT32_MAX, -INT32_MAX - 1, 3 << 18], "int32")
    x = placeholder("x", x_shape, quantized("uint8", 1, 55))
    y = op.replace(output=quantized("int16", 1 << 18))(x, constant(weights, quantized("int8", 1)), bias)
    assert (run(Graph([x], y), full(x_shape)) == np.rint((signs * terms * 200 * 100 + bias) / 2**18)).all()


def test_a_bias_that_the_run_computes(run):
    x, bias = placeholder("x", (2, 16), BYTE), placeholder("bias", (2,), "int32")
    y = ops.FullyConnected(output=quantized("int8", 1 << 25))(x, constant(full((2, 16)), BYTE), bias)
    assert (run(Graph([x, bias], y), full(x.shape), np.array([INT32_MAX, -(2**30)], "int32")) == [64, -32]).all()


@pytest.mark.parametrize("name", ["fully_connected", "depthwise"])
def test_a_bias_at_the_limit_of_int64(run, name):
    op, x_shape, w_shape, _ = BIASED[name]
    x = placeholder("x", x_shape, quantized("int16", 1, -5))
    weights, bias = constant(full(w_shape, 100), quantized("int8", 1)), np.array([2**63 - 1, -(2**63), 0])
    graph = Graph([x], op.replace(output=quantized("int16", 2.0**53))(x, weights, bias))
    for number in (30000, -30000):
        assert (run(graph, full(x_shape, number, "int16")) == [1024, -1024, 0]).all()


@pytest.mark.parametrize(
    ("op", "dtype", "shape", "wanted"),
    [
        (ops.Reduce(function="mean", axes=(1,)), "int16", (2, 70000), 32767),
        (ops.Reduce(function="mean", axes=(0,)), "uint8", (8_500_000, 1), 255),
        (ops.Reduce(function="sum", axes=(0,), output=quantized("int16", 700000)), "int16", (70000, 3), 3277),
        (ops.AvgPool2D(kernel=(260, 260)), "int16", (1, 260, 261, 1), 32767),
        (ops.L2Pool2D(kernel=(190, 190)), "uint8", (1, 190, 191, 1), 255),
    ],
    ids=["mean", "mean_of_bytes", "sum", "average_pool", "l2_pool"],
)
def test_a_pool_or_reduction_beyond_int32(run, op, dtype, shape, wanted):
    x = placeholder("x", shape, quantized(dtype, 1))
    assert (run(Graph([x], op(x)), full(shape, np.iinfo(dtype).max, dtype)) == wanted).all()


def test_only_what_can_wrap_is_widened():
    def sum_types(weight, bias):
        x = placeholder("x", (1, 40000), BYTE)
        y = ops.FullyConnected()(x, constant(full((1, 40000), weight), BYTE), np.array([bias], "int32"))
        (node,) = Graph([x], y).nodes
        return node.op.sum_types(node)[:2]

    room = INT32_MAX - 40000 * 255 * 210
    assert sum_types(210, room) == ("int32", "int32")
    assert sum_types(210, room + 1) == ("int32", "int64")
    assert sum_types(211, 0) == ("int64", "int64")
