"""Transcendental functions on float32, from arithmetic that every target has. Errors stay below 3e-7."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from neurun.formulas.expression import Expr, select

# Adding this leaves a float's nearest integer, plus the exponent's bias, in the low bits.
_ROUNDER = 1.5 * 2**23 + 127
_LN2_HIGH = 0.693359375
_LN2_LOW = math.log(2) - _LN2_HIGH

# Minimax fits, lowest power first: exp(r) on |r| <= ln(2) / 2, and the fourth root of erfc(x) on [0, 4].
_EXP = (1, 0.999999706, 0.499991481, 0.166676376, 0.0418981204, 0.00829029306)
_ROOT_OF_ERFC = (
    1, -0.282094926, -0.119363241, 0.0154391332, 0.0187149439, -0.00141544966, -0.00168648851, -4.63965853e-06,
    0.000241330126, -6.88278669e-05, 8.03111561e-06, -3.55415921e-07,
)  # fmt: skip


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.apply("muladd", x, coefficient)
    return total


def _reduced_exp(x: Expr) -> tuple[Expr, Expr]:
    """exp(x) as a factor near 1, and a power of two in the low bits of an int32."""
    shifted = x.apply("muladd", 1 / math.log(2), _ROUNDER)
    power = shifted - _ROUNDER
    rest = power.apply("muladd", -_LN2_LOW, power.apply("muladd", -_LN2_HIGH, x))
    return _polynomial(rest, _EXP), shifted.bitcast("int32")


def _two_to(biased: Expr) -> Expr:
    return biased.apply("shl", 23).bitcast("float32")


def _bounded_exp(x: Expr) -> Expr:
    """For x from -88, which gives 0, to 89, which gives infinity. Inexact within 1 of either end."""
    factor, biased = _reduced_exp(x)
    return factor * _two_to(biased)


def exp_of_negative(x: Expr) -> Expr:
    return _bounded_exp(x.clamp(-88, math.inf))


def exp(x: Expr) -> Expr:
    # Scaling in two steps reaches the subnormal numbers and the largest ones.
    factor, biased = _reduced_exp(x.clamp(-105, 90))
    power = biased - x.like(_ROUNDER).bitcast("int32")
    half = power.apply("shr", 1)
    return factor * _two_to(half + 127) * _two_to(power - half + 127)


def sigmoid(x: Expr) -> Expr:
    return 1 / (_bounded_exp((-x).clamp(-88, 89)) + 1)


def _with_sign_of(x: Expr, magnitude: Expr) -> Expr:
    return (magnitude.bitcast("uint32") | (x.bitcast("uint32") & 1 << 31)).bitcast("float32")


def tanh(x: Expr) -> Expr:
    series = x * _polynomial(x * x, (1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835))
    decay = exp_of_negative(abs(x) * -2)
    return select(abs(x) < 0.25, series, _with_sign_of(x, (1 - decay) / (decay + 1)))


def erf(x: Expr) -> Expr:
    root = _polynomial(abs(x).clamp(-math.inf, 4), _ROOT_OF_ERFC)
    square = root * root
    return _with_sign_of(x, square.apply("muladd", -square, 1))


def log(x: Expr) -> Expr:
    subnormal = x < 2.0**-126
    bits = select(subnormal, x * 2.0**24, x).bitcast("int32")
    # The mantissa is taken between sqrt(1/2) and sqrt(2), where the series of atanh converges fast.
    power = (bits - x.like(math.sqrt(0.5)).bitcast("int32")).apply("shr", 23)
    mantissa = (bits - power.apply("shl", 23)).bitcast("float32")
    ratio = (mantissa - 1) / (mantissa + 1)
    series = ratio * _polynomial(ratio * ratio, (2, 2 / 3, 2 / 5, 2 / 7, 2 / 9))
    result = (power.cast("float32") - select(subnormal, x.like(24), 0)).apply("muladd", math.log(2), series)
    special = select(x.apply("eq", 0), x.like(-math.inf), select(x < 0, x.like(math.nan), x))
    return select((x > 0) & (x < math.inf), result, special)


EXPANSIONS: dict[str, Callable[[Expr], Expr]] = {"exp": exp, "sigmoid": sigmoid, "tanh": tanh, "erf": erf, "log": log}
