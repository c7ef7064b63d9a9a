"""Activations, and the elementary functions that are made of others."""

from __future__ import annotations

import math
from typing import Literal

from neurun import Value, ops
from neurun.recipes.basic import binary, unary
from neurun.recipes.elementary import expm1, log1p
from neurun_onnx.operators.table import operator


@operator("Relu")
def relu(x: Value) -> Value:
    return ops.Clamp(bounds=ops.RELU)(x)


@operator("Clip")
def clip_by_attributes(x: Value, *, min: float = -math.inf, max: float = math.inf) -> Value:
    return clip(x, x.like(min), x.like(max))


@operator("Clip", since=11)
def clip(x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    x = x if low is None else binary("max", x, low)
    return x if high is None else binary("min", x, high)


@operator("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    return binary("prelu", x, alpha)


@operator("Elu")
def elu(x: Value, *, alpha: float = 1.0) -> Value:
    return binary("prelu", unary("elu", x), alpha)


@operator("HardSigmoid")
def hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return ops.Clamp(bounds=(0, 1))(x * alpha + beta)


@operator("Gelu")
def gelu(x: Value, *, approximate: Literal["none", "tanh"] = "none") -> Value:
    return unary("gelu" if approximate == "none" else "gelu_tanh", x)


operator("Expm1")(expm1)
operator("Log1p")(log1p)


@operator("Tan")
def tan(x: Value) -> Value:
    return unary("sin", x) / unary("cos", x)


@operator("Asin")
def asin(x: Value) -> Value:
    return binary("atan2", x, unary("sqrt", (1 - x) * (1 + x)))


@operator("Acos")
def acos(x: Value) -> Value:
    return binary("atan2", unary("sqrt", (1 - x) * (1 + x)), x)


@operator("Atan")
def atan(x: Value) -> Value:
    return binary("atan2", x, 1)


@operator("Sinh")
def sinh(x: Value) -> Value:
    return (expm1(x) - expm1(-x)) * 0.5


@operator("Cosh")
def cosh(x: Value) -> Value:
    return (unary("exp", x) + unary("exp", -x)) * 0.5


# From here on, x * x + 1 rounds to x * x even in float64, and squaring may overflow.
_HUGE = 2.0**28


@operator("Asinh")
def asinh(x: Value) -> Value:
    size = unary("abs", x)
    moderate = log1p(size + x * x / (1 + unary("sqrt", x * x + 1)))
    return unary("sign", x) * ops.Select()(binary("less", size, _HUGE), moderate, unary("log", size) + math.log(2))


@operator("Acosh")
def acosh(x: Value) -> Value:
    moderate = log1p(x - 1 + unary("sqrt", x - 1) * unary("sqrt", x + 1))
    return ops.Select()(binary("less", x, _HUGE), moderate, unary("log", x) + math.log(2))


@operator("Atanh")
def atanh(x: Value) -> Value:
    return (log1p(x) - log1p(-x)) * 0.5
