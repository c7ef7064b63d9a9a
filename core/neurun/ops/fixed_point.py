"""The activations of an integer LSTM, with the rounding errors that gemmlowp's 16-bit arithmetic gives them.

Those reach a dozen steps, and Android's conformance tests allow one.
"""

from __future__ import annotations

import math
from functools import cache
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from neurun.errors import Invalid
from neurun.formulas.expression import Expr
from neurun.formulas.numbers import every_value
from neurun.ir.types import Array, ElementType, TensorType, quantized
from neurun.ops.elementwise import Elementwise, Operand

_ONE = 32767


class FixedPointActivation(Elementwise):
    """int16 with `integer_bits` before the point, whatever its scale, to int16 with none, as gemmlowp rounds it."""

    function: Literal["sigmoid", "tanh"]
    integer_bits: Annotated[int, Field(ge=0, le=6)]

    def infer(self, x: TensorType) -> TensorType:
        if x.dtype != "int16":
            raise Invalid(f"expected int16, got {x.element}")
        x.require_per_tensor()
        return x.with_element(quantized("int16", 2**-15))

    def unranked_types(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return (self.infer(inputs[0]),)

    def expression(self, output: ElementType, x: Operand) -> Expr:
        return x[0].lookup(_table(self.function, self.integer_bits))


@cache
def _table(function: str, integer_bits: int) -> Array:
    x = every_value(np.dtype("int16")).astype(np.int32)
    negatives = -np.arange(32769, dtype=np.int32)
    if function == "sigmoid":
        upper = _saturated(_twice_reciprocal(_exp(negatives, integer_bits)) * 2)[abs(x)]
        return np.select([x > 0, x < 0], [upper, _ONE - upper], 1 << 14).astype(np.int16)
    upper = _saturated((_twice_reciprocal(_exp(negatives, integer_bits + 1)) - (1 << 13)) * 4)[abs(x)]
    return np.asarray(np.sign(x) * upper, np.int16)


def _exp(x: Array, integer_bits: int) -> Array:
    """Of x <= 0: a Taylor series around -1/8 for the last quarter, times a constant for each higher bit."""
    fraction_bits = 15 - integer_bits
    quarter = 1 << fraction_bits - 2
    last = (x & quarter - 1) - quarter
    t = (last << integer_bits) + (1 << 12)
    square = _times(t, t)
    tail = _shifted(_times(_shifted(_times(square, square), 2) + _times(square, t), _fixed(1 / 3)) + square, 1)
    center = _fixed(math.exp(-1 / 8))
    result = _saturated(center + _times(t + tail, center))
    for power in range(-2, integer_bits):
        is_set = (last - x) & 1 << fraction_bits + power
        result = np.where(is_set, _times(result, _fixed(math.exp(-(2.0**power)))), result)
    return np.where(x == 0, _ONE, result)


def _twice_reciprocal(x: Array) -> Array:
    """2 / (1 + x) with two integer bits, by three steps of Newton's method."""
    half_sum = (x + _ONE + 1) >> 1
    estimate = _fixed(48 / 17 / 4) + _times(half_sum, _fixed(-32 / 17 / 4))
    for _ in range(3):
        estimate = estimate + _saturated(_times(estimate, (1 << 13) - _times(half_sum, estimate)) * 4)
    return estimate


def _fixed(number: float) -> int:
    return round(number * (1 << 15))


def _times(a: Array, b: Array | int) -> Array:
    return np.asarray(np.right_shift(a * b + (1 << 14), 15))


def _shifted(x: Array, bits: int) -> Array:
    """Halves round away from zero."""
    return np.asarray(np.sign(x) * ((abs(x) + (1 << bits - 1)) >> bits))


def _saturated(x: Array) -> Array:
    return np.clip(x, -_ONE - 1, _ONE)
