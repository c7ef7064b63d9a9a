"""What ONNX Runtime's optimiser fuses, taken apart again: neurun's own passes and backends do the fusing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, Unpack

from onnx import TensorProto

from neurun import Value, constant, ops
from neurun.errors import Invalid
from neurun.plugin import Results
from neurun.recipes import shapes
from neurun.recipes.basic import adjoint, binary, convert, transpose, unary
from neurun.recipes.products import matmul
from neurun_onnx.operators.convolution import conv
from neurun_onnx.operators.normalization import layer_norm
from neurun_onnx.operators.products import gemm
from neurun_onnx.operators.recurrent import named_activations
from neurun_onnx.operators.table import contrib
from neurun_onnx.operators.windows import Geometry

_STATISTICS = {1: TensorProto.FLOAT, 2: TensorProto.FLOAT}


def plus(x: Value, *terms: Value | None) -> Value:
    """The sum of those that are given."""
    return sum(filter(None, terms), x)


@contrib("Gelu", "BiasGelu")
def gelu(x: Value, bias: Value | None = None) -> Value:
    return unary("gelu", plus(x, bias))


@contrib("FastGelu")
def fast_gelu(x: Value, bias: Value | None = None) -> Value:
    return unary("gelu_tanh", plus(x, bias))


@contrib("QuickGelu")
def quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    return unary("silu", x) if alpha == 1 else x * unary("sigmoid", x * alpha)


@contrib("FusedMatMul")
def fused_matmul(
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def arranged(x: Value, rows_first: int, transposed: int) -> Value:
        x = transpose(x, (*range(1, x.rank - 1), 0, x.rank - 1)) if rows_first else x
        return adjoint(x) if transposed and x.rank > 1 else x

    product = matmul(arranged(a, transBatchA, transA), arranged(b, transBatchB, transB))
    return product if alpha == 1 else product * alpha


def _activated(x: Value, name: str, alpha: Sequence[float], beta: Sequence[float]) -> Value:
    if name == "Clip":
        return ops.Clamp(bounds=(alpha[0], beta[0]))(x)
    if name == "HardSwish":
        return unary("hard_swish", x)
    return named_activations([name], alpha, beta)[0](x) if name else x


@contrib("FusedConv")
def fused_conv(
    x: Value,
    w: Value,
    bias: Value | None = None,
    added: Value | None = None,
    *,
    activation: Literal["", "Clip", "HardSigmoid", "HardSwish", "LeakyRelu", "Relu", "Sigmoid", "Tanh"] = "",
    activation_params: Sequence[float] = (),
    group: int = 1,
    **geometry: Unpack[Geometry],
) -> Value:
    sums = plus(conv(x, w, bias, group=group, **geometry), added)
    return _activated(sums, activation, activation_params[:1], activation_params[1:])


@contrib("FusedGemm")
def fused_gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    parameters = ([] if given is None else [given] for given in (activation_alpha, activation_beta))
    return _activated(gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB), activation, *parameters)


def _layer_norm(x: Value, scale: Value, bias: Value | None, epsilon: float, outputs: int) -> list[Value]:
    results = layer_norm(x, scale, bias, outputs=outputs, epsilon=epsilon)
    return [results] if isinstance(results, Value) else list(results)


@contrib("SkipLayerNormalization", outputs=4, fixed=_STATISTICS)
def skip_layer_norm(
    x: Value,
    skip: Value,
    scale: Value,
    shift: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> Results:
    """The result, the mean, the reciprocal of the deviation, and the sum that was normalised."""
    total = plus(x, bias, skip)
    (result, *_), (_, *statistics) = (_layer_norm(total, scale, shift, epsilon, outputs) for outputs in (1, 3))
    return [result, *statistics, total]


@contrib("SimplifiedLayerNormalization", domain="", like=1, outputs=2, fixed=_STATISTICS)
def rms_norm(x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> list[Value]:
    """Statistics are held in at least float32, whatever `stash_type` allows."""
    average = ops.Reduce(function="mean", axes=tuple(range(x.type.axis(axis), x.rank)), keep_dims=True)
    gain = unary("rsqrt", average(unary("square", x)) + epsilon)
    return [convert(x * gain, scale.element) * scale, gain]


@contrib("SkipSimplifiedLayerNormalization", outputs=4, fixed=_STATISTICS)
def skip_rms_norm(x: Value, skip: Value, scale: Value, bias: Value | None = None, *, epsilon: float = 1e-12) -> Results:
    total = plus(x, bias, skip)
    result, gain = rms_norm(total, scale, epsilon=epsilon)
    return [result, shapes.full(gain.shape, gain.like(0)), gain, total]


@contrib("EmbedLayerNormalization", like=2, outputs=3, fixed={1: TensorProto.INT32})
def embed_layer_norm(
    tokens: Value,
    segments: Value | None,
    token_table: Value,
    position_table: Value,
    segment_table: Value | None,
    scale: Value,
    shift: Value,
    mask: Value | None = None,
    positions: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: Literal[0, 1] = 1,
) -> Results:
    """The result, the number of tokens in each row of the mask, and the sum that was normalised.

    `mask_index_type` only tells whether anything reads the second.
    """
    batch, length = tokens.type.require_axes("BS")
    if (segments is None) != (segment_table is None):
        raise Invalid("segments and their embeddings must be given together")
    look_up = ops.Gather()
    total = look_up(token_table, tokens) + look_up(position_table, positions or shapes.arange(length))
    total = plus(total, segments and segment_table and look_up(segment_table, segments))
    if mask:
        counts = ops.Reduce(function="sum", axes=(1,))(convert(binary("equal", mask, 1), "int32"))
    else:
        counts = shapes.full((batch,), constant(0, "int32"))
    return [*_layer_norm(total, scale, shift, epsilon, 1), counts, total]
