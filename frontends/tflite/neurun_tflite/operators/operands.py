"""Reading parameters from operands and options."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeVar

import numpy as np

from neurun import ElementType, Padding, Quantization, Value, ops
from neurun.errors import Invalid, Unsupported
from neurun.recipes.basic import convert, reinterpret
from neurun_tflite.records import Use

T = TypeVar("T")

_LONGEST_PARAMETER = 1 << 16
CLAMPS = {0: None, 1: ops.RELU, 2: ops.RELU1, 3: ops.RELU6}
_PADDINGS = {0: Padding.same(), 1: Padding.valid()}


def integers(value: Value, count: int | None = None) -> tuple[int, ...]:
    """The contents of an operand that holds sizes, axes or positions."""
    if value.dtype.kind not in "iu" or value.type.size > _LONGEST_PARAMETER or count not in (None, value.type.size):
        raise Invalid(f"expected {'a few' if count is None else count} integers, got {value.type}")
    return tuple(value.known().reshape(-1).tolist())


def integer(value: Value) -> int:
    return integers(value, 1)[0]


def number(value: Value) -> float:
    if value.type.size != 1 or value.dtype.kind == "c":
        raise Invalid(f"expected one number, got {value.type}")
    scalar: float = value.known().item()
    return scalar


def pairs(value: Value, count: int) -> tuple[tuple[int, int], ...]:
    flat = integers(value, 2 * count)
    return tuple(zip(flat[::2], flat[1::2], strict=True))


def listed(use: Use, key: str) -> tuple[int, ...]:
    """An option that is a vector."""
    vector = use.options[key]
    return tuple(vector.tolist()) if isinstance(vector, np.ndarray) else ()


def choice(use: Use, key: str, meanings: Mapping[int, T]) -> T:
    """The meaning of an option that is an enumeration."""
    code = use.options[key]
    if not isinstance(code, int) or code not in meanings:
        raise Unsupported(f"{use.name} with {key} = {code} is not supported")
    return meanings[code]


def fused_clamp(use: Use) -> tuple[float, float] | None:
    return choice(use, "FusedActivationFunction", CLAMPS)


def padding(use: Use) -> Padding:
    return choice(use, "Padding", _PADDINGS)


def real(x: Value) -> Value:
    """A quantized tensor as float32; any other as it is."""
    return convert(x, "float32") if x.quantization else x


def index(x: Value) -> Value:
    """Positions in a type that the core indexes with."""
    if x.dtype.kind not in "iu":
        raise Invalid(f"indices must be integers, got {x.element}")
    plain = reinterpret(x, ElementType(x.dtype))
    return plain if x.dtype == "int64" else convert(plain, "int32")


def factor_for(x: Value, weights: Value) -> Value:
    """Weights as `x` can be multiplied with them: a float input gets narrower weights widened."""
    return convert(hybrid_weights(weights), x.element) if x.dtype.kind == "f" else weights


def hybrid_weights(weights: Value) -> Value:
    """Early dynamic-range models store symmetric int8 weights under the type uint8."""
    if weights.dtype == "uint8" and (q := weights.quantization):
        return reinterpret(weights, ElementType("int8", Quantization(q.scales, 0, q.axis)))
    return weights
