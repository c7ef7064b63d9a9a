"""Operators that make a tensor from its description."""

from __future__ import annotations

import math

from neurun import Value, constant, ops
from neurun.recipes import shapes
from neurun.recipes.basic import binary, convert, reshape
from neurun_onnx.operators.table import ints, number, operator


@operator("ConstantOfShape")
def constant_of_shape(shape: Value, *, value: Value | None = None) -> Value:
    return shapes.full(ints(shape), value or constant(0.0))


@operator("Range")
def range_(start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    """float16 is computed in float32, whatever `stash_type` allows."""
    span, step = number(limit) - number(start), number(delta)
    count = math.ceil(span / step) if start.dtype.kind == "f" else -(-span // step)
    return shapes.arange(max(count, 0), start.dtype) * reshape(delta, ()) + reshape(start, ())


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
    count, indices = int(number(depth)), convert(indices, "int64")
    off, on = shapes.unstack(values, 0)
    return shapes.one_hot(ops.Select()(binary("less", indices, 0), indices + count, indices), count, on, off, axis)
