"""Elementwise arithmetic, comparisons, logic and casts."""

from __future__ import annotations

import math
from functools import partial, reduce
from typing import Literal

from neurun import ElementType, Value, ops
from neurun.formulas.functions import BinaryFunction, UnaryFunction
from neurun.recipes.basic import binary, convert, reinterpret, unary
from neurun_onnx.operators.table import operator
from neurun_onnx.tensors import WORKING, Kind, native_dtype

_UNARY: dict[str, UnaryFunction] = {
    "Abs": "abs", "BitwiseNot": "not", "Ceil": "ceil", "Cos": "cos", "Erf": "erf", "Exp": "exp", "Floor": "floor",
    "HardSwish": "hard_swish", "Log": "log", "Neg": "neg", "Not": "not", "Reciprocal": "reciprocal", "Round": "round",
    "Sigmoid": "sigmoid", "Sign": "sign", "Sin": "sin", "Softplus": "softplus", "Sqrt": "sqrt", "Tanh": "tanh",
}  # fmt: skip
_BINARY: dict[str, BinaryFunction] = {
    "Add": "add", "And": "and", "BitwiseAnd": "and", "BitwiseOr": "or", "BitwiseXor": "xor", "Div": "div",
    "Equal": "equal", "Greater": "greater", "GreaterOrEqual": "greater_equal", "Less": "less",
    "LessOrEqual": "less_equal", "Mul": "mul", "Or": "or", "PRelu": "prelu", "Sub": "sub", "Xor": "xor",
}  # fmt: skip
_VARIADIC: dict[str, BinaryFunction] = {"Max": "max", "Min": "min", "Sum": "add"}


def _unary(function: UnaryFunction, x: Value, *, output: ElementType | None = None) -> Value:
    return ops.Unary(function=function, output=output)(x)


def _binary(function: BinaryFunction, a: Value, b: Value, *, output: ElementType | None = None) -> Value:
    return ops.Binary(function=function, output=output)(a, b)


def _variadic(function: BinaryFunction, *xs: Value) -> Value:
    return reduce(partial(binary, function), xs)


for _op_type, _of_one in _UNARY.items():
    operator(_op_type)(partial(_unary, _of_one))
for _op_type, _of_two in _BINARY.items():
    operator(_op_type)(partial(_binary, _of_two))
for _op_type, _of_two in _VARIADIC.items():
    operator(_op_type)(partial(_variadic, _of_two))


@operator("Mean")
def mean(*xs: Value) -> Value:
    return _variadic("add", *xs) / len(xs)


@operator("Pow")
def power(base: Value, exponent: Value) -> Value:
    if base.dtype.kind != "f" and exponent.dtype.kind == "f":
        base = convert(base, "float64")
    return binary("pow", base, convert(exponent, base.element))


@operator("Mod")
def mod(a: Value, b: Value, *, fmod: Literal[0, 1] = 0) -> Value:
    if fmod:
        return binary("trunc_mod", a, b)
    remainder = binary("floor_mod", a, b)
    if a.dtype.kind != "f":
        return remainder
    # A remainder of zero takes the divisor's sign.
    return ops.Select()(binary("equal", remainder, 0), unary("sign", b) * 0, remainder)


@operator("BitShift")
def bit_shift(x: Value, count: Value, *, direction: Literal["LEFT", "RIGHT"]) -> Value:
    return binary("shift_left" if direction == "LEFT" else "shift_right", x, count)


@operator("Where")
def where(condition: Value, a: Value, b: Value) -> Value:
    return ops.Select()(condition, a, b)


@operator("IsNaN")
def is_nan(x: Value) -> Value:
    return binary("not_equal", x, x)


@operator("IsInf")
def is_inf(x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    negative = binary("equal", x, -math.inf if detect_negative else math.nan)
    return binary("or", negative, binary("equal", x, math.inf if detect_positive else math.nan))


@operator("Cast", "CastLike")
def cast(x: Value, like: Value | None = None, *, result: Kind, saturate: int = 1, round_mode: str = "up") -> Value:
    """`saturate` and `round_mode` concern 8-bit floats only."""
    return convert(x, native_dtype(result))


@operator("BitCast")
def bit_cast(x: Value, *, result: Kind) -> Value:
    dtype = native_dtype(result)
    if dtype.kind == "b":
        return convert(x, dtype)
    if x.dtype == "float32" and dtype.itemsize == 2:
        x = convert(x, "float16")
    return convert(reinterpret(x, ElementType(dtype)), WORKING[result])
