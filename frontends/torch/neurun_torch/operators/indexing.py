"""Operators whose positions come from data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from neurun import Value, ops
from neurun.plugin import broadcast_shapes
from neurun.recipes import selection, shapes
from neurun.recipes.basic import convert, reshape, transpose
from neurun.recipes.indexing import element_coordinates, gather_elements
from neurun_torch.operators.movement import broadcast
from neurun_torch.operators.table import Operand, cast, operator

_COMBINATIONS = {"sum": "add", "add": "add", "prod": "mul", "multiply": "mul", "amax": "max", "amin": "min"}


def _with_axis(x: Value) -> Value:
    return x if x.rank else reshape(x, (1,))


@operator("embedding")
def embedding(table: Value, indices: Value) -> Value:
    return ops.Gather()(table, indices)


@operator("index_select")
def index_select(x: Value, axis: int, indices: Value) -> Value:
    return ops.Gather(axis=axis)(x, _with_axis(indices)) if x.rank else x


@operator("gather")
def gather(x: Value, axis: int, indices: Value, *, sparse_grad: bool) -> Value:
    if not indices.type.size:
        return shapes.full(indices.shape, x.like(0))
    return reshape(gather_elements(_with_axis(x), _with_axis(indices), axis=axis, wrap=False), indices.shape)


def _scatter(x: Value, axis: int, indices: Value, source: Operand, combine: Any) -> Value:
    if not indices.type.size:
        return x
    target, indices, source = _with_axis(x), _with_axis(indices), cast(source, x.dtype)
    cuts = dict(enumerate(map(slice, indices.shape)))
    updates = shapes.slice_axes(source, cuts) if source.rank else broadcast(source, indices.shape)
    return reshape(ops.ScatterND(combine=combine)(target, element_coordinates(target, indices, axis), updates), x.shape)


@operator("scatter.src scatter.value scatter.reduce scatter.value_reduce")
def scatter(x: Value, axis: int, indices: Value, source: Operand, *, reduce: str | None = None) -> Value:
    return _scatter(x, axis, indices, source, _COMBINATIONS[reduce] if reduce else "replace")


@operator("scatter_add")
def scatter_add(x: Value, axis: int, indices: Value, source: Value) -> Value:
    return _scatter(x, axis, indices, source, "add")


@operator("scatter_reduce.two", accepts=lambda x, axis, indices, source, reduce: reduce in _COMBINATIONS)
def scatter_reduce(x: Value, axis: int, indices: Value, source: Value, reduce: str, *, include_self: bool) -> Value:
    combine = _COMBINATIONS[reduce]
    if not include_self:
        # Any of an element's own updates is a start that changes neither their maximum nor their minimum.
        x = _scatter(x, axis, indices, {"add": 0, "mul": 1}.get(combine, source), "replace")
    return _scatter(x, axis, indices, source, combine)


class _Indexing:
    """NumPy's advanced indexing. The indexed axes move to the front, where GatherND and ScatterND want them."""

    def __init__(self, x: Value, indices: Sequence[Value | None]) -> None:
        self.given = {axis: index for axis, index in enumerate(indices) if index is not None}
        axes = list(self.given)
        self.order = [*axes, *(axis for axis in range(x.rank) if axis not in axes)]
        self.shape = broadcast_shapes(*(index.shape for index in self.given.values()))
        self.coordinates = shapes.stack([broadcast(convert(i, "int64"), self.shape) for i in self.given.values()], -1)
        # In the result, the indices' axes stay in place if the indexed ones were neighbours.
        count, before = len(self.shape), axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
        rank = count + x.rank - len(axes)
        self.result_order = [*range(count, count + before), *range(count), *range(count + before, rank)]


def _are_positions(x: Any, indices: Sequence[Any], *others: Any) -> bool:
    return not any(index is not None and index.dtype in (torch.bool, torch.uint8) for index in indices)


@operator("index.Tensor _unsafe_index.Tensor", _are_positions)
def index(x: Value, indices: Sequence[Value | None]) -> Value:
    plan = _Indexing(x, indices)
    if len(plan.given) == 1:
        return ops.Gather(axis=plan.order[0], wrap=True)(x, *plan.given.values())
    return transpose(ops.GatherND(wrap=True)(transpose(x, plan.order), plan.coordinates), plan.result_order)


@operator("index_put _unsafe_index_put", _are_positions)
def index_put(x: Value, indices: Sequence[Value | None], updates: Value, accumulate: bool) -> Value:
    plan = _Indexing(x, indices)
    front = transpose(x, plan.order)
    shape = (*plan.shape, *front.shape[len(plan.given) :])
    updates = reshape(cast(updates, x.dtype), updates.shape[max(updates.rank - len(shape), 0) :])
    updates = transpose(broadcast(updates, [shape[axis] for axis in plan.result_order]), _inverse(plan.result_order))
    written = ops.ScatterND(combine="add" if accumulate else "replace", wrap=True)(front, plan.coordinates, updates)
    return transpose(written, _inverse(plan.order))


def _inverse(order: Sequence[int]) -> list[int]:
    return [int(axis) for axis in np.argsort(order)]


operator("nonzero", accepts=lambda x: x.dim())(selection.nonzero)
