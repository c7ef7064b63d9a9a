"""Gathers and scatters whose indices stand for one axis, element by element."""

from __future__ import annotations

from neurun import ops
from neurun.errors import Invalid
from neurun.ir.value import Value
from neurun.recipes import shapes
from neurun.recipes.basic import convert


def element_coordinates(x: Value, indices: Value, axis: int) -> Value:
    """Each element's own coordinates, with its index in place of the one along `axis`."""
    if indices.rank != x.rank:
        raise Invalid(f"the indices must have the rank of {x.type}")
    spread, axis = ops.Broadcast(shape=indices.shape), x.type.axis(axis)
    parts = [
        convert(indices, "int64") if i == axis else spread(shapes.positions_along(indices.shape, i))
        for i in range(x.rank)
    ]
    return shapes.stack(parts, -1)


def gather_elements(x: Value, indices: Value, *, axis: int = 0, wrap: bool = True) -> Value:
    if x.type.axis(axis) == x.rank - 1 == indices.rank - 1 and x.shape[:-1] == indices.shape[:-1]:
        return ops.Gather(axis=-1, batch_dims=x.rank - 1, wrap=wrap)(x, indices)
    return ops.GatherND(wrap=wrap)(x, element_coordinates(x, indices, axis))
