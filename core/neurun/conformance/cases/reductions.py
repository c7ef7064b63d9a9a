"""Operations along axes: reductions, normalisations, scans and transforms."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from neurun import ops
from neurun.conformance.case import Case, family
from neurun.conformance.cases.layers import COMMON, RARE, REALS, dims
from neurun.conformance.data import Draw, fed, given
from neurun.ir.types import quantized
from neurun.ir.value import Value, constant

_NUMBERS = (*REALS, "int32", "int64", "uint8")


def _reduce(draw: Draw, function: Any, x: Value, axes: tuple[int, ...], keep_dims: bool = False) -> Value:
    output = draw.output(x, 30 if function == "sum" else 3) if function in ("sum", "mean") else None
    return ops.Reduce(function=function, axes=axes, keep_dims=keep_dims, output=output)(x)


def _not_finite(draw: Draw) -> Value:
    rows = draw.random.uniform(-3, 3, (6, 37))
    rows[0, 0], rows[1, 36], rows[2, [9, 20]], rows[3, 5], rows[4, 7:] = np.nan, np.nan, np.nan, np.inf, -np.inf
    return given(rows)


@family
def reduce_function(draw: Draw) -> Iterator[Case]:
    for function, kind in product(("sum", "mean", "max", "min"), _NUMBERS):
        axis = draw.choice((1, 2))
        yield Case(function, _reduce(draw, function, draw.input((2, 9, 21), kind), (axis,)))
    for kind in ("float32", "float16", "int32"):
        yield Case("prod", _reduce(draw, "prod", draw.input((19, 5), kind), (1,)))
    for function, share, axis in (("any", 0.05, 0), ("any", 0.05, 1), ("all", 0.95, 0), ("all", 0.95, 1)):
        x = given(draw.random.random((18, 19)) < share, "bool")
        yield Case(f"{function}_on_axis_{axis}", _reduce(draw, function, x, (axis,)))
    x = draw.input((5, 40), "qint8")
    yield Case("max_requantized", ops.Reduce(function="max", axes=(1,), output=draw.output(x, 5))(x))


@family
def reduce_axes(draw: Draw) -> Iterator[Case]:
    layouts = (
        ((2, 7, 7, 65), (1, 2)), ((1, 30, 31, 3), (1, 2)), ((3, 4, 5, 6), (0, 2)), ((3, 4, 5, 6), (-1, 1)),
        ((3, 4, 5), (0, 1, 2)), ((3, 1031), (1,)), ((70, 3), (1,)), ((4, 1), (1,)), ((3, 5), ()), ((0, 4), (1,)),
    )  # fmt: skip
    for kind, (shape, axes) in product(("float32", "qint8"), layouts):
        y = _reduce(draw, "mean", draw.input(shape, kind), axes, draw.choice((False, True)))
        yield Case(f"{dims(*shape)}_over_{'_'.join(map(str, axes)) or 'none'}", y)


@family
def reduce_edges(draw: Draw) -> Iterator[Case]:
    for function, identity in (("sum", 0), ("prod", 1), ("max", -np.inf), ("min", np.inf)):
        yield Case(f"{function}_of_nothing", _reduce(draw, function, draw.input((2, 0)), (1,)), [[identity] * 2])
    for function, axis in product(("sum", "max", "min"), (0, 1)):
        yield Case(f"{function}_not_finite_{axis}", _reduce(draw, function, _not_finite(draw), (axis,)))
    loud = given(np.full((1, 70000), 32767), quantized("int16", 1))
    yield Case("sum_above_32_bits", ops.Reduce(function="mean", axes=(1,))(loud), [[32767]])
    yield Case("mean_towards_zero", _reduce(draw, "mean", given([[1, 2], [-1, -2]], "int32"), (1,)), [[1, -1]])


@family
def arg_reduce(draw: Draw) -> Iterator[Case]:
    for kind in _NUMBERS:
        op = ops.ArgReduce(function=draw.choice(("max", "min")), axis=draw.choice((1, -1)))
        yield Case("", op(draw.input((2, 19, 67), kind)))
    ties = draw.random.integers(0, 3, (18, 35))
    for function, axis in product(("max", "min"), (0, 1)):
        op = ops.ArgReduce.model_validate({"function": function, "axis": axis})
        yield Case(f"{function}_ties_{axis}", op(given(ties)))
        yield Case(f"{function}_not_finite_{axis}", op(_not_finite(draw)))


@family
def top_k(draw: Draw) -> Iterator[Case]:
    for kind in _NUMBERS:
        yield Case("", ops.TopK(k=5).apply(draw.input((2, 3, 67), kind)))
    for k in (0, 1, 35):
        yield Case(f"ties_{k}", ops.TopK(k=k).apply(given(draw.random.integers(0, 4, (3, 35)))))
    yield Case("not_finite", ops.TopK(k=9).apply(_not_finite(draw)))


@family
def cumsum(draw: Draw) -> Iterator[Case]:
    for kind in ("float16", "float64", "int32", "int64"):
        yield Case("", ops.CumSum()(draw.input((3, 21), kind)))
    for axis, exclusive, reverse in product((1, 2), (False, True), (False, True)):
        op = ops.CumSum(axis=axis, exclusive=exclusive, reverse=reverse)
        yield Case(f"axis_{axis}{'_exclusive' * exclusive}{'_reverse' * reverse}", op(draw.input((2, 5, 18))))


@family
def softmax(draw: Draw) -> Iterator[Case]:
    outputs = {"quint8": quantized("uint8", 1 / 256), "qint8": quantized("int8", 1 / 256, -128)}
    outputs["qint16"] = quantized("int16", 1 / 32768)
    layouts = (((3, 17), -1), ((2, 1), -1), ((70, 2), -1), ((1, 64), -1), ((1, 1001), -1), ((2, 5, 19), 1), ((0, 4), 1))
    for kind, (shape, axis) in (*product(COMMON, layouts), *product(RARE, layouts[:1])):
        op = ops.Softmax(axis=axis, beta=draw.choice((1.0, 0.5, 3.0)), output=outputs.get(kind))
        yield Case(f"{dims(*shape)}_on_axis_{axis % len(shape)}", op(draw.input(shape, kind)))
    yield Case(
        "large_logits", ops.Softmax()(given([[1000, 1000, 0], [-1000, -2000, -1000]])), [[[0.5, 0.5, 0], [0.5, 0, 0.5]]]
    )
    yield Case("negative_beta", ops.Softmax(beta=-2)(given([[0, 100, 0]])), [[[0.5, 0, 0.5]]])
    yield Case("not_finite", ops.Softmax()(_not_finite(draw)))
    yield Case("to_qint16", ops.Softmax(output=quantized("int16", 1 / 65536, -32768))(draw.input((3, 17), "qint8")))


@family
def layer_norm(draw: Draw) -> Iterator[Case]:
    shapes = ((2, 3, 17), (4, 1), (9, 3), (1, 64), (2, 385), (0, 4))
    for kind, shape in (*product(["float32"], shapes), *product(("float16", "float64"), shapes[:1])):
        scale, bias = (draw.constant(shape[-1:], kind) for _ in range(2))
        yield Case(dims(*shape), ops.LayerNorm()(draw.input(shape, kind), scale, bias))
    scale, bias = draw.constant((20,)), draw.constant((20,))
    yield Case("fed_scale", ops.LayerNorm(epsilon=0.5)(draw.input((3, 20)), fed(scale), fed(bias)))
    # The mean of the squares less the square of the mean loses this variance.
    x, ones, zeros = given([[4095, 4097] * 8]), constant(np.ones(16), "float32"), constant(np.zeros(16), "float32")
    yield Case("large_mean", ops.LayerNorm(epsilon=0)(x, ones, zeros), [[[-1, 1] * 8]])


@family
def real_fft(draw: Draw) -> Iterator[Case]:
    for kind, length in (*product(["float32"], (1, 2, 15, 64, 400)), ("float64", 16), ("float16", 16)):
        yield Case(f"length_{length}", ops.RealFFT()(draw.input((2, 3, length), kind)))
    yield Case("impulse", ops.RealFFT()(given([0, 1, 0, 0])), [[[1, 0], [0, -1], [-1, 0]]])
