"""Elementary functions that are made of others, and stay precise near zero."""

from __future__ import annotations

import math

from neurun import ops
from neurun.ir.value import Value
from neurun.recipes.basic import binary, unary


def expm1(x: Value) -> Value:
    """Near zero, x / log(exp(x)) cancels the rounding error of exp(x)."""
    grown = unary("exp", x)
    corrected = ops.Select()(binary("equal", grown, 1), x, (grown - 1) * (x / unary("log", grown)))
    return ops.Select()(binary("less", unary("abs", x), 1), corrected, grown - 1)


def log1p(x: Value) -> Value:
    """Near zero, x / ((1 + x) - 1) cancels the rounding error of 1 + x."""
    total = x + 1
    plain = unary("log", total)
    corrected = ops.Select()(binary("equal", total, 1), x, plain * (x / (total - 1)))
    return ops.Select()(binary("less", x, 1), corrected, plain)


def tan(x: Value) -> Value:
    return unary("sin", x) / unary("cos", x)


def asin(x: Value) -> Value:
    return binary("atan2", x, unary("sqrt", (1 - x) * (1 + x)))


def acos(x: Value) -> Value:
    return binary("atan2", unary("sqrt", (1 - x) * (1 + x)), x)


def atan(x: Value) -> Value:
    return binary("atan2", x, 1)


def sinh(x: Value) -> Value:
    return (expm1(x) - expm1(-x)) * 0.5


def cosh(x: Value) -> Value:
    return (unary("exp", x) + unary("exp", -x)) * 0.5


# From here on, x * x + 1 rounds to x * x even in float64, and squaring may overflow.
_HUGE = 2.0**28


def asinh(x: Value) -> Value:
    size = unary("abs", x)
    moderate = log1p(size + x * x / (1 + unary("sqrt", x * x + 1)))
    return unary("sign", x) * ops.Select()(binary("less", size, _HUGE), moderate, unary("log", size) + math.log(2))


def acosh(x: Value) -> Value:
    moderate = log1p(x - 1 + unary("sqrt", x - 1) * unary("sqrt", x + 1))
    return ops.Select()(binary("less", x, _HUGE), moderate, unary("log", x) + math.log(2))


def atanh(x: Value) -> Value:
    return (log1p(x) - log1p(-x)) * 0.5
