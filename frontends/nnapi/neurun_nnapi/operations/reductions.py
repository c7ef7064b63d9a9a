"""Reductions, rankings and normalisations."""

from collections.abc import Sequence
from typing import Annotated, Literal

from neurun import ElementType, Value, ops
from neurun.recipes import normalization
from neurun.recipes.basic import convert, reshape, unary
from neurun.recipes.shapes import reverse
from neurun_nnapi.codes import OperationCode as Op
from neurun_nnapi.codes import OperationCodeEx as Ex
from neurun_nnapi.operations.kinds import (
    ANY_TENSOR,
    BOOL,
    BOOL8,
    FLOAT,
    INDICES,
    NUMBER,
    REAL,
    SAME,
    Bool,
    Float,
    Image,
    Int,
    Ints,
    Tensor,
    UpTo4D,
    float_scalar,
    only_number,
    several,
    tensor,
)
from neurun_nnapi.operations.signature import Codes
from neurun_nnapi.operations.table import Code, operation


def _reduce(code: Code, function: Literal["sum", "max", "min", "prod", "any", "all"], types: Codes) -> None:
    @operation(code, types)
    def lower(x: UpTo4D, axes: Ints, keep_dims: Bool) -> Value:
        return ops.Reduce(function=function, axes=axes, keep_dims=keep_dims)(x)


_reduce(Op.REDUCE_ALL, "all", BOOL8)
_reduce(Op.REDUCE_ANY, "any", BOOL8)
_reduce(Op.REDUCE_MAX, "max", REAL)
_reduce(Op.REDUCE_MIN, "min", REAL)
_reduce(Op.REDUCE_PROD, "prod", FLOAT)
_reduce(Op.REDUCE_SUM, "sum", FLOAT)


@operation(Op.MEAN, REAL)
def mean(x: UpTo4D, axes: Ints, keep_dims: Int, *, output: ElementType) -> Value:
    return ops.Reduce(function="mean", axes=axes, keep_dims=keep_dims > 0, output=output)(x)


@operation(Op.ARGMAX, NUMBER, INDICES)
def argmax(x: Tensor, axis: Int) -> Value:
    return ops.ArgReduce(function="max", axis=axis)(x)


@operation(Op.ARGMIN, NUMBER, INDICES)
def argmin(x: Tensor, axis: Int) -> Value:
    return ops.ArgReduce(function="min", axis=axis)(x)


@operation(Op.TOPK_V2, NUMBER, several(SAME, INDICES))
def top_k(x: Tensor, k: Int) -> Sequence[Value]:
    """Of two equal values, NNAPI puts the later one first."""
    values, from_the_end = ops.TopK(k=k).apply(reverse(x, [-1]))
    return values, x.shape[-1] - 1 - from_the_end


@operation(Op.SOFTMAX, REAL)
def softmax(x: UpTo4D, beta: Float, axis: Int = -1, *, output: ElementType) -> Value:
    return ops.Softmax(beta=beta, axis=axis, output=output)(x)


@operation(Op.LOG_SOFTMAX, FLOAT)
def log_softmax(x: Tensor, beta: Float, axis: Int) -> Value:
    return normalization.log_softmax(x, axis, beta)


@operation(Op.L2_NORMALIZATION, REAL)
def l2_normalization(x: UpTo4D, axis: Int = -1) -> Value:
    return normalization.l2_normalize(convert(x, "float32"), axis)


@operation(Op.LOCAL_RESPONSE_NORMALIZATION, FLOAT)
def local_response(x: UpTo4D, radius: Int, bias: Float, alpha: Float, beta: Float, axis: Int = -1) -> Value:
    return normalization.local_response(x, (radius, radius), bias, alpha, beta, axis)


def _standardized(x: Value, axes: tuple[int, ...], epsilon: float) -> Value:
    average = ops.Reduce(function="mean", axes=axes, keep_dims=True)
    centered = x - average(x)
    return centered / unary("sqrt", average(centered * centered) + epsilon)


@operation(Op.INSTANCE_NORMALIZATION, FLOAT)
def instance_normalization(x: Image, gamma: Float, beta: Float, epsilon: Float, nchw: Bool) -> Value:
    return _standardized(x, (2, 3) if nchw else (1, 2), epsilon) * gamma + beta


@operation(Ex.FUSED_BATCH_NORM_V3_EX, FLOAT, arithmetic=False)
def fused_batch_norm(
    x: Image,
    statistics: Annotated[Sequence[Value], several(*[tensor(rank=1)] * 4)],
    training: Annotated[bool, tensor(BOOL + BOOL8, read=only_number)],
    data_format: Annotated[Value, tensor(ANY_TENSOR)],
    epsilon: Annotated[float, tensor(lambda lead: (lead, *float_scalar(lead)), read=only_number)],
) -> Value:
    axis = 1 if data_format.known().tobytes() == b"NCHW" else 3
    shape = [x.shape[axis] if i == axis else 1 for i in range(4)]
    scale, offset, mean, variance = (reshape(convert(vector, "float32"), shape) for vector in statistics)
    x = convert(x, "float32")
    if training:
        return _standardized(x, tuple(i for i in range(4) if i != axis), epsilon) * scale + offset
    return (x - mean) * (scale / unary("sqrt", variance + epsilon)) + offset
