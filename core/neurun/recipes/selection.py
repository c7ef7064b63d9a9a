"""Choosing elements by their values. Results whose size depends on data are trimmed, which splits the plan."""

from __future__ import annotations

import math

import numpy as np

from neurun import ops
from neurun.errors import Invalid
from neurun.ir.sizes import estimate, maximum, same
from neurun.ir.value import Value, constant
from neurun.ops.size_tensor import number_tensor, size_tensor
from neurun.recipes.basic import binary, convert, reshape, stored, transpose
from neurun.recipes.shapes import arange, concat, expand_dims, full, slice_axes, trim

# Beyond this, a table of the rows' places costs more than it saves.
_MOST_SCATTERED_ROWS = 1 << 16


def true_positions(mask: Value) -> tuple[Value, Value]:
    """The int32 positions of the true elements in the flattened `mask`, filled up with 0, and their count."""
    size = mask.type.size
    mask = reshape(mask, (size,))
    ones = convert(mask, "int32")
    # False elements all go to one spare place at the end.
    places = ops.Select()(mask, ops.CumSum(exclusive=True)(ones), number_tensor(size, "int32"))
    positions = ops.ScatterND()(full((size + 1,), constant(0, "int32")), expand_dims(places, 1), arange(size))
    return slice_axes(positions, {0: slice(size)}), ops.Reduce(function="sum", axes=(0,))(ones)


def nonzero(x: Value) -> Value:
    """The int64 coordinates [count, rank] of the elements that are not zero."""
    positions, count = true_positions(convert(stored(x), "bool"))
    extents = [maximum(extent, 1) for extent in x.shape]
    strides = size_tensor([math.prod(extents[axis + 1 :]) for axis in range(x.rank)], dtype="int32")
    coordinates = binary("trunc_mod", expand_dims(positions, 1) / strides, size_tensor(extents, dtype="int32"))
    return trim(convert(coordinates, "int64"), count)


def unique(x: Value) -> tuple[Value, Value]:
    """A vector's distinct values in the order of first appearance, and each element's int32 position among them."""
    (size,) = x.type.require_axes("N")
    if not size:
        return x, arange(0)
    # The sort keeps ties in order, so each run of equal values starts with the first appearance.
    ordered, origins = ops.TopK(k=size).apply(stored(x))
    changes = binary("not_equal", slice_axes(ordered, {0: slice(1, None)}), slice_axes(ordered, {0: slice(-1)}))
    starts = concat([constant([True]), changes], 0)
    runs = ops.CumSum()(convert(starts, "int32")) - 1
    leaders = ops.Gather()(origins, ops.Gather()(true_positions(starts)[0], runs))
    first = ops.ScatterND()(origins, expand_dims(origins, 1), leaders)
    is_first = binary("equal", first, arange(size))
    positions, count = true_positions(is_first)
    ranks = ops.CumSum(exclusive=True)(convert(is_first, "int32"))
    return trim(ops.Gather()(x, positions), count), ops.Gather()(ranks, first)


def reverse_sequence(x: Value, lengths: Value, batch_axis: int, time_axis: int) -> Value:
    """Reverse the first `lengths[b]` steps of each member b of the batch."""
    batch_axis, time_axis = x.type.axis(batch_axis), x.type.axis(time_axis)
    if batch_axis == time_axis or lengths.shape != (x.shape[batch_axis],):
        raise Invalid(f"the lengths {lengths.type} do not fit axes {batch_axis} and {time_axis} of {x.type}")
    order = [batch_axis, time_axis, *(axis for axis in range(x.rank) if axis not in (batch_axis, time_axis))]
    times, lengths = arange(x.shape[time_axis], lengths.dtype), expand_dims(lengths, 1)
    sources = ops.Select()(binary("less", times, lengths), lengths - 1 - times, times)
    return transpose(ops.Gather(axis=1, batch_dims=1)(transpose(x, order), sources), np.argsort(order).tolist())


def _indexed_axes(x: Value, update: Value) -> int:
    """After the last axis that the update does not fill, it is written in whole rows."""
    return max((axis + 1 for axis in range(x.rank) if not same(update.shape[axis], x.shape[axis])), default=0)


def scatter_slice(x: Value, update: Value, start: Value) -> Value:
    """UpdateSlice as a scatter."""
    indexed = _indexed_axes(x, update)
    if not indexed:
        return update
    rows = update.shape[:indexed]
    furthest = size_tensor([whole - part for whole, part in zip(x.shape, rows, strict=False)], dtype=start.dtype)
    corner = binary("min", binary("max", slice_axes(start, {0: slice(indexed)}), 0), furthest)
    along = [reshape(arange(n, start.dtype), (n, *[1] * (indexed - axis))) for axis, n in enumerate(rows)]
    return ops.ScatterND()(x, corner + concat([ops.Broadcast(shape=(*rows, 1))(own) for own in along], -1), update)


def update_slice(x: Value, update: Value, start: Value) -> Value:
    """UpdateSlice. With a computed start, as for a decoder's cache, it is a scatter, which more backends run."""
    updated, rows = ops.UpdateSlice()(x, update, start), math.prod(update.shape[: _indexed_axes(x, update)])
    is_scattered = start.data is None and 0 < estimate(rows) <= _MOST_SCATTERED_ROWS
    return scatter_slice(x, update, start) if is_scattered else updated


def scatter_inside(scatter: ops.ScatterND, x: Value, indices: Value, updates: Value, inside: Value) -> Value:
    """Like `scatter`, but the updates for which `inside` is false are dropped, whatever their indices."""
    rows = x.shape[x.type.axis(0)]
    spare = constant([rows] + [0] * (indices.shape[-1] - 1), indices.dtype)
    roomy = ops.Pad(amounts=((0, 1), *[(0, 0)] * (x.rank - 1)))(x)
    return slice_axes(scatter(roomy, ops.Select()(expand_dims(inside, -1), indices, spare), updates), {0: slice(rows)})
