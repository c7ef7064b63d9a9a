"""Elementary functions that stay precise near zero."""

from __future__ import annotations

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
