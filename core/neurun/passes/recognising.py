"""Rewrites that find functions which exporters spell out: activations, layer norm and softmax."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.polynomial import polynomial as poly

from neurun import ops
from neurun.compiler.rewriting import Rewrite, Uses
from neurun.formulas.functions import UnaryFunction
from neurun.ir.graph import Node
from neurun.ir.value import Call, Value, constant
from neurun.passes.matching import channel_vector, either_way, is_real, operands, scalar
from neurun.recipes.basic import unary

_GELU_SLOPE = math.sqrt(2 / math.pi)


class _Gate(NamedTuple):
    """`activation` is x * (weight * g(p(x)) + offset), for a function g and a polynomial p."""

    activation: UnaryFunction
    weight: float
    offset: float
    polynomial: tuple[float, ...]


_GATES = {
    "sigmoid": _Gate("silu", 1, 0, (0, 1)),
    "erf": _Gate("gelu", 0.5, 0.5, (0, math.sqrt(0.5))),
    "tanh": _Gate("gelu_tanh", 0.5, 0.5, (0, _GELU_SLOPE, 0, _GELU_SLOPE * 0.044715)),
}


def recognise_activation(op: ops.Binary, node: Node, uses: Uses) -> Value | None:
    """A tensor times a gate on itself, however the constants are spread over the two."""
    (y,) = node.outputs
    if op.function not in ("mul", "div") or not is_real(y):
        return None
    product, outer = _scaled(y) or (y, 1.0)
    for factor, gated in either_way(product, "mul"):
        gate, weight, offset = _affine(gated)
        for x, inner in [(factor, 1.0), *filter(None, [_scaled(factor)])]:
            activation = _gate_activation(x, gate, weight * outer * inner, offset * outer * inner)
            if activation and x.shape == y.shape:
                return unary(activation, x)
    return None


def _gate_activation(x: Value, gate: Value, weight: float, offset: float) -> UnaryFunction | None:
    match gate.producer:
        case Call(op=ops.Unary(function=function), inputs=(argument,)) if function in _GATES:
            wanted, polynomial = _GATES[function], _polynomial(argument, x)
        case Call(op=ops.Clamp(bounds=(0, top)) | ops.Binary(clamp=(0, top)) as op, inputs=inputs) if top:
            wanted = _Gate("hard_swish", 1 / top, 0, (top / 2, top / 6))
            polynomial = _combined(op.function, inputs, x) if isinstance(op, ops.Binary) else _polynomial(inputs[0], x)
        case _:
            return None
    found, expected = (weight, offset, *(polynomial or ())), (wanted.weight, wanted.offset, *wanted.polynomial)
    same = len(found) == len(expected) and all(
        math.isclose(a, b, rel_tol=1e-6) for a, b in zip(found, expected, strict=True)
    )
    return wanted.activation if same else None


def _scaled(value: Value) -> tuple[Value, float] | None:
    """A tensor and the number that it is multiplied by."""
    for x, other in either_way(value, "mul"):
        if number := scalar(other):
            return x, number
    if (pair := operands(value, "div")) and (number := scalar(pair[1])):
        return pair[0], 1 / number
    return None


def _shifted(value: Value) -> tuple[Value, float] | None:
    """A tensor and the number that is added to it."""
    for x, other in either_way(value, "add"):
        if (number := scalar(other)) is not None:
            return x, number
    return None


def _affine(value: Value) -> tuple[Value, float, float]:
    """A tensor, a weight and an offset."""
    value, outer = _scaled(value) or (value, 1.0)
    value, offset = _shifted(value) or (value, 0.0)
    value, inner = _scaled(value) or (value, 1.0)
    return value, outer * inner, outer * offset


def _polynomial(value: Value, x: Value, depth: int = 6) -> Sequence[float] | None:
    """The coefficients, from the constant term up, if `value` is a small polynomial in x."""
    if value is x:
        return (0.0, 1.0)
    if (number := scalar(value)) is not None:
        return (number,) if math.isfinite(number) else None
    match value.producer if depth else None:
        case Call(op=ops.Unary(function="square"), inputs=(base,)):
            return _combined("mul", (base, base), x, depth - 1)
        case Call(op=ops.Binary(function=function, clamp=None), inputs=inputs):
            return _combined(function, inputs, x, depth - 1)
    return None


def _combined(function: str, inputs: Sequence[Value], x: Value, depth: int = 6) -> Sequence[float] | None:
    if not (a := _polynomial(inputs[0], x, depth)) or not (b := _polynomial(inputs[1], x, depth)):
        return None
    if function == "div":
        return [term / b[0] for term in a] if len(b) == 1 and b[0] else None
    combine = {"add": poly.polyadd, "mul": poly.polymul}.get(function)
    return combine(a, b).tolist() if combine else None


def recognise_layer_norm(op: ops.Binary, node: Node, uses: Uses) -> Value | None:
    """(x - mean) / deviation. A scale and bias that follow are fused later."""
    (y,) = node.outputs
    if op.function not in ("mul", "div") or not is_real(y):
        return None
    ways = [(centered, *operands(other, "rsqrt")) for centered, other in either_way(y, "mul")]
    if pair := operands(y, "div"):
        ways = [(pair[0], *operands(pair[1], "sqrt"))]
    for centered, *root in ways:
        if root and (x := _uncentered(centered)) and (epsilon := _epsilon(root[0], x)) is not None and x.type == y.type:
            channels = x.shape[-1]
            scale, bias = constant(np.ones(channels, x.dtype)), constant(np.zeros(channels, x.dtype))
            return ops.LayerNorm(epsilon=epsilon)(x, scale, bias)
    return None


def recognise_distributed_layer_norm(op: ops.Binary, node: Node, uses: Uses) -> Value | None:
    """x * gain + (bias - mean * gain), where gain is scale / deviation: what Keras exports."""
    (y,) = node.outputs
    if op.function != "add" or not is_real(y):
        return None
    for gained, shift in either_way(y, "add"):
        if not (difference := operands(shift, "sub")):
            continue
        for x, gain in either_way(gained, "mul"):
            if x.type == y.type and any(
                other is gain and _reduced(mean, "mean") is x for mean, other in either_way(difference[1], "mul")
            ):
                bias = channel_vector(difference[0], x.shape[-1])
                for epsilon, scale in _gains(gain, x):
                    return ops.LayerNorm(epsilon=epsilon)(x, scale, bias) if bias else None
    return None


def _gains(gain: Value, x: Value) -> Iterator[tuple[float, Value]]:
    """The epsilon and the scale, if `gain` is a scale over the deviation of x."""
    for inverse, factor in [(gain, constant(1, x.dtype)), *either_way(gain, "mul")]:
        root, scale = operands(inverse, "rsqrt"), channel_vector(factor, x.shape[-1])
        if root and scale and (epsilon := _epsilon(root[0], x)) is not None:
            yield epsilon, scale


def _reduced(value: Value, function: str) -> Value | None:
    """The tensor whose rows `value` is the reduction of."""
    match value.producer:
        case Call(op=ops.Reduce(keep_dims=True) as op, inputs=(x,)):
            return x if op.function == function and op.axes == (x.rank - 1,) else None
    return None


def _uncentered(value: Value, function: str = "sub") -> Value | None:
    """x, if `value` is that function of x and its mean."""
    pair = operands(value, function)
    return pair[0] if pair and _reduced(pair[1], "mean") is pair[0] else None


def _epsilon(value: Value, x: Value) -> float | None:
    """What `value` adds to the variance of the rows of x."""
    variance, epsilon = _shifted(value) or (value, 0.0)
    if not math.isfinite(epsilon) or not (squares := _reduced(variance, "mean")):
        return None
    centered = operands(squares, "square")
    source = _uncentered(centered[0]) if centered else _uncentered(squares, "squared_difference")
    return epsilon if source is x else None


def recognise_softmax(op: ops.Binary, node: Node, uses: Uses) -> Value | None:
    """exp(x - max), over its sum."""
    weights, total = node.inputs
    if op.function != "div" or not is_real(weights) or _reduced(total, "sum") is not weights:
        return None
    if (exponent := operands(weights, "exp")) and (pair := operands(exponent[0], "sub")):
        return ops.Softmax()(pair[0]) if _reduced(pair[1], "max") is pair[0] else None
    return None


REWRITES: list[Rewrite] = [
    recognise_activation,
    recognise_layer_norm,
    recognise_distributed_layer_norm,
    recognise_softmax,
]
