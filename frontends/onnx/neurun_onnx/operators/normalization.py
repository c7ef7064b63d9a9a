"""Normalisations and softmax."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np

from neurun import Value, constant, ops
from neurun.errors import Unsupported
from neurun.plugin import Results
from neurun.recipes import normalization, shapes
from neurun.recipes.basic import binary, reshape, unary
from neurun.recipes.normalization import local_response, log_softmax
from neurun_onnx.operators.movement import flatten
from neurun_onnx.operators.table import operator


def _hardmax(x: Value, axis: int) -> Value:
    best = ops.ArgReduce(function="max", axis=axis)(x)
    return shapes.one_hot(best, x.shape[axis], x.like(1), x.like(0), axis)


def _along_axis(function: Callable[[Value, int], Value], x: Value, *, axis: int = -1) -> Value:
    return function(x, x.type.axis(axis))


def _from_axis(function: Callable[[Value, int], Value], x: Value, *, axis: int = 1) -> Value:
    """Before opset 13, all the axes from `axis` on count as one."""
    if x.type.axis(axis) == x.rank - 1:
        return function(x, x.rank - 1)
    return reshape(function(flatten(x, axis=axis), 1), x.shape)


_ALONG_AXIS: dict[str, Callable[[Value, int], Value]] = {
    "Softmax": lambda x, axis: ops.Softmax(axis=axis)(x),
    "LogSoftmax": log_softmax,
    "Hardmax": _hardmax,
}
for _op_type, _function in _ALONG_AXIS.items():
    operator(_op_type)(partial(_from_axis, _function))
    operator(_op_type, since=13)(partial(_along_axis, _function))


@operator("BatchNormalization")
def batch_norm(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    outputs: int,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: Literal[0] = 0,
) -> Value:
    """`momentum` matters only in training, and the parameters' shapes already show `spatial`."""
    if outputs > 1:
        raise Unsupported("BatchNormalization in training mode is not supported", "export the model for inference")
    return normalization.batch_norm(x, scale, bias, mean, variance, epsilon)


@operator("InstanceNormalization")
def instance_norm(x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    return normalization.instance_norm(x, scale, bias, epsilon)


@operator("GroupNormalization")
def group_norm(
    x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    """Opset 18 has a scale and a bias for each group, and later ones for each channel."""
    return normalization.group_norm(x, scale, bias, num_groups, epsilon)


@operator("LayerNormalization")
def layer_norm(
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    outputs: int,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Results:
    """Statistics are held in at least float32, whatever `stash_type` allows."""
    axis = x.type.axis(axis)
    if outputs == 1 and axis == x.rank - 1 and scale.shape == x.shape[-1:] and (not bias or bias.shape == scale.shape):
        return ops.LayerNorm(epsilon=epsilon)(x, scale, bias or constant(np.zeros(scale.shape, x.dtype)))
    result, *statistics = normalization.standardized(x, tuple(range(axis, x.rank)), epsilon)
    return [result * scale + bias if bias else result * scale, *statistics]


@operator("LpNormalization")
def lp_normalize(x: Value, *, axis: int = -1, p: Literal[1, 2] = 2) -> Value:
    total = ops.Reduce(function="sum", axes=(axis,), keep_dims=True)(unary("abs" if p == 1 else "square", x))
    norm = total if p == 1 else unary("sqrt", total)
    return x / ops.Select()(binary("equal", norm, 0), x.like(1), norm)


@operator("LRN")
def local_response_norm(x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Value:
    return local_response(x, ((size - 1) // 2, size // 2), bias, alpha / size, beta, axis=1)
