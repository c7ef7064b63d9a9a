"""Operators that make a tensor from its description."""

from __future__ import annotations

import math

from neurun import Value, constant, ops
from neurun.recipes import shapes
from neurun.recipes.basic import binary, convert, reshape
from neurun_onnx.operators.table import extent, extents, number, operator


@operator("ConstantOfShape")
def constant_of_shape(shape: Value, *, value: Value | None = None) -> Value:
    return shapes.full(extents(shape), value or constant(0.0))


@operator("Range")
def range_(start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    """float16 is computed in float32, whatever `stash_type` allows."""
    if start.dtype.kind == "f":
        count = _float_count(start, limit, delta)
    else:
        count = -(-(extent(limit) - extent(start)) // number(delta))
    return shapes.arange(max(count, 0), start.dtype) * reshape(delta, ()) + reshape(start, ())


def _float_count(start: Value, limit: Value, delta: Value) -> int:
    """Exporters cast a size to a float to count up to it. It stays free where the steps are whole."""
    first, step, source = number(start), number(delta), limit.producer
    is_cast = source is not None and isinstance(source.op, ops.Convert) and source.inputs[0].dtype.kind == "i"
    if (
        source
        and is_cast
        and source.inputs[0].is_known
        and first % 1 == step % 1 == 0
        and extent(source.inputs[0]) < 1 << 24
    ):
        return -(-(extent(source.inputs[0]) - int(first)) // int(step))
    count: int = math.ceil((number(limit) - first) / step)
    return count


def _diagonals(x: Value) -> Value:
    """For each element of the last two axes, its column less its row."""
    rows, columns = (shapes.arange(size, "int64") for size in x.shape[-2:])
    return columns - shapes.expand_dims(rows, 1)


@operator("EyeLike")
def eye_like(x: Value, *, k: int = 0) -> Value:
    x.type.require_axes("RC")
    return binary("equal", _diagonals(x), k)


@operator("Trilu")
def trilu(x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    kept = binary("greater_equal" if upper else "less_equal", _diagonals(x), 0 if k is None else reshape(k, ()))
    return ops.Select()(kept, x, x.like(0))


@operator("OneHot")
def one_hot(indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    count, indices = extent(depth), convert(indices, "int64")
    off, on = shapes.unstack(values, 0)
    return shapes.one_hot(ops.Select()(binary("less", indices, 0), indices + count, indices), count, on, off, axis)
