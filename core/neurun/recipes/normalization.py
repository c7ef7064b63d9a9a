"""Normalisations of floating-point tensors along one axis."""

from __future__ import annotations

from neurun import ops
from neurun.errors import Invalid
from neurun.ir.value import Value
from neurun.ops.checks import require_float
from neurun.recipes.basic import binary, unary
from neurun.recipes.shapes import slice_axes


def log_softmax(x: Value, axis: int = -1, beta: float = 1.0) -> Value:
    require_float(x.type)
    logits = x if beta == 1 else x * beta
    shifted = logits - ops.Reduce(function="max", axes=(axis,), keep_dims=True)(logits)
    return shifted - unary("log", ops.Reduce(function="sum", axes=(axis,), keep_dims=True)(unary("exp", shifted)))


def l2_normalize(x: Value, axis: int = -1, least_norm: float = 1e-6) -> Value:
    require_float(x.type)
    norm = unary("sqrt", ops.Reduce(function="sum", axes=(axis,), keep_dims=True)(x * x))
    return x / binary("max", norm, least_norm)


def local_response(x: Value, reach: tuple[int, int], bias: float, alpha: float, beta: float, axis: int = -1) -> Value:
    """x / (bias + alpha * sum of squares) ** beta, over the elements within `reach` (before, after) of each."""
    require_float(x.type)
    axis = x.type.axis(axis)
    extent = x.shape[axis]
    if min(reach) < 0:
        raise Invalid(f"a normalisation window cannot reach {reach}")
    before, after = (min(side, max(extent - 1, 0)) for side in reach)
    squares = ops.Pad(amounts=tuple((before, after) if i == axis else (0, 0) for i in range(x.rank)))(x * x)
    total = slice_axes(squares, {axis: slice(extent)})
    for start in range(1, before + after + 1):
        total = total + slice_axes(squares, {axis: slice(start, start + extent)})
    return x * binary("pow", total * alpha + bias, -beta)
