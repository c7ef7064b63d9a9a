"""Layers with drawn weights, and the lists of element types, which the cases share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from neurun import ops
from neurun.conformance.data import Draw
from neurun.ir.padding import Padding, Pair
from neurun.ir.value import Value

COMMON = ("float32", "quint8", "qint8")
RARE = ("float16", "float64", "qint16")
REALS = (*COMMON, *RARE)
INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
# For operations that only move elements: every width, and every kind of element.
MOVABLE = (*REALS, "int32", "int64", "uint8", "bool")

SAME, VALID = Padding.same(), Padding.valid()

Settings = Mapping[str, Mapping[str, Any]]


def dims(*sizes: int) -> str:
    """Sizes as they appear in a label."""
    return "x".join(map(str, sizes)) or "scalar"


def conv(
    draw: Draw, x: Value, filters: int, kernel: Pair = (1, 1), groups: int = 1, gain: float = 1, **parameters: Any
) -> Value:
    """`gain` scales the weights, here and below."""
    depth = x.shape[3] // groups
    weights = draw.weights(x, (filters, *kernel, depth), terms=kernel[0] * kernel[1] * depth / gain**2)
    return _product(draw, ops.Conv2D, x, weights, filters, {"padding": SAME, **parameters})


def depthwise(
    draw: Draw, x: Value, kernel: Pair = (3, 3), multiplier: int = 1, gain: float = 1, **parameters: Any
) -> Value:
    filters = x.shape[3] * multiplier
    weights = draw.weights(x, (1, *kernel, filters), 3, terms=kernel[0] * kernel[1] / gain**2)
    return _product(draw, ops.DepthwiseConv2D, x, weights, filters, {"padding": SAME, **parameters})


def transpose_conv(draw: Draw, x: Value, filters: int, kernel: Pair, **parameters: Any) -> Value:
    weights = draw.weights(x, (filters, *kernel, x.shape[3]), terms=kernel[0] * kernel[1] * x.shape[3])
    return _product(draw, ops.TransposeConv, x, weights, filters, {"padding": SAME, **parameters})


def dense(draw: Draw, x: Value, units: int, gain: float = 1, **parameters: Any) -> Value:
    weights = draw.weights(x, (units, x.shape[-1]), terms=x.shape[-1] / gain**2)
    return _product(draw, ops.FullyConnected, x, weights, units, parameters)


def binary(draw: Draw, function: Any, a: Value, b: Value, **parameters: Any) -> Value:
    return ops.Binary(function=function, output=draw.output(a), **parameters)(a, b)


def unary(draw: Draw, function: Any, x: Value) -> Value:
    return ops.Unary(function=function, output=draw.output(x))(x)


def _product(
    draw: Draw, kind: type[ops.Product], x: Value, weights: Value, channels: int, parameters: Mapping[str, Any]
) -> Value:
    return kind(**{"output": draw.output(x), **parameters})(x, weights, draw.bias(x, weights, channels))
