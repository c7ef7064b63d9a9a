"""The rewrite that finds activations which exporters spell out: SiLU, GELU and hard-swish."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from numpy.polynomial import polynomial as poly

from neurun import ops
from neurun.formulas.functions import UnaryFunction
from neurun.ir.graph import Node
from neurun.ir.value import Call, Value
from neurun.passes.fusing import LARGEST_MOVED_ADDEND
from neurun.passes.matching import either_way, is_real, scalar, scaled, shifted
from neurun.passes.rewrite import Rewrite, Uses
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
    product, outer = scaled(y) or (y, 1.0)
    for factor, gated in either_way(product, "mul"):
        gate, weight, offset = _affine(gated)
        for x, inner in [(factor, 1.0), *filter(None, [scaled(factor)])]:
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


def _affine(value: Value) -> tuple[Value, float, float]:
    """A tensor, a weight and an offset."""
    value, outer = scaled(value) or (value, 1.0)
    value, offset = shifted(value) or (value, 0.0)
    value, inner = scaled(value) or (value, 1.0)
    return value, outer * inner, outer * offset


def _polynomial(value: Value, x: Value, depth: int = 6) -> Sequence[float] | None:
    """The coefficients, from the constant term up, if `value` is a small polynomial in x."""
    if value is x:
        return (0.0, 1.0)
    if (number := scalar(value)) is not None:
        return (number,) if abs(number) <= LARGEST_MOVED_ADDEND else None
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


REWRITES: list[Rewrite] = [recognise_activation]
