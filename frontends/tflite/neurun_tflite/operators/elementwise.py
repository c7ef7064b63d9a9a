"""Arithmetic, activations, comparisons and conversions."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from neurun import ElementType, Value, constant, ops, quantized
from neurun.errors import Invalid
from neurun.formulas.functions import BinaryFunction, UnaryFunction
from neurun.recipes.basic import binary, convert, reinterpret, reshape, stored, unary
from neurun.recipes.shapes import full
from neurun_tflite.operators.lowering import operator
from neurun_tflite.operators.operands import fused_clamp, real
from neurun_tflite.operators.signal import complex_arithmetic, from_parts, parts
from neurun_tflite.records import Use

_UNARY: dict[str, UnaryFunction] = {
    "ABS": "abs", "CEIL": "ceil", "COS": "cos", "ELU": "elu", "EXP": "exp", "FLOOR": "floor",
    "HARD_SWISH": "hard_swish", "LOG": "log", "LOGICAL_NOT": "not", "LOGISTIC": "sigmoid", "NEG": "neg",
    "ROUND": "round", "RSQRT": "rsqrt", "SIGN": "sign", "SIN": "sin", "SQRT": "sqrt", "SQUARE": "square",
    "TANH": "tanh",
}  # fmt: skip
_BINARY: dict[str, BinaryFunction] = {
    "ADD": "add", "SUB": "sub", "MUL": "mul", "DIV": "div", "POW": "pow", "ATAN2": "atan2",
    "FLOOR_DIV": "floor_div", "FLOOR_MOD": "floor_mod", "MAXIMUM": "max", "MINIMUM": "min", "PRELU": "prelu",
    "SQUARED_DIFFERENCE": "squared_difference", "EQUAL": "equal", "NOT_EQUAL": "not_equal", "LESS": "less",
    "LESS_EQUAL": "less_equal", "GREATER": "greater", "GREATER_EQUAL": "greater_equal", "LOGICAL_AND": "and",
    "LOGICAL_OR": "or", "BITWISE_XOR": "xor", "RIGHT_SHIFT": "shift_right",
    "STABLEHLO_ADD": "add", "STABLEHLO_MULTIPLY": "mul", "STABLEHLO_MAXIMUM": "max", "STABLEHLO_MINIMUM": "min",
    "STABLEHLO_AND": "and", "STABLEHLO_SHIFT_LEFT": "shift_left",
}  # fmt: skip
_ON_BOOLS: dict[BinaryFunction, BinaryFunction] = {"mul": "and", "min": "and", "add": "or", "max": "or"}
# The core computes the other quantized functions by a table, which 16-bit inputs would make too large.
_ON_WIDE_STEPS = frozenset({"add", "sub", "mul", "div", "min", "max", "prelu", "squared_difference"})
_CLAMPS = {"RELU": ops.RELU, "RELU6": ops.RELU6, "RELU_N1_TO_1": ops.RELU1, "RELU_0_TO_1": (0.0, 1.0)}


@operator(*_UNARY)
def unary_function(use: Use, x: Value) -> Value:
    return ops.Unary(function=_UNARY[use.name], output=use.requantized)(x)


@operator("GELU")
def gelu(use: Use, x: Value) -> Value:
    return ops.Unary(function="gelu_tanh" if use.options["Approximate"] else "gelu", output=use.requantized)(x)


@operator(*_BINARY)
def binary_function(use: Use, a: Value, b: Value) -> Value:
    function = _BINARY[use.name]
    if a.dtype.kind == "c":
        return complex_arithmetic(function, a, b)
    if a.dtype == bool:
        function = _ON_BOOLS.get(function, function)
    if a.quantization and a.dtype.itemsize > 1 and function not in _ON_WIDE_STEPS:
        return ops.Binary(function=function, clamp=fused_clamp(use))(real(a), real(b))
    return ops.Binary(function=function, clamp=fused_clamp(use), output=use.requantized)(a, b)


@operator("ADD_N")
def add_n(use: Use, first: Value, *others: Value) -> Value:
    return reduce(Value.__add__, map(real, others), real(first))


@operator(*_CLAMPS)
def clamp(use: Use, x: Value) -> Value:
    return ops.Clamp(bounds=_CLAMPS[use.name], output=use.requantized)(x)


@operator("LEAKY_RELU")
def leaky_relu(use: Use, x: Value) -> Value:
    alpha = use.options["Alpha"]
    if x.quantization:
        slope = constant(int(alpha > 0) - int(alpha < 0), quantized(x.dtype.name.lstrip("u"), abs(alpha) or 1))
    elif x.dtype.kind == "f":
        slope = constant(alpha, x.dtype)
    else:
        raise Invalid(f"LEAKY_RELU is not defined on {x.element}")
    return ops.Binary(function="prelu", output=use.requantized)(x, slope)


@operator("SELECT", "SELECT_V2")
def select(use: Use, condition: Value, a: Value, b: Value) -> Value:
    if use.name == "SELECT" and condition.rank == 1 and a.rank > 1:
        condition = reshape(condition, condition.shape + (1,) * (a.rank - 1))
    if a.quantization:
        a, b = convert(a, use.output), convert(b, use.output)
    return ops.Select()(condition, a, b)


@operator("QUANTIZE", "DEQUANTIZE", "DENSIFY")
def change_representation(use: Use, x: Value) -> Value:
    """Sparse constants are already dense when they are read."""
    return convert(x, use.output)


@operator("CAST")
def cast(use: Use, x: Value) -> Value:
    if x.dtype == use.output.dtype:
        return x
    x = parts(x)[0] if x.dtype.kind == "c" else stored(x)
    if use.output.dtype.kind == "c":
        return from_parts(convert(x, "float32"), full(x.shape, constant(0.0)))
    return convert(x, use.output.dtype)


@operator("BITCAST")
def bitcast(use: Use, x: Value) -> Value:
    return reinterpret(x, ElementType(use.output.dtype))


@operator("FAKE_QUANT")
def fake_quant(use: Use, x: Value) -> Value:
    """Rounds to a grid over about Min to Max, shifted so that zero lies on it."""
    low, high, bits = float(use.options["Min"]), float(use.options["Max"]), int(use.options["NumBits"])
    if not (1e-30 < high - low < 1e30 and 2 <= bits <= 16 and x.dtype == "float32"):
        raise Invalid(f"cannot fake-quantize {x.element} to {bits} bits from {low} to {high}")
    steps = (1 << bits) - 1 - int(use.options["NarrowRange"])
    scale = (high - low) / steps
    below_zero = min(max(math.floor(0.5 - low / scale), 0), steps)
    lowest = -below_zero * scale
    inside = ops.Clamp(bounds=(lowest, (steps - below_zero) * scale))(x)
    return unary("floor", (inside - lowest) * (1 / scale) + 0.5) * scale + lowest


@operator("BUCKETIZE")
def bucketize(use: Use, x: Value) -> Value:
    boundaries = use.options["Boundaries"]
    edges = constant(boundaries if isinstance(boundaries, np.ndarray) else [], "float32")
    wide = "float32" if x.dtype == "float32" else "float64"
    below = binary("less", reshape(convert(x, wide), (*x.shape, 1)), convert(edges, wide))
    return ops.Reduce(function="sum", axes=(-1,))(convert(unary("not", below), "int32"))
