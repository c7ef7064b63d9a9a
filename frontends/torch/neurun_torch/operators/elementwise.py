"""Arithmetic, comparisons and activations."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from neurun import ElementType, Value, ops
from neurun.formulas.functions import BinaryFunction, UnaryFunction
from neurun.plugin import DType, sizes
from neurun.recipes import elementary
from neurun.recipes.basic import binary, reshape, unary
from neurun_torch.operators.table import Operand, cast, operator

_select = ops.Select()


def _rounding(function: UnaryFunction, x: Value) -> Value:
    return unary(function, x) if x.dtype.kind == "f" else x


def _register_unary(names: str, function: Callable[[Value], Value]) -> None:
    def lower(x: Value, *, result: DType) -> Value:
        return function(cast(x, result))

    operator(names)(lower)


_SAME_NAME: list[UnaryFunction] = ["abs", "sqrt", "rsqrt", "reciprocal", "exp", "log", "sin", "cos", "erf", "tanh"]
for _function in (*_SAME_NAME, "sigmoid", "silu"):
    _register_unary(_function, partial(unary, _function))
for _name in ("expm1", "log1p", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"):
    _register_unary(_name, getattr(elementary, _name))
for _function in ("floor", "ceil", "round", "trunc"):
    _register_unary(_function, partial(_rounding, _function))
_register_unary("neg", lambda x: 0 - x if x.dtype.kind == "u" else -x)
_register_unary("log2", lambda x: unary("log", x) * (1 / math.log(2)))
_register_unary("log10", lambda x: unary("log", x) * (1 / math.log(10)))
_register_unary("exp2", lambda x: binary("pow", x.like(2), x))
_register_unary("bitwise_not logical_not", partial(unary, "not"))
_register_unary("relu", ops.Clamp(bounds=ops.RELU))
_register_unary("hardswish", partial(unary, "hard_swish"))
_register_unary("hardsigmoid", lambda x: ops.Clamp(bounds=(0, 1))(x * (1 / 6) + 0.5))
_register_unary("mish", lambda x: x * unary("tanh", unary("softplus", x)))


@operator("sign")
def sign(x: Value) -> Value:
    """That of NaN is 0."""
    return x if x.dtype == bool else _select(isnan(x), x.like(0), unary("sign", x))


@operator("isnan")
def isnan(x: Value) -> Value:
    return binary("not_equal", x, x)


@operator("isinf")
def isinf(x: Value) -> Value:
    return binary("equal", unary("abs", x), math.inf) if x.dtype.kind == "f" else isnan(x)


@operator("gelu")
def gelu(x: Value, *, approximate: str) -> Value:
    return unary("gelu_tanh" if approximate == "tanh" else "gelu", x)


@operator("leaky_relu")
def leaky_relu(x: Value, slope: float) -> Value:
    return binary("prelu", x, slope)


@operator("prelu")
def prelu(x: Value, slopes: Value) -> Value:
    return binary("prelu", x, reshape(slopes, (-1,) + (1,) * (x.rank - 2) if x.rank > 1 else ()))


@operator("elu")
def elu(x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    if input_scale == 1 and alpha >= 0:
        return _times(binary("prelu", unary("elu", x), alpha), scale)
    return _select(binary("greater", x, 0), x, elementary.expm1(x * input_scale) * alpha) * scale


@operator("hardtanh clamp clamp.Tensor")
def clamp(x: Value, low: Operand | None, high: Operand | None, *, result: DType) -> Value:
    x = cast(x, result)
    bounds: Any = (-math.inf if low is None else low, math.inf if high is None else high)
    if result.kind == "f" and all(isinstance(bound, int | float) for bound in bounds) and bounds[0] <= bounds[1]:
        return ops.Clamp(bounds=bounds)(x)
    x = x if low is None else _combine("max", x, low, result)
    return x if high is None else _combine("min", x, high, result)


@operator("clamp_min clamp_min.Tensor")
def clamp_min(x: Value, low: Operand, *, result: DType) -> Value:
    return clamp(x, low, None, result=result)


@operator("clamp_max clamp_max.Tensor")
def clamp_max(x: Value, high: Operand, *, result: DType) -> Value:
    return clamp(x, None, high, result=result)


_ON_BOOLS: dict[str, BinaryFunction] = {"add": "or", "max": "or", "mul": "and", "min": "and"}


def _combine(
    function: BinaryFunction, a: Operand, b: Operand, dtype: DType, output: ElementType | None = None
) -> Value:
    if dtype == "float16" and function in ("add", "sub", "mul", "div") and not isinstance(b, Value):
        # PyTorch does not round a number to half precision before it uses it.
        return cast(binary(function, cast(a, "float32"), cast(b, "float32")), dtype)
    function = _ON_BOOLS.get(function, function) if dtype == "bool" else function
    return ops.Binary(function=function, output=output)(cast(a, dtype), cast(b, dtype))


def _times(x: Value, factor: float) -> Value:
    return x if not isinstance(factor, sizes.Size) and factor == 1 else _combine("mul", x, factor, x.dtype)


@operator("add.Tensor")
def add(a: Operand, b: Operand, *, alpha: float = 1, result: DType, output: ElementType | None = None) -> Value:
    return _combine("add", a, _times(cast(b, result), alpha) if alpha != 1 else b, result, output)


@operator("sub.Tensor")
def sub(a: Operand, b: Operand, *, alpha: float = 1, result: DType, output: ElementType | None = None) -> Value:
    return _combine("sub", a, _times(cast(b, result), alpha) if alpha != 1 else b, result, output)


@operator("add.Scalar")
def add_number(a: Value, b: float, alpha: float, *, result: DType) -> Value:
    return add(a, b, alpha=alpha, result=result)


@operator("sub.Scalar")
def sub_number(a: Value, b: float, alpha: float, *, result: DType) -> Value:
    return sub(a, b, alpha=alpha, result=result)


@operator("mul.Tensor mul.Scalar")
def mul(a: Operand, b: Operand, *, result: DType, output: ElementType | None = None) -> Value:
    return _combine("mul", a, b, result, output)


@operator("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode")
def div(a: Operand, b: Operand, *, rounding_mode: str | None = None, result: DType) -> Value:
    if rounding_mode == "floor":
        return floor_divide(a, b, result=result)
    quotient = _combine("div", a, b, result)
    return _rounding("trunc", quotient) if rounding_mode else quotient


@operator("floor_divide floor_divide.Scalar")
def floor_divide(a: Operand, b: Operand, *, result: DType) -> Value:
    a, b = cast(a, result), cast(b, result)
    if result.kind != "f":
        return binary("floor_div", a, b)
    # As in Python, 1 // 0.1 is 9: the quotient of what is left without the remainder.
    whole = unary("round", (a - binary("floor_mod", a, b)) / b)
    return _select(binary("equal", b, 0), a / b, whole)


@operator("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar")
def power(a: Operand, b: Operand, *, result: DType) -> Value:
    x = cast(a, result)
    if isinstance(b, int | float) and result.kind == "f":
        if b in (2, 3):
            return x * x if b == 2 else x * x * x
        if b in _POWERS:
            return unary(_POWERS[b], x)
    return binary("pow", x, cast(b, result))


_POWERS: dict[float, UnaryFunction] = {0.5: "sqrt", -0.5: "rsqrt", -1: "reciprocal"}


def _register_binary(function: BinaryFunction, names: str) -> None:
    def lower(a: Operand, b: Operand, *, result: DType) -> Value:
        return _combine(function, a, b, result)

    operator(names)(lower)


def _register_comparison(function: BinaryFunction, name: str) -> None:
    def lower(a: Value, b: Operand, *, common: DType) -> Value:
        return _combine(function, a, b, common)

    operator(f"{name}.Tensor {name}.Scalar")(lower)


_register_binary("max", "maximum")
_register_binary("min", "minimum")
_register_binary("atan2", "atan2")
_register_binary("floor_mod", "remainder.Tensor remainder.Scalar remainder.Scalar_Tensor")
_register_binary("trunc_mod", "fmod.Tensor fmod.Scalar")
_register_binary("and", "bitwise_and.Tensor bitwise_and.Scalar logical_and")
_register_binary("or", "bitwise_or.Tensor bitwise_or.Scalar logical_or")
_register_binary("xor", "bitwise_xor.Tensor bitwise_xor.Scalar logical_xor")
_register_binary("shift_left", "bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar __lshift__.Scalar")
_register_binary("shift_right", "bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar __rshift__.Scalar")
_register_comparison("equal", "eq")
_register_comparison("not_equal", "ne")
_register_comparison("less", "lt")
_register_comparison("less_equal", "le")
_register_comparison("greater", "gt")
_register_comparison("greater_equal", "ge")


@operator("where.self")
def where(condition: Value, a: Value, b: Value, *, result: DType) -> Value:
    return _select(cast(condition, "bool"), cast(a, result), cast(b, result))


@operator("masked_fill.Scalar masked_fill.Tensor")
def masked_fill(x: Value, mask: Value, filler: Operand) -> Value:
    return _select(mask, cast(filler, x.dtype), x)
