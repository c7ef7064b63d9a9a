"""An integer LSTM's layer normalisation. It rounds where Android's does, whose tests allow no other result."""

from __future__ import annotations

import math

import numpy as np

from neurun import ops
from neurun.ir.types import ElementType
from neurun.ir.value import Value, constant
from neurun.recipes.basic import binary, convert, reinterpret, stored, unary

# The mean, the normalised values and the bias have this many steps to a unit.
_FINE = 1 << 10


def integer_layer_norm(x: Value, weights: Value, bias: Value | None, output: ElementType) -> Value:
    """int16 rows [B, N], less their mean and over their deviation, times `weights`, plus `bias`, as int16."""
    add_up, count = ops.Reduce(function="sum", axes=(1,), keep_dims=True), x.shape[1]
    x = _wide(x)
    mean = add_up(x) * _FINE / count
    variance = binary("max", (add_up(x * x) * _FINE**2 / count - mean * mean) / _FINE**2, 1)
    # The quotient is first rounded with spare bits: one for each factor of 4 by which the variance exceeds 32.
    bits = add_up(convert(binary("greater_equal", variance, 32 << np.arange(2, 26, 2)), "int64"))
    spare = binary("shift_left", constant(1, "int64"), bits)
    deviation = _integer_root(variance * (1 << 30))
    normalised = _rounded_ratio(_rounded_ratio((x * _FINE - mean) * spare * (1 << 15), deviation), spare)
    result = normalised * _wide(weights) if bias is None else normalised * _wide(weights) + _wide(bias)
    steps = _rescaled(_rounded_ratio(result, constant(_FINE, "int64")), weights.element.scale / output.scale)
    return reinterpret(convert(ops.Clamp(bounds=(-32768, 32767))(steps), "int16"), output)


def _wide(x: Value) -> Value:
    return convert(stored(x), "int64")


def _integer_root(n: Value) -> Value:
    """floor(sqrt(n)), whichever way the device rounds the first guess."""
    guess = convert(unary("sqrt", convert(n, "float32")), "int64")
    root = (guess + n / guess) / 2
    return root - convert(binary("greater", root * root, n), "int64")


def _rescaled(x: Value, factor: float) -> Value:
    """Rounded once after the product with the mantissa, and again after the shift by the exponent."""
    mantissa, exponent = math.frexp(factor)
    shift = 31 - min(max(exponent, 0), 30)
    product = binary("shift_right", x * round(mantissa * (1 << 31)) + (1 << shift - 1), shift)
    return _rounded_ratio(product, constant(1 << min(max(-exponent, 0), 62), "int64"))


def _rounded_ratio(a: Value, b: Value) -> Value:
    return (a + unary("sign", a) * (b / 2)) / b
