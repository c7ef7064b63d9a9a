"""Rewrites that find layer norm and softmax where exporters spell them out, with any reshapes in between."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from neurun import ops
from neurun.ir.graph import Node
from neurun.ir.sizes import is_fixed
from neurun.ir.value import Call, Value, constant
from neurun.passes.matching import channel_vector, either_way, is_real, operands, shifted, unreshaped
from neurun.passes.rewrite import Rewrite, Uses
from neurun.recipes.basic import binary, convert, reshape
from neurun.recipes.elementary import log1p


def _same(a: Value, b: Value) -> bool:
    return unreshaped(a) is unreshaped(b)


def _is_column(value: Value, x: Value) -> bool:
    """Whether it has one element for each row of x, placed to broadcast along that row."""
    return (
        x.rank > 0 and value.shape == (*x.shape[:-1], 1)[-value.rank :] and value.type.size * x.shape[-1] == x.type.size
    )


def _reduced(value: Value, function: str, width: int) -> Value | None:
    """The tensor whose rows of `width` elements `value` is the reduction of."""
    match unreshaped(value).producer:
        case Call(op=ops.Reduce() as op, inputs=(x,)) if op.function == function and x.rank - 1 in op.axes:
            return x if op.count(x.type) == x.shape[-1] == width else None
    return None


def _less_own(value: Value, statistic: str, function: str = "sub") -> Value | None:
    """x, if `value` is that function of x and a statistic of each of its rows."""
    pair = operands(unreshaped(value), function)
    if not pair or not _is_column(pair[1], pair[0]):
        return None
    source = _reduced(pair[1], statistic, pair[0].shape[-1])
    return pair[0] if source and _same(source, pair[0]) else None


def _epsilon(value: Value, x: Value) -> float | None:
    """What `value` adds to the variance of the rows of x."""
    variance, epsilon = shifted(unreshaped(value)) or (value, 0.0)
    if not math.isfinite(epsilon) or not (squares := _reduced(variance, "mean", x.shape[-1])):
        return None
    centered = operands(unreshaped(squares), "square")
    source = _less_own(centered[0], "mean") if centered else _less_own(squares, "mean", "squared_difference")
    return epsilon if source and _same(source, x) and source.shape[-1] == x.shape[-1] else None


def recognise_layer_norm(op: ops.Binary, node: Node, uses: Uses) -> Value | None:
    """(x - mean) / deviation. A scale and bias that follow are fused later."""
    (y,) = node.outputs
    if op.function not in ("mul", "div") or op.clamp or not is_real(y):
        return None
    for centered, factor in either_way(y, "mul") if op.function == "mul" else [node.inputs]:
        root = operands(unreshaped(factor), "rsqrt" if op.function == "mul" else "sqrt")
        x = _less_own(centered, "mean") if root and _is_column(factor, centered) else None
        if x and x.shape[-1] == y.shape[-1] and is_fixed(y.shape[-1]) and (epsilon := _epsilon(root[0], x)) is not None:
            scale, bias = (constant(np.full(x.shape[-1], number, x.dtype)) for number in (1, 0))
            return reshape(ops.LayerNorm(epsilon=epsilon)(x, scale, bias), y.shape)
    return None


def recognise_distributed_layer_norm(op: ops.Binary, node: Node, uses: Uses) -> Value | None:
    """x * gain + (bias - mean * gain), where gain is scale / deviation: what Keras exports."""
    (y,) = node.outputs
    if op.function != "add" or not is_real(y) or not y.rank:
        return None
    for gained, shift in either_way(y, "add"):
        for x, gain in either_way(gained, "mul"):
            if x.shape == y.shape and gain.shape == shift.shape and (bias := _bias(shift, x, gain)):
                for epsilon, scale in _gains(gain, x):
                    return ops.LayerNorm(epsilon=epsilon)(x, scale, bias)
    return None


def _bias(shift: Value, x: Value, gain: Value) -> Value | None:
    """The bias, if `shift` is a bias less the gain times the mean of the rows of x."""
    if not (difference := operands(unreshaped(shift), "sub")):
        return None
    for mean, other in either_way(difference[1], "mul"):
        source = _reduced(mean, "mean", x.shape[-1])
        by_row = _is_column(shift, x) and mean.shape == other.shape and difference[0].type.size == 1
        by_element = _is_column(mean, x) and other is gain and shift is unreshaped(shift)
        if source and _same(source, x) and _same(other, gain) and (by_row or by_element):
            return channel_vector(difference[0], x.shape[-1])
    return None


def _gains(gain: Value, x: Value) -> Iterator[tuple[float, Value]]:
    """The epsilon and the scale, if `gain` is a scale over the deviation of the rows of x."""
    for inverse, factor in [(gain, constant(1, x.dtype)), *either_way(gain, "mul")]:
        root = operands(unreshaped(inverse), "rsqrt") if _is_column(inverse, x) else ()
        if root and (epsilon := _epsilon(root[0], x)) is not None and (scale := channel_vector(factor, x.shape[-1])):
            yield epsilon, scale


def recognise_softmax(op: ops.Binary, node: Node, uses: Uses) -> Value | None:
    """exp(x - max), over its sum."""
    (y,) = node.outputs
    weights = _less_own(y, "sum", "div") if op.function == "div" and is_real(y) else None
    if not weights or not (exponent := operands(weights, "exp")) or not (x := _less_own(exponent[0], "max")):
        return None
    return reshape(ops.Softmax()(x), y.shape) if x.shape[-1] == y.shape[-1] else None


def keep_small_terms(op: ops.Unary, node: Node, uses: Uses) -> Value | None:
    """In log(sum(exp(x - max))), the greatest term is 1, and adding it would round away the others.

    A confident prediction's log-probability consists of nothing else.
    """
    if op.function != "log" or not is_real(node.inputs[0]):
        return None
    match node.inputs[0].producer:
        case Call(op=ops.Reduce(function="sum") as add_up, inputs=(terms,)) if exponent := operands(terms, "exp"):
            x, greatest = operands(exponent[0], "sub") or (terms, terms)
        case _:
            return None
    find_greatest = add_up.replace(function="max", keep_dims=True)
    if not greatest.producer or (greatest.producer.op, greatest.producer.inputs) != (find_greatest, (x,)):
        return None
    is_greatest = binary("equal", exponent[0], 0)
    others = add_up(ops.Select()(is_greatest, terms.like(0), terms))
    return log1p(others + (add_up(convert(is_greatest, terms.element)) - 1))


REWRITES: list[Rewrite] = [recognise_layer_norm, recognise_distributed_layer_norm, recognise_softmax, keep_small_terms]
