"""Reductions, scans and rankings along axes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np

from neurun import Value, ops
from neurun.plugin import Results
from neurun.recipes import shapes
from neurun.recipes.basic import binary, convert, transpose, unary
from neurun_onnx.operators.table import Ints, extent, ints, number, operator

Statistic = Literal["sum", "mean", "max", "min", "prod"]
Fold = Callable[[Statistic, Value], Value]


def _real(x: Value) -> Value:
    return x if x.dtype.kind == "f" else convert(x, "float64")


def _log_sum_exp(fold: Fold, x: Value) -> Value:
    x = _real(x)
    largest = fold("max", x)
    shift = ops.Select()(binary("less", unary("abs", largest), np.inf), largest, x.like(0))
    return unary("log", fold("sum", unary("exp", x - shift))) + shift


_REDUCTIONS: dict[str, Callable[[Fold, Value], Value]] = {
    "ReduceSum": lambda fold, x: fold("sum", x),
    "ReduceMean": lambda fold, x: fold("mean", x),
    "ReduceMax": lambda fold, x: fold("max", x),
    "ReduceMin": lambda fold, x: fold("min", x),
    "ReduceProd": lambda fold, x: fold("prod", x),
    "ReduceL1": lambda fold, x: fold("sum", unary("abs", x)),
    "ReduceL2": lambda fold, x: unary("sqrt", _real(fold("sum", x * x))),
    "ReduceSumSquare": lambda fold, x: fold("sum", x * x),
    "ReduceLogSum": lambda fold, x: unary("log", _real(fold("sum", x))),
    "ReduceLogSumExp": _log_sum_exp,
}


def _reduce(
    compute: Callable[[Fold, Value], Value],
    x: Value,
    axes: Ints | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value:
    chosen = tuple(ints(axes) or range(0 if noop_with_empty_axes else x.rank))

    def fold(statistic: Statistic, terms: Value) -> Value:
        logical: Literal["any", "all"] = "any" if statistic == "max" else "all"
        return ops.Reduce(function=logical if terms.dtype == bool else statistic, axes=chosen, keep_dims=True)(terms)

    result = compute(fold, x)
    return result if keepdims else shapes.squeeze(result, chosen)


def _arg_reduce(
    function: Literal["max", "min"], x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Value:
    find, axis = ops.ArgReduce(function=function, axis=axis), x.type.axis(axis)
    result = x.shape[axis] - 1 - find(shapes.reverse(x, [axis])) if select_last_index else find(x)
    return shapes.expand_dims(result, axis) if keepdims else result


for _op_type, _compute in _REDUCTIONS.items():
    operator(_op_type)(partial(_reduce, _compute))
operator("ArgMax")(partial(_arg_reduce, "max"))
operator("ArgMin")(partial(_arg_reduce, "min"))


@operator("TopK")
def top_k(x: Value, k: Value | int, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> Results:
    """The results are sorted even where they need not be."""
    order = list(range(x.rank))
    order[x.type.axis(axis)], order[-1] = order[-1], order[axis]

    def ranked(value: Value) -> Value:
        return value if largest else unary("neg" if value.dtype.kind == "f" else "not", value)

    values, indices = ops.TopK(k=extent(k)).apply(ranked(transpose(x, order)))
    return transpose(ranked(values), order), transpose(indices, order)


@operator("CumSum")
def cumulative_sum(x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    return ops.CumSum(axis=number(axis), exclusive=bool(exclusive), reverse=bool(reverse))(x)


@operator("CumProd")
def cumulative_product(x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    """Each round doubles the number of factors that an element holds."""
    along = x.type.axis(number(axis))
    length = x.shape[along]

    def shifted(value: Value, distance: int) -> Value:
        sides, cut = ((0, distance), slice(distance, None)) if reverse else ((distance, 0), slice(length))
        padded = ops.Pad(amounts=tuple(sides if i == along else (0, 0) for i in range(x.rank)), value=1)(value)
        return shapes.slice_axes(padded, {along: cut})

    result = shifted(x, 1) if exclusive else x
    for level in range(max(length - 1, 0).bit_length()):
        result = result * shifted(result, 1 << level)
    return result
