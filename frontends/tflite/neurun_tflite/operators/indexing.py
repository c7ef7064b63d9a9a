"""Operators whose positions come from data."""

from __future__ import annotations

from typing import Any

import numpy as np

from neurun import Value, constant, ops
from neurun.errors import Invalid
from neurun.plugin import integer_range
from neurun.recipes import lookup, selection, shapes
from neurun.recipes.basic import binary, convert, reshape, stored
from neurun_tflite.operators.lowering import operator
from neurun_tflite.operators.operands import hybrid_weights, index, integer, integers
from neurun_tflite.records import Use

_SEGMENT_REDUCTIONS: dict[str, Any] = {
    "UNSORTED_SEGMENT_SUM": "add", "UNSORTED_SEGMENT_PROD": "mul",
    "UNSORTED_SEGMENT_MAX": "max", "UNSORTED_SEGMENT_MIN": "min",
}  # fmt: skip


@operator("GATHER")
def gather(use: Use, x: Value, indices: Value) -> Value:
    batch_dims = use.options["BatchDims"]
    batch_dims += indices.rank if batch_dims < 0 else 0
    return ops.Gather(axis=use.options["Axis"], batch_dims=batch_dims)(x, index(indices))


@operator("GATHER_ND")
def gather_nd(use: Use, x: Value, indices: Value) -> Value:
    return ops.GatherND()(x, index(indices))


@operator("EMBEDDING_LOOKUP")
def embedding_lookup(use: Use, indices: Value, table: Value) -> Value:
    """A quantized table stays quantized: only the rows that are looked up become float."""
    is_hybrid = use.output.dtype.kind == "f"
    indices, table = index(indices), hybrid_weights(table) if is_hybrid else table
    if (quantization := table.quantization) is None or not is_hybrid:
        return ops.Gather()(table, indices)
    if quantization.axis != 0:
        rows = ops.Gather()(table if quantization.axis is None else convert(table, "float32"), indices)
        return convert(rows, "float32")
    column = (-1, *[1] * (table.rank - 1))
    scales, zero_points = (
        ops.Gather()(reshape(constant(numbers, "float32"), column), indices)
        for numbers in (quantization.scales, quantization.zero_points)
    )
    return (convert(ops.Gather()(stored(table), indices), "float32") - zero_points) * scales


@operator("ONE_HOT")
def one_hot(use: Use, indices: Value, depth: Value, on: Value, off: Value) -> Value:
    on, off = (reshape(convert(x, use.output) if x.quantization else x, ()) for x in (on, off))
    return shapes.one_hot(index(indices), integer(depth), on, off, use.options["Axis"])


@operator("SCATTER_ND")
def scatter_nd(use: Use, indices: Value, updates: Value, shape: Value) -> Value:
    """Updates that meet add up."""
    plain = convert(updates, "uint8") if updates.dtype == bool else stored(updates)
    zeros = shapes.full(integers(shape), constant(0, plain.dtype))
    scatter = ops.ScatterND(combine="max" if updates.dtype == bool else "add")
    return convert(scatter(zeros, index(indices), plain), updates.dtype)


@operator("SPARSE_TO_DENSE")
def sparse_to_dense(use: Use, indices: Value, shape: Value, values: Value, default: Value) -> Value:
    places = index(indices if indices.rank > 1 else reshape(indices, (indices.type.size, 1)))
    updates = ops.Broadcast(shape=places.shape[:1])(stored(values))
    return ops.ScatterND()(shapes.full(integers(shape), stored(default)), places, updates)


@operator("DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(use: Use, x: Value, update: Value, start: Value) -> Value:
    return selection.update_slice(stored(x), stored(update), index(start))


@operator("SEGMENT_SUM")
def segment_sum(use: Use, x: Value, segments: Value) -> Value:
    """The segments are numbered from 0 without gaps, so there are at most as many as rows."""
    zeros = shapes.full(x.shape, constant(0, x.dtype))
    sums = ops.ScatterND(combine="add")(zeros, shapes.expand_dims(index(segments), -1), x)
    return shapes.trim(sums, ops.Reduce(function="max", axes=(0,))(index(segments)) + 1)


@operator(*_SEGMENT_REDUCTIONS)
def unsorted_segment(use: Use, x: Value, segments: Value, count: Value) -> Value:
    """Rows of a negative segment are dropped."""
    combine, segments = _SEGMENT_REDUCTIONS[use.name], index(segments)
    low, high = (np.finfo(x.dtype).min, np.finfo(x.dtype).max) if x.dtype.kind == "f" else integer_range(x.dtype)
    if x.dtype.kind not in "fi" or x.quantization:
        raise Invalid(f"{use.name} is not defined on {x.element}")
    identity = constant({"add": 0, "mul": 1, "max": low, "min": high}[combine], x.dtype)
    start = shapes.full((integer(count), *x.shape[segments.rank :]), identity)
    inside = binary("greater_equal", segments, 0)
    return selection.scatter_inside(ops.ScatterND(combine=combine), start, shapes.expand_dims(segments, -1), x, inside)


@operator("WHERE")
def where(use: Use, x: Value) -> Value:
    return selection.nonzero(x)


@operator("UNIQUE")
def unique(use: Use, x: Value) -> list[Value]:
    values, positions = selection.unique(x)
    return [values, convert(positions, use.outputs[-1].dtype)]


@operator("REVERSE_SEQUENCE")
def reverse_sequence(use: Use, x: Value, lengths: Value) -> Value:
    return selection.reverse_sequence(x, index(lengths), use.options["BatchDim"], use.options["SeqDim"])


@operator("MATRIX_DIAG")
def matrix_diag(use: Use, diagonal: Value) -> Value:
    return shapes.diagonal_matrix(stored(diagonal))


@operator("MATRIX_SET_DIAG")
def matrix_set_diag(use: Use, x: Value, diagonal: Value) -> Value:
    rows, columns = x.shape[x.type.axis(-2) :]
    if diagonal.shape != (*x.shape[:-2], min(rows, columns)):
        raise Invalid(f"{diagonal.type} is not a diagonal of {x.type}")
    along_longer_side = shapes.expand_dims(stored(diagonal), -1 if rows <= columns else -2)
    return ops.Select()(shapes.on_diagonal(rows, columns), along_longer_side, stored(x))


@operator("HASHTABLE_LOOKUP")
def hashtable_lookup(use: Use, lookups: Value, keys: Value, values: Value) -> list[Value]:
    rows, hits = lookup.hashtable_lookup(lookups, keys, values)
    return [rows, convert(hits, "uint8")]
