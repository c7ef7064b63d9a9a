"""Normalisations and softmax. Half precision is widened for them, as in PyTorch."""

from __future__ import annotations

import math

import numpy as np

from neurun import Value, constant, ops
from neurun.plugin import DType
from neurun.recipes import normalization, shapes
from neurun.recipes.basic import reshape, unary
from neurun_torch.operators.table import Sizes, cast, operator


def _wide(x: Value) -> Value:
    return cast(x, np.promote_types(x.dtype, "float32"))


def _affine(x: Value, scale: Value | None, bias: Value | None, count: int) -> list[Value]:
    pairs = (scale, 1), (bias, 0)
    return [reshape(cast(v, x.dtype), (count,)) if v else shapes.full((count,), constant(n, x.dtype)) for v, n in pairs]


@operator("_softmax")
def softmax(x: Value, axis: int, *, result: DType) -> Value:
    return ops.Softmax(axis=axis)(cast(x, result)) if x.rank else x - x + 1


@operator("_log_softmax")
def log_softmax(x: Value, axis: int) -> Value:
    return normalization.log_softmax(_wide(x), axis) if x.rank else x - x


@operator("layer_norm")
def layer_norm(x: Value, shape: Sizes, scale: Value | None, bias: Value | None, epsilon: float) -> Value:
    x, count = _wide(x), math.prod(x.shape[-len(shape) :])
    rows = reshape(x, (*x.shape[: -len(shape)], count))
    return reshape(ops.LayerNorm(epsilon=epsilon)(rows, *_affine(x, scale, bias, count)), x.shape)


@operator("rms_norm")
def rms_norm(x: Value, shape: Sizes, scale: Value | None, epsilon: float | None) -> Value:
    x = _wide(x)
    mean = ops.Reduce(function="mean", axes=tuple(range(-len(shape), 0)), keep_dims=True)(x * x)
    result = x * unary("rsqrt", mean + (float(np.finfo(x.dtype).eps) if epsilon is None else epsilon))
    return result * cast(scale, x.dtype) if scale else result


@operator("batch_norm", accepts=lambda x, scale, bias, mean, variance, training, *others: x.dim() > 1 and not training)
def batch_norm(
    x: Value,
    scale: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    training: bool,
    momentum: float,
    epsilon: float,
) -> Value:
    x = _wide(x)
    scale, bias = _affine(x, scale, bias, x.shape[1])
    return normalization.batch_norm(x, scale, bias, cast(mean, x.dtype), cast(variance, x.dtype), epsilon)


@operator("instance_norm", accepts=lambda x, scale, bias, mean, variance, *others: mean is None and variance is None)
def instance_norm(
    x: Value,
    scale: Value | None,
    bias: Value | None,
    mean: None,
    variance: None,
    own: bool,
    momentum: float,
    epsilon: float,
) -> Value:
    x = _wide(x)
    scale, bias = _affine(x, scale, bias, x.shape[1])
    return normalization.instance_norm(x, scale, bias, epsilon)


@operator("group_norm")
def group_norm(x: Value, groups: int, scale: Value | None, bias: Value | None, epsilon: float) -> Value:
    x = _wide(x)
    scale, bias = _affine(x, scale, bias, x.shape[1])
    return normalization.group_norm(x, scale, bias, groups, epsilon)
