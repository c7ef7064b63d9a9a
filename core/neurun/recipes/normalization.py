"""Normalisations of floating-point tensors."""

from __future__ import annotations

import math

from neurun import ops
from neurun.errors import Invalid
from neurun.ir.value import Value
from neurun.ops.checks import require_float
from neurun.recipes.basic import binary, reshape, unary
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


def _per_channel(vector: Value, x: Value) -> Value:
    return reshape(vector, vector.shape + (1,) * (x.rank - 1 - vector.rank))


def standardized(x: Value, axes: tuple[int, ...], epsilon: float) -> tuple[Value, Value, Value]:
    """The result, the mean, and the reciprocal of the deviation."""
    average = ops.Reduce(function="mean", axes=axes, keep_dims=True)
    mean = average(x)
    centered = x - mean
    gain = unary("rsqrt", average(unary("square", centered)) + epsilon)
    return centered * gain, mean, gain


def batch_norm(x: Value, scale: Value, bias: Value, mean: Value, variance: Value, epsilon: float) -> Value:
    """Here and below, the channels are axis 1."""
    gain = scale / unary("sqrt", variance + epsilon)
    return x * _per_channel(gain, x) + _per_channel(bias - mean * gain, x)


def instance_norm(x: Value, scale: Value, bias: Value, epsilon: float) -> Value:
    result, _, _ = standardized(x, tuple(range(2, x.rank)), epsilon)
    return result * _per_channel(scale, x) + _per_channel(bias, x)


def group_norm(x: Value, scale: Value, bias: Value, groups: int, epsilon: float) -> Value:
    """There is a scale and a bias for each channel, or for each group."""
    batch, channels, *space = x.shape
    if groups <= 0 or channels % groups:
        raise Invalid(f"{channels} channels do not divide into {groups} groups")
    grouped = reshape(x, (batch, groups, channels // groups, math.prod(space)))
    result, _, _ = standardized(grouped, (2, 3), epsilon)
    return reshape(result * reshape(scale, (groups, -1, 1)) + reshape(bias, (groups, -1, 1)), x.shape)
