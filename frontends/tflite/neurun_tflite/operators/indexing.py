"""Operators whose positions come from data."""

from __future__ import annotations

from neurun import Value, constant, ops
from neurun.recipes import shapes
from neurun.recipes.basic import convert, reshape, stored
from neurun_tflite.operators.lowering import operator
from neurun_tflite.operators.operands import index, integer
from neurun_tflite.records import Use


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
    indices, quantization = index(indices), table.quantization
    if quantization is None or use.output.dtype.kind != "f":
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
    return shapes.one_hot(index(indices), integer(depth), reshape(on, ()), reshape(off, ()), use.options["Axis"])
