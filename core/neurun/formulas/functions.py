"""The named elementwise functions, on real numbers or plain integers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

from neurun.formulas.expression import Expr, Primitive, const, select

UnaryFunction = Literal[
    "abs", "neg", "sign", "square", "sqrt", "rsqrt", "reciprocal", "floor", "ceil", "round", "trunc",
    "exp", "log", "sin", "cos", "erf", "tanh", "sigmoid", "silu", "softplus", "elu", "hard_swish",
    "gelu", "gelu_tanh", "not",
]  # fmt: skip
BinaryFunction = Literal[
    "add", "sub", "mul", "div", "floor_div", "floor_mod", "trunc_mod", "pow", "atan2", "min", "max",
    "squared_difference", "prelu", "equal", "not_equal", "less", "less_equal", "greater", "greater_equal",
    "and", "or", "xor", "shift_left", "shift_right",
]  # fmt: skip
COMPARISONS = frozenset({"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"})


class Function(NamedTuple):
    kinds: str  # the NumPy dtype kinds it takes; quantized tensors count as "f"
    build: Callable[..., Expr]


def _primitive(kinds: str, name: Primitive) -> Function:
    return Function(kinds, lambda x, *others: x.apply(name, *others))


def _sign(x: Expr) -> Expr:
    positive = select(x > 0, x.like(1), x)
    return positive if x.dtype.kind == "u" else select(x < 0, x.like(-1), positive)


def _gelu_tanh(x: Expr) -> Expr:
    # (1 + tanh(t)) / 2 is sigmoid(2t).
    slope = 2 * math.sqrt(2 / math.pi)
    return x * (x * (x * x).apply("muladd", slope * 0.044715, slope)).apply("sigmoid")


def _divide(a: Expr, b: Expr) -> Expr:
    """Integers: towards zero, and 0 for a divisor of 0. Hardware traps on that and on MIN / -1."""
    if a.dtype.kind == "f":
        return a / b
    by_zero = b.apply("eq", 0)
    if a.dtype.kind == "u":
        return select(by_zero, b, a / select(by_zero, b.like(1), b))
    by_minus_one = b.apply("eq", -1)
    return select(by_zero | by_minus_one, a * b, a / select(by_zero | by_minus_one, b.like(1), b))


def _trunc_mod(a: Expr, b: Expr) -> Expr:
    return a.apply("fmod", b) if a.dtype.kind == "f" else select(b.apply("eq", 0), b, a - _divide(a, b) * b)


def _signs_differ(remainder: Expr, b: Expr) -> Expr:
    return remainder.apply("ne", 0) & (remainder < 0).apply("xor", b < 0)


def _floor_mod(a: Expr, b: Expr) -> Expr:
    remainder = _trunc_mod(a, b)
    return select(_signs_differ(remainder, b), remainder + b, remainder)


def _floor_div(a: Expr, b: Expr) -> Expr:
    if a.dtype.kind == "f":
        return (a / b).apply("floor")
    return _divide(a, b) - _signs_differ(_trunc_mod(a, b), b).cast(a.dtype)


def _power(a: Expr, b: Expr) -> Expr:
    if a.dtype.kind == "f":
        return a.apply("pow", b)
    result, square = a.like(1), a
    for bit in range(6):  # any larger power of a base above 1 overflows
        result = select((b & (1 << bit)).apply("ne", 0), result * square, result)
        square = square * square
    return select(((b < 0) | (b > 63)) & abs(a).apply("ne", 1), a.like(0), result)


def _shift(primitive: Primitive) -> Callable[[Expr, Expr], Expr]:
    """Counts outside the type's width shift every bit out."""

    def build(a: Expr, count: Expr) -> Expr:
        last = 8 * a.dtype.itemsize - 1
        inside = (count >= 0) & (count <= last)
        shifted = a.apply(primitive, select(inside, count, last))
        return shifted if primitive == "shr" and a.dtype.kind == "i" else select(inside, shifted, 0)

    return build


UNARY: dict[UnaryFunction, Function] = {
    "abs": _primitive("fiu", "abs"),
    "neg": _primitive("fi", "neg"),
    "sign": Function("fiu", _sign),
    "square": Function("fiu", lambda x: x * x),
    "sqrt": _primitive("f", "sqrt"),
    "rsqrt": Function("f", lambda x: 1 / x.apply("sqrt")),
    "reciprocal": Function("f", lambda x: 1 / x),
    "floor": _primitive("f", "floor"),
    "ceil": _primitive("f", "ceil"),
    "round": _primitive("f", "round"),
    "trunc": _primitive("f", "trunc"),
    "exp": _primitive("f", "exp"),
    "log": _primitive("f", "log"),
    "sin": _primitive("f", "sin"),
    "cos": _primitive("f", "cos"),
    "erf": _primitive("f", "erf"),
    "tanh": _primitive("f", "tanh"),
    "sigmoid": _primitive("f", "sigmoid"),
    "silu": Function("f", lambda x: x * x.apply("sigmoid")),
    "softplus": Function("f", lambda x: x.clamp(0, math.inf) + ((-abs(x)).apply("exp") + 1).apply("log")),
    "elu": Function("f", lambda x: select(x < 0, x.apply("exp") - 1, x)),
    "hard_swish": Function("f", lambda x: x * x.apply("muladd", 1 / 6, 0.5).clamp(0, 1)),
    "gelu": Function("f", lambda x: x * (x * math.sqrt(0.5)).apply("erf").apply("muladd", 0.5, 0.5)),
    "gelu_tanh": Function("f", _gelu_tanh),
    "not": _primitive("biu", "not"),
}

BINARY: dict[BinaryFunction, Function] = {
    "add": _primitive("fiu", "add"),
    "sub": _primitive("fiu", "sub"),
    "mul": _primitive("fiu", "mul"),
    "div": Function("fiu", _divide),
    "floor_div": Function("fiu", _floor_div),
    "floor_mod": Function("fiu", _floor_mod),
    "trunc_mod": Function("fiu", _trunc_mod),
    "pow": Function("fiu", _power),
    "atan2": _primitive("f", "atan2"),
    "min": _primitive("fiu", "min"),
    "max": _primitive("fiu", "max"),
    "squared_difference": Function("fiu", lambda a, b: (a - b) * (a - b)),
    "prelu": Function("fi", lambda x, slope: select(x < 0, x * slope, x)),
    "equal": _primitive("fiub", "eq"),
    "not_equal": _primitive("fiub", "ne"),
    "less": Function("fiub", lambda a, b: _ordered(a) < _ordered(b)),
    "less_equal": Function("fiub", lambda a, b: _ordered(a) <= _ordered(b)),
    "greater": Function("fiub", lambda a, b: _ordered(a) > _ordered(b)),
    "greater_equal": Function("fiub", lambda a, b: _ordered(a) >= _ordered(b)),
    "and": _primitive("biu", "and"),
    "or": _primitive("biu", "or"),
    "xor": _primitive("biu", "xor"),
    "shift_left": Function("iu", _shift("shl")),
    "shift_right": Function("iu", _shift("shr")),
}


def _ordered(x: Expr) -> Expr:
    return x.cast("uint8") if x.dtype == bool else x


def integer_sqrt(n: Expr) -> Expr:
    """floor(sqrt(n)) for int32 below 2**30, exact although devices round `sqrt` differently."""
    root = n.cast("float32").apply("sqrt").apply("round").cast("int32")
    return root - select(root * root > n, const(1, "int32"), 0)
