"""Formulas on NumPy arrays: the meaning of each primitive."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from neurun.formulas.expression import Formula, Term
from neurun.ir.types import Array, DType, integer_range


def _divide(a: Array, b: Array) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _cast(x: Array, dtype: DType) -> Any:
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return x.astype(dtype)
    low, high = integer_range(dtype)
    x = x.astype(np.float64)
    inside = np.where((x > low) & (x < high), x, 0).astype(dtype)
    return np.where(x <= low, dtype.type(low), np.where(x >= high, dtype.type(high), inside))


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "neg": np.negative, "abs": np.abs,
    "div": _divide, "fmod": np.fmod, "muladd": lambda a, b, c: a * b + c,
    "min": np.minimum, "max": np.maximum,
    "sqrt": np.sqrt, "floor": np.floor, "ceil": np.ceil, "trunc": np.trunc, "round": np.rint,
    "exp": np.exp, "log": np.log, "tanh": np.tanh, "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": np.frompyfunc(math.erf, 1, 1), "sin": np.sin, "cos": np.cos, "pow": np.power, "atan2": np.arctan2,
    "lt": np.less, "le": np.less_equal, "eq": np.equal, "ne": np.not_equal, "select": np.where,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert,
    "shl": np.left_shift, "shr": np.right_shift, "narrow": np.asarray,
}  # fmt: skip


def _compute(term: Term, arguments: list[Array]) -> Any:
    match term.primitive:
        case "const":
            return term.payload
        case "cast":
            return _cast(arguments[0], term.dtype)
        case "bitcast":
            return arguments[0].view(term.dtype)
        case "clamp":
            return np.clip(arguments[0], *term.payload)
        case "round_into":
            low, high = term.payload
            return np.rint(np.fmin(np.fmax(arguments[0], low), high))
        case "lookup":
            return np.frombuffer(term.payload, term.dtype)[arguments[0]]
    return _FUNCTIONS[term.primitive](*arguments)


def evaluate(formula: Formula, *operands: Array) -> Array:
    """The operands broadcast against each other."""
    with np.errstate(all="ignore"):
        return formula.render(operands, lambda term, args: np.asarray(_compute(term, args), term.dtype))
