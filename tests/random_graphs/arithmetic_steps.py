"""Elementwise functions, matrix products, attention, norms and reductions."""

import math

import numpy as np
from onnx import TensorProto

from tests.random_graphs.building import require
from tests.random_graphs.drawing import step


@step(3, exact=True)
def clamp(d):
    x = d.tensor()
    return d.op("Relu", x) if d.chance(0.6) else d.op("Clip", x, *d.pick((0.0, 6.0), (-1.0, 1.0), (None, 0.5)))


@step(3)
def activation(d):
    x = d.tensor()
    match d.between(0, 3):
        case 0:
            return d.op("Mul", x, d.op("Sigmoid", x))
        case 1:
            gate = d.op("Add", d.op("Erf", d.op("Div", x, math.sqrt(2))), 1.0)
            return d.op("Mul", d.op("Mul", x, gate), 0.5)
    return d.op(d.pick("Sigmoid", "Tanh", "HardSwish", "LeakyRelu", "Elu", "Softplus", "Gelu", "Abs", "Neg", "Sin"), x)


@step(4, exact=True)
def combine(d):
    x = d.tensor()
    return d.op(d.pick("Add", "Add", "Sub", "Mul", "Max", "Min"), x, d.like(x) if d.chance(0.7) else d.tensor())


@step(2)
def combine_with_constant(d):
    x = d.tensor()
    shape = [d.pick(size or 1, 1) for size in x.shape][d.between(0, x.rank) :]
    kind = d.pick("Add", "Sub", "Mul", "Div", "PRelu")
    return d.op(kind, x, np.asarray(d.random.uniform(0.5, 2, shape) * d.pick(1, -1)))


@step(3, exact=True)
def linear(d):
    x, units = d.tensor(fixed=[-1]), d.channels()
    depth = x.shape[-1]
    if x.rank != 2 or d.chance(0.3):
        return d.op("MatMul", x, d.factors(x, (depth, units), 1, depth)[0])
    return d.op("Gemm", x, *d.factors(x, (units, depth), 0, depth, units), transB=1)


@step(2, exact=True)
def product_of_two_tensors(d):
    x = d.tensor(2, 3, 4)
    flipped = d.op("Transpose", d.like(x), perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
    return d.op("MatMul", *d.pick((x, flipped), (flipped, x)))


@step(4)
def attention(d):
    x = d.tensor(3, fixed=[-1])
    past = d.tensor(3, where=lambda y: y.shape[2] == x.shape[2]) if d.chance(0.3) else None
    width, heads, depth = x.shape[2], d.pick(1, 2, 3), d.pick(2, 4, 8, 16)
    context = d.op("Concat", past, x, axis=1) if past else x

    def split_heads(source, order):
        projected = d.op(
            "Add",
            d.op("MatMul", source, d.normal(width, heads * depth, deviation=width**-0.5)),
            d.normal(heads * depth),
        )
        shape = d.pick([0, 0, heads, depth], None) or d.sizes(d.op("Shape", source, end=2), heads, depth)
        return d.op("Transpose", d.op("Reshape", projected, shape), perm=order)

    scores = d.op("MatMul", split_heads(x, [0, 2, 1, 3]), split_heads(context, [0, 2, 3, 1]))
    scores = d.op("Div", scores, math.sqrt(depth))
    if d.chance(0.4):
        total = d.scalar_size(context, 1)
        queries = d.op("Unsqueeze", d.op("Range", d.op("Sub", total, d.scalar_size(x, 1)), total, 1), [1])
        visible = d.op("LessOrEqual", d.op("Range", 0, total, 1), queries)
        scores = d.op("Where", visible, scores, d.pick(-np.inf, np.finfo("float32").min))
    elif "mask" in d.inputs and not past:
        hidden = d.op("Sub", 1.0, d.op("Cast", d.op("Unsqueeze", d.inputs["mask"], [1, 2]), to=TensorProto.FLOAT))
        scores = d.op("Add", scores, d.op("Mul", hidden, d.pick(-1e4, np.finfo("float32").min)))
    mixed = d.op("MatMul", d.op("Softmax", scores), split_heads(context, [0, 2, 1, 3]))
    merged = d.op(
        "Reshape", d.op("Transpose", mixed, perm=[0, 2, 1, 3]), d.sizes(d.size(x, 0), d.size(x, 1), heads * depth)
    )
    return d.op("MatMul", merged, d.normal(heads * depth, width, deviation=(heads * depth) ** -0.5))


@step(2)
def softmax(d):
    x = d.tensor()
    return d.op(d.pick("Softmax", "Softmax", "LogSoftmax"), x, axis=d.axis(x))


@step(3)
def row_norm(d):
    x = d.tensor(fixed=[-1])
    scale, bias = d.normal(x.shape[-1]), d.normal(x.shape[-1])
    if d.chance(0.4):
        return d.op("LayerNormalization", x, scale, bias, epsilon=0.01)
    # Spelled out; without the centering, it is an RMS norm.
    centered = d.op("Sub", x, d.op("ReduceMean", x, [-1])) if d.chance(0.6) else x
    deviation = d.op("Sqrt", d.op("Add", d.op("ReduceMean", d.op("Pow", centered, 2.0), [-1]), 0.01))
    return d.op("Add", d.op("Mul", d.op("Div", centered, deviation), scale), bias)


def _reduce(d, *kinds):
    x, kind = d.tensor(), d.pick(*kinds)
    axes = sorted({d.axis(x) % x.rank for _ in range(d.between(1, 2))})
    # ONNX leaves the mean of no elements undefined.
    require(kind != "ReduceMean" or all(x.least(axis) for axis in axes))
    return d.op(kind, x, axes, keepdims=d.pick(0, 1, 1))


@step(2, exact=True)
def exact_reduction(d):
    return _reduce(d, "ReduceSum", "ReduceMax", "ReduceMin")


@step(2)
def reduction(d):
    return _reduce(d, "ReduceMean", "ReduceMean", "ReduceL2", "ReduceLogSumExp")


@step(exact=True)
def running_sum(d):
    x = d.tensor()
    return d.op("CumSum", x, d.axis(x), exclusive=d.pick(0, 1), reverse=d.pick(0, 1))


@step()
def greatest_few(d):
    x = d.tensor(where=lambda x: x.least(-1))
    return d.op("TopK", x, [d.between(1, x.least(-1))], outputs=2)[0]


@step()
def size_as_a_number(d):
    x = d.tensor()
    size = d.op("Cast", d.size(x, d.axis(x)), to=TensorProto.FLOAT)
    return d.op("Div", x, d.op("Sqrt", d.op("Add", size, 1.0)))


@step()
def add_positions(d):
    x = d.tensor(2, 3, 4, fixed=[-1])
    if d.chance(0.5):
        table = d.normal(x.most(-2) + d.between(0, 2), x.shape[-1])
        rows = d.op("Gather", table, d.positions(x, -2)) if d.chance(0.5) else d.op("Slice", table, [0], d.size(x, -2))
        return d.op("Add", x, rows)
    places = d.op("Cast", d.op("Unsqueeze", d.positions(x, -2), [1]), to=TensorProto.FLOAT)
    return d.op("Add", x, d.op("Cos", d.op("Mul", places, d.normal(x.shape[-1], deviation=0.1))))
