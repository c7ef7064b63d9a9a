"""Reductions, running sums and sorting."""

from __future__ import annotations

import math
from typing import Any, Literal

from neurun import ElementType, Value, ops
from neurun.plugin import DType, Results, sizes
from neurun.recipes import shapes
from neurun.recipes.basic import binary, convert, reshape, unary
from neurun_torch.operators.movement import swap_axes
from neurun_torch.operators.table import Sizes, cast, has_axes, operator

Axes = Sizes | int | None


def axes_of(x: Value, axes: Axes) -> tuple[int, ...]:
    """None or an empty list means all."""
    listed = [axes] if isinstance(axes, int) else axes or range(x.rank)
    return tuple(listed) if x.rank else ()


def _register(function: Literal["sum", "mean", "max", "min", "prod", "any", "all"], names: str) -> None:
    def lower(
        x: Value, axes: Axes = None, keep: bool = False, *, result: DType, output: ElementType | None = None
    ) -> Value:
        is_logical = function in ("any", "all") or result == "bool"
        if function in ("any", "all") and axes == []:
            return cast(x, "bool")
        if function == "mean" and not x.type.size:
            return var_mean(cast(x, result), axes, correction=0, keepdim=keep)[1]
        chosen: Any = {"max": "any", "sum": "any", "min": "all", "prod": "all"}.get(function, function)
        reduce = ops.Reduce(function=chosen if is_logical else function, axes=axes_of(x, axes), keep_dims=keep)
        return reduce.replace(output=output)(cast(x, "bool" if is_logical else result))

    operator(names)(lower)


_register("sum", "sum sum.dim_IntList")
_register("mean", "mean mean.dim")
_register("prod", "prod prod.dim_int")
_register("max", "amax max")
_register("min", "amin min")
_register("any", "any any.dim any.dims")
_register("all", "all all.dim all.dims")


def _ordered(x: Value) -> Value:
    return convert(x, "uint8") if x.dtype == bool else x


def _register_extreme(function: Literal["max", "min"]) -> None:
    def position(x: Value, axis: int | None, keep: bool) -> Value:
        if axis is None or not x.rank:
            return reshape(position(reshape(x, (x.type.size,)), 0, False), (1,) * x.rank if keep else ())
        found = ops.ArgReduce(function=function, axis=axis)(_ordered(x))
        return shapes.expand_dims(found, axis) if keep else found

    def both(x: Value, axis: int, keep: bool) -> Results:
        return ops.Reduce(function=function, axes=axes_of(x, axis), keep_dims=keep)(_ordered(x)), position(
            x, axis, keep
        )

    operator(f"arg{function}")(position)
    operator(f"{function}.dim")(both)


_register_extreme("max")
_register_extreme("min")


@operator("var_mean.correction")
def var_mean(x: Value, axes: Axes, *, correction: float | None, keepdim: bool) -> tuple[Value, Value]:
    average = ops.Reduce(function="mean", axes=axes_of(x, axes), keep_dims=keepdim)
    if not x.type.size:
        return (shapes.full(average(x).shape, x.like(math.nan)),) * 2
    variance = average(unary("square", x - average.replace(keep_dims=True)(x)))
    if correction != 0:
        count = cast(math.prod(x.shape[axis] for axis in average.axes), "float64")
        freedom = binary("max", count - (1 if correction is None else correction), 0)
        variance = variance * convert(count / freedom, x.dtype)
    return variance, average(x)


@operator("var.correction")
def var(x: Value, axes: Axes, *, correction: float | None, keepdim: bool) -> Value:
    return var_mean(x, axes, correction=correction, keepdim=keepdim)[0]


@operator("cumsum")
def cumsum(x: Value, axis: int, *, result: DType) -> Value:
    return ops.CumSum(axis=axis)(cast(x, result)) if x.rank else x


@operator("topk", has_axes)
def topk(x: Value, count: int, axis: int, largest: bool) -> Results:
    rows = swap_axes(_ordered(x), axis, -1)
    if largest:
        values, places = ops.TopK(k=count).apply(rows)
    else:
        places = _ascending(rows, count)
        values = ops.Gather(axis=-1, batch_dims=x.rank - 1)(rows, places)
    return swap_axes(values, axis, -1), swap_axes(places, axis, -1)


def _ascending(rows: Value, count: int) -> Value:
    """NaN comes last, and ties keep their order: the reverse of sorting the reversed rows downwards."""
    length = rows.shape[-1]
    places = shapes.reverse(ops.TopK(k=length).apply(shapes.reverse(rows, [-1]))[1], [-1])
    return (length - 1) - (places if sizes.same(count, length) else shapes.slice_axes(places, {-1: slice(count)}))


@operator("sort", has_axes)
def sort(x: Value, axis: int, descending: bool) -> Results:
    return topk(x, x.shape[axis], axis, descending)


@operator("sort.stable", has_axes)
def stable_sort(x: Value, *, stable: bool | None, dim: int, descending: bool) -> Results:
    return sort(x, dim, descending)
