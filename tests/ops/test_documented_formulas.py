"""The table of docs/numerics.md, written out in NumPy, must match `cpu` bit for bit."""

import math

import numpy as np
import pytest

import neurun
from neurun import ops
from neurun.conformance import all_cases
from tests.ops.oracle import meaning

f = np.float32

LONE_NODES = [(case, case.graph.nodes[0]) for case in all_cases() if len(case.graph.nodes) == 1]


def products(op, node, sy, x, w, bias=0):
    sums = meaning(op, node, x, w) + bias
    return f(sums) * f(node.inputs[0].element.scale * np.array(node.inputs[1].quantization.scales) / sy)


def binary(op, node, sy, a, b):
    sa, sb = (value.element.scale for value in node.inputs)
    first, product = f(a) * f(sa / sy), f(a) * f(b) * f(sa * sb / sy)
    combine = {"add": np.add, "sub": np.subtract, "min": np.minimum, "max": np.maximum}
    if op.function in combine:
        return combine[op.function](first, f(b) * f(sb / sy))
    return {
        "mul": product,
        "prelu": np.where(a < 0, product, first),
        "div": first * f(1 / (sb * b)),
        "squared_difference": np.square(f(a) * f(sa) - f(b) * f(sb)) * f(1 / sy),
    }.get(op.function, f(meaning(op, node, a * sa, b * sb) / sy))


def unary(op, node, sy, x):
    return f(meaning(op, node, x * node.inputs[0].element.scale) / sy)


def convert(op, node, sy, x):
    return f(x) * f(node.inputs[0].element.scale / sy)


def extreme_or_sum(op, node, sy, x):
    return convert(op, node, sy, meaning(op, node, x))


def window_sums(op, node, x):
    """With the number of elements in each."""
    counting = ops.DepthwiseConv2D(stride=op.stride, dilation=op.dilation, padding=op.padding)
    ones = np.ones((1, *op.kernel, x.shape[3]))
    return meaning(counting, node, x, ones), np.maximum(meaning(counting, node, np.ones_like(x), ones), 1)


def average(op, node, sy, x):
    sums, counts = window_sums(op, node, x)
    return f(sums) * f(node.inputs[0].element.scale / sy / counts)


def l2(op, node, sy, x):
    sums, counts = window_sums(op, node, x * x)
    roots = np.vectorize(math.isqrt)((f(sums) * f(16384 / counts)).astype(int))
    return f(roots) * f(node.inputs[0].element.scale / sy / 128)


def reduce(op, node, sy, x):
    if op.function != "mean":
        return extreme_or_sum(op, node, sy, x)
    count = math.prod(x.shape[axis] for axis in op.axes)
    return f(x.sum(op.axes, keepdims=op.keep_dims)) * f(node.inputs[0].element.scale / sy / count)


def softmax(op, node, sy, x):
    distances = x - x.max(op.axis, keepdims=True)
    weights = np.rint(2**30 * np.exp(op.beta * node.inputs[0].element.scale * distances)).astype(np.int64)
    return f(weights) * (f(2**62 // weights.sum(op.axis, keepdims=True)) * f(2**-62 / sy))


def resize(op, node, sy, x):
    if op.mode == "nearest":
        return meaning(op, node, x)
    x = f(x)
    for axis in (1, 2):
        first, second, fraction = op.samples(node.inputs[0].type, axis - 1)
        a, b = x.take(first, axis), x.take(second, axis)
        x = (b - a) * fraction.reshape(-1, *[1] * (3 - axis)) + a
    return x


STEPS = {
    ops.Product: products, ops.Binary: binary, ops.Unary: unary, ops.Convert: convert, ops.Clamp: convert,
    ops.MaxPool2D: extreme_or_sum, ops.AvgPool2D: average, ops.L2Pool2D: l2, ops.Reduce: reduce,
    ops.Softmax: softmax, ops.Resize: resize,
}  # fmt: skip


def requantized(steps, element, clamp):
    limits, zero = np.iinfo(element.dtype), element.zero_point
    low, high = np.clip(np.rint(np.divide(clamp, element.scale)), limits.min - zero, limits.max - zero)
    return np.rint(np.where(np.isnan(steps), low, steps).clip(low, high)) + zero


def centered(value, array):
    if not (q := value.quantization):
        return array
    return array.astype(float) - np.reshape(q.zero_points, [-1 if i == q.axis else 1 for i in range(array.ndim)])


@pytest.mark.parametrize("kind", STEPS)
def test_quantized_results_follow_the_documented_formula(kind):
    chosen = [(case, node) for case, node in LONE_NODES if isinstance(node.op, kind) and node.outputs[0].quantization]
    assert chosen
    for case, node in chosen:
        op, element = node.op, node.outputs[0].element
        fed = dict(zip(case.graph.inputs, case.inputs, strict=True))
        with np.errstate(all="ignore"):
            steps = STEPS[kind](op, node, element.scale, *(centered(x, fed.get(x, x.data)) for x in node.inputs))
        clamp = getattr(op, "clamp", None) or getattr(op, "bounds", (-np.inf, np.inf))
        (got,) = neurun.Session(case.graph, ["cpu"], optimize=False).run(case.inputs).values()
        np.testing.assert_array_equal(got, requantized(steps, element, clamp), err_msg=case.name)
