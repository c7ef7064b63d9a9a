"""PT2E's quantize and dequantize operators, as they run where no neighbour takes the integers."""

from __future__ import annotations

from typing import Any

import torch

from neurun import ElementType, Quantization, Value, ops, quantized
from neurun.plugin import integer_range
from neurun.recipes.basic import convert, reinterpret, reshape, stored, unary
from neurun_torch.operators.table import Operand, cast, operator

_NAMESPACE = "quantized_decomposed"
_BYTES = {torch.int8: "int8", torch.uint8: "uint8"}


def per_tensor_element(scale: Any, zero_point: Any, low: Any, high: Any, dtype: torch.dtype) -> ElementType | None:
    """The 8-bit type that these arguments state, if they are constants."""
    is_constant = isinstance(scale, float) and isinstance(zero_point, int) and isinstance(low, int)
    return quantized(_BYTES[dtype], scale, zero_point) if is_constant and dtype in _BYTES else None


def as_quantized(x: Value, scales: Value, zero_points: Value | None, axis: int) -> Value:
    quantization = Quantization(scales.known(), zero_points.known() if zero_points else 0, axis)
    return reinterpret(x, ElementType(x.dtype, quantization))


def clamped_to(x: Value, low: int, high: int) -> Value:
    return x if (low, high) == integer_range(x.dtype) else ops.Clamp(bounds=(low, high))(x)


@operator("quantize_per_tensor quantize_per_tensor.tensor", namespace=_NAMESPACE)
def quantize(x: Value, scale: Operand, zero_point: Operand, low: int, high: int, dtype: torch.dtype) -> Value:
    if element := per_tensor_element(scale, zero_point, low, high, dtype):
        return clamped_to(stored(convert(x, element)), low, high)
    steps = unary("round", cast(x, "float32") * (1 / cast(scale, "float32"))) + cast(zero_point, "float32")
    return ops.Clamp(bounds=(low, high))(steps)


@operator("dequantize_per_tensor dequantize_per_tensor.tensor", namespace=_NAMESPACE)
def dequantize(x: Value, scale: Operand, zero_point: Operand, low: int, high: int, dtype: torch.dtype) -> Value:
    if element := per_tensor_element(scale, zero_point, low, high, dtype):
        return convert(reinterpret(x, element), "float32")
    return (cast(x, "float32") - cast(zero_point, "float32")) * cast(scale, "float32")


def _along(x: Value, vector: Value | None, axis: int) -> Operand:
    return reshape(vector, [-1 if i == x.type.axis(axis) else 1 for i in range(x.rank)]) if vector else 0


@operator("quantize_per_channel", namespace=_NAMESPACE)
def quantize_channels(
    x: Value, scales: Value, zero_points: Value, axis: int, low: int, high: int, dtype: torch.dtype
) -> Value:
    return quantize(x, _along(x, scales, axis), _along(x, zero_points, axis), low, high, dtype)


@operator("dequantize_per_channel", namespace=_NAMESPACE)
def dequantize_channels(
    x: Value, scales: Value, zero_points: Value | None, axis: int, low: int, high: int, dtype: torch.dtype
) -> Value:
    return dequantize(x, _along(x, scales, axis), _along(x, zero_points, axis), low, high, dtype)
