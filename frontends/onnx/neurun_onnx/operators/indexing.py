"""Operators whose positions come from data."""

from __future__ import annotations

from typing import Literal

import numpy as np

from neurun import Value, ops
from neurun.errors import Invalid
from neurun.recipes import selection, shapes
from neurun.recipes.basic import binary, convert, reshape
from neurun.recipes.indexing import element_coordinates, gather_elements
from neurun.recipes.shapes import positions_along
from neurun_onnx.operators.table import operator

Reduction = Literal["none", "add", "mul", "min", "max", "mean"]


@operator("Gather")
def gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return ops.Gather(axis=axis, wrap=True)(x, indices)


@operator("GatherElements")
def gather_elements_(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return gather_elements(x, indices, axis=axis)


@operator("GatherND")
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    if not 0 <= batch_dims < indices.rank or x.shape[:batch_dims] != indices.shape[:batch_dims]:
        raise Invalid(f"the first {batch_dims} dimensions of the data and the indices must match")
    column = (*indices.shape[:-1], 1)
    batches = [ops.Broadcast(shape=column)(positions_along(column, axis)) for axis in range(batch_dims)]
    coordinates = shapes.concat([*batches, convert(indices, "int64")], -1)
    return ops.GatherND(wrap=True)(*_addressable(x, coordinates))


def _addressable(x: Value, coordinates: Value) -> tuple[Value, Value]:
    """No coordinates mean the whole tensor, which is the only row of a larger one."""
    if coordinates.shape[-1]:
        return x, coordinates
    return shapes.expand_dims(x, 0), ops.Broadcast(shape=(*coordinates.shape[:-1], 1))(np.int64(0))


@operator("ScatterND")
def scatter_nd(x: Value, indices: Value, updates: Value, *, reduction: Reduction = "none") -> Value:
    if reduction == "mean":
        return _scatter_mean(x, indices, updates)
    scatter = ops.ScatterND(combine="replace" if reduction == "none" else reduction, wrap=True)
    return reshape(scatter(*_addressable(x, indices), updates), x.shape)


def _scatter_mean(x: Value, indices: Value, updates: Value) -> Value:
    """The element itself counts among its updates. Integers are summed in 64 bits, and their mean rounded down."""
    is_float = x.dtype.kind == "f"
    terms = [convert(part, x.dtype if is_float else f"{x.dtype.kind}8") for part in (x, updates)]
    ones = [shapes.full(part.shape, part.like(1)) for part in terms]
    total, count = (scatter_nd(own, indices, added, reduction="add") for own, added in (terms, ones))
    return binary("div" if is_float else "floor_div", total, count)


@operator("ScatterElements", "Scatter")
def scatter_elements(
    x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: Reduction = "none"
) -> Value:
    return scatter_nd(x, element_coordinates(x, indices, axis), updates, reduction=reduction)


@operator("TensorScatter")
def tensor_scatter(
    cache: Value,
    update: Value,
    starts: Value | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Value:
    axis = cache.type.axis(axis)
    rows = update.shape[: axis + 1]
    places = positions_along(rows, axis)
    if starts is not None:
        places = places + reshape(starts, (-1,) + (1,) * axis)
    if mode == "circular":
        places = binary("floor_mod", places, cache.shape[axis])
    parts = [*(positions_along(rows, i) for i in range(axis)), places]
    return ops.ScatterND()(cache, shapes.stack([ops.Broadcast(shape=rows)(part) for part in parts], -1), update)


@operator("NonZero")
def non_zero(x: Value) -> Value:
    return ops.Transpose(permutation=(1, 0))(selection.nonzero(x))


@operator("Compress")
def compress(x: Value, condition: Value, *, axis: int | None = None) -> Value:
    if axis is None:
        x, axis = reshape(x, (x.type.size,)), 0
    chosen, count = selection.true_positions(shapes.slice_axes(condition, {0: slice(x.shape[x.type.axis(axis)])}))
    return shapes.trim(ops.Gather(axis=axis)(x, chosen), count, axis)


@operator("ReverseSequence")
def reverse_sequence(x: Value, lengths: Value, *, batch_axis: Literal[0, 1] = 1, time_axis: Literal[0, 1] = 0) -> Value:
    return selection.reverse_sequence(x, lengths, batch_axis, time_axis)
