"""Distributions made from the uint32 vectors of RandomWords, the way TensorFlow makes them."""

from __future__ import annotations

import math

from neurun import ops
from neurun.errors import Invalid
from neurun.ir.value import Value, constant
from neurun.ops.checks import require_float
from neurun.recipes.basic import binary, convert, reshape, unary
from neurun.recipes.shapes import expand_dims, stack, unstack


def uniform(words: Value) -> Value:
    """A float32 from 0 up to 1 for each word."""
    return convert(convert(binary("and", words, (1 << 23) - 1), "int32"), "float32") * 2.0**-23


def normal(words: Value) -> Value:
    """A standard normal float32 for each of an even number of words, by the Box-Muller transform."""
    first, second = unstack(reshape(uniform(words), (words.type.size // 2, 2)), 1)
    radius, angle = unary("sqrt", unary("log", binary("max", first, 1e-7)) * -2), second * math.tau
    return reshape(stack([unary("sin", angle) * radius, unary("cos", angle) * radius], 1), words.shape)


def multinomial(logits: Value, words: Value) -> Value:
    """int32 classes [B, samples] from logits [B, C] and B * samples * 2 words. Only finite logits can be drawn."""
    batch, classes = logits.type.require_axes("BC")
    require_float(logits.type)
    if not batch or not classes:
        raise Invalid(f"there is nothing to draw from {logits.type}")
    high, low = unstack(reshape(convert(words, "int64"), (batch, words.type.size // 2 // batch, 2)), 2)
    draws = convert(binary("and", high, (1 << 20) - 1) * (1 << 32) + low, "float64") * 2.0**-52
    wide = convert(logits, "float64")
    finite = ops.Select()(binary("less", wide, math.inf), wide, constant(-math.inf, "float64"))
    totals = ops.CumSum()(ops.Softmax()(finite))
    passed = binary("less_equal", expand_dims(totals, 1), expand_dims(draws, 2))
    return binary("min", ops.Reduce(function="sum", axes=(2,))(convert(passed, "int32")), classes - 1)
