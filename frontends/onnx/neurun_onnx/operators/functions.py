"""Activations and elementary functions."""

from __future__ import annotations

import math
from typing import Literal

from neurun import Value, ops
from neurun.recipes import elementary
from neurun.recipes.basic import binary, unary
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


for _name in ("Expm1", "Log1p", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"):
    operator(_name)(getattr(elementary, _name.lower()))
