"""Matrix products, convolutions and attention."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from neurun import ElementType, Value, ops
from neurun.recipes import convolution, products, shapes
from neurun.recipes.basic import adjoint, binary, convert, reshape, unary
from neurun.recipes.einsum import einsum
from neurun.recipes.recurrent import linear
from neurun.recipes.windows import Window
from neurun_torch.operators.table import Sizes, cast, operator, per_axis

Multiply = Callable[[Value, Value, Value | None, ElementType | None], Value]


def _product(
    multiply: Multiply, x: Value, w: Value, bias: Value | None, output: ElementType | None, trailing_axes: int = 0
) -> Value:
    """PT2E leaves the bias a float. `trailing_axes` follow the result's channels."""
    if not w.quantization:
        return multiply(x, w, bias, None)
    scales = np.multiply(w.quantization.scales, x.element.scale, dtype=np.float32)
    if output and (not bias or (bias.data is not None and (np.abs(bias.data) < scales * 2**30).all())):
        return multiply(x, w, bias and convert(unary("round", bias / scales), "int32"), output)
    shape = (-1,) + (1,) * trailing_axes
    result = multiply(x, w, None, ElementType("float32")) * scales.reshape(shape)
    return result + reshape(bias, shape) if bias else result


@operator("linear", accepts=lambda x, w, bias: w.dim() == 2 and (bias is None or bias.shape == w.shape[:1]))
def fully_connected(x: Value, w: Value, bias: Value | None, *, output: ElementType | None = None) -> Value:
    return _product(linear, x, w, bias, output)


@operator("matmul mm bmm mv dot")
def matmul(a: Value, b: Value, *, output: ElementType | None = None) -> Value:
    return _product(lambda a, b, _, output: products.matmul(a, b, output=output), a, b, None, output)


@operator("addmm")
def addmm(c: Value, a: Value, b: Value, *, beta: float, alpha: float, output: ElementType | None = None) -> Value:
    if c.shape == b.shape[1:] and alpha == beta == 1:
        return _product(linear, a, adjoint(b), c, output)
    product = a @ b * cast(alpha, a.dtype)
    return product + c * cast(beta, a.dtype) if beta else product


@operator("einsum")
def einsum_(equation: str, xs: Sequence[Value], *, path: Sizes | None) -> Value:
    return einsum(*xs, equation=equation)


@operator("convolution")
def conv(
    x: Value,
    w: Value,
    bias: Value | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    is_transposed: bool,
    output_padding: Sizes,
    groups: int,
    *,
    output: ElementType | None = None,
) -> Value:
    count = w.rank - 2
    strides, dilations, pads, extras = (per_axis(given, count) for given in (stride, dilation, padding, output_padding))
    windows = list(map(Window, w.shape[2:], strides, dilations, pads, pads))

    def multiply(x: Value, w: Value, bias: Value | None, output: ElementType | None) -> Value:
        if not is_transposed:
            return convolution.conv(x, w, bias, windows, groups, output)
        parts = zip(x.shape[2:], windows, extras, strict=True)
        extents = [(n - 1) * k.stride + k.span - 2 * k.before + extra for n, k, extra in parts]
        return convolution.conv_transpose(x, w, bias, windows, extents, groups, output)

    return _product(multiply, x, w, bias, output, count)


def _without_dropout(q: Any, k: Any, v: Any, mask: Any, dropout: float, *others: Any) -> bool:
    return not dropout


@operator("scaled_dot_product_attention", _without_dropout)
def attention(
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None,
    dropout: float,
    is_causal: bool,
    *,
    scale: float | None,
    enable_gqa: bool,
) -> Value:
    """Softmax(q @ k^T * scale + mask) @ v, the pattern that the core knows as attention."""
    if enable_gqa:
        k, v = _repeat_heads(k, q.shape[-3]), _repeat_heads(v, q.shape[-3])
    if is_causal:
        mask = binary("less_equal", shapes.arange(k.shape[-2]), shapes.expand_dims(shapes.arange(q.shape[-2]), 1))
    scores = q @ adjoint(k) * (1 / math.sqrt(q.shape[-1]) if scale is None else scale)
    if mask is None:
        return ops.Softmax()(scores) @ v
    mask = ops.Select()(mask, q.like(0), q.like(-math.inf)) if mask.dtype == bool else cast(mask, q.dtype)
    result = ops.Softmax()(scores + mask) @ v
    if is_causal or not mask.rank:
        return result
    # A query that may see no key gives zeros in PyTorch, where a softmax gives NaN.
    is_blind = binary("equal", ops.Reduce(function="max", axes=(-1,), keep_dims=True)(mask), -math.inf)
    return ops.Select()(is_blind, q.like(0), result)


def _repeat_heads(x: Value, count: int) -> Value:
    *batch, heads, length, depth = x.shape
    if heads == count:
        return x
    repeated = ops.Broadcast(shape=(*batch, heads, count // heads, length, depth))(shapes.expand_dims(x, -3))
    return reshape(repeated, (*batch, count, length, depth))
