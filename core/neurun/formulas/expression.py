"""Scalar expressions, and the flat `Formula` that backends render."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from neurun.ir.types import Array, DType

T = TypeVar("T")

# Arguments share one dtype, which is the result's too, unless noted. Integer arithmetic wraps.
Primitive = Literal[
    "operand",  # payload: its position
    "const",  # payload: the number
    "add", "sub", "mul", "neg", "abs",
    "div",  # integers: towards zero; the divisor is neither 0 nor -1
    "fmod",  # floats; the sign of the dividend
    "muladd",  # a * b + c, with one rounding or two. Nothing else may be contracted
    "min", "max",  # NaN propagates
    "clamp",  # floats; payload: (low, high); NaN propagates
    "sqrt", "floor", "ceil", "trunc", "round",  # round: half to even
    "exp", "log", "tanh", "sigmoid", "erf", "sin", "cos", "pow", "atan2",
    "lt", "le", "eq", "ne",  # result: bool
    "select",  # (bool, a, b)
    "and", "or", "xor", "not",  # bools or integers
    "shl", "shr",  # the count is below the width; shr of a signed type is arithmetic
    "cast",  # integers wrap; float to integer truncates and saturates, NaN giving 0; to bool is != 0
    "bitcast",
    "round_into",  # float32 to int32; payload: (low, high); clamp, NaN giving low, then round half to even
    "narrow",  # int32 to a smaller integer type that holds the value
    "lookup",  # payload: a table's bytes, with an entry of the result's dtype for each value of a uint8 or uint16
]  # fmt: skip


@dataclass(eq=False, slots=True, repr=False)
class Expr:
    primitive: Primitive
    arguments: tuple[Expr, ...]
    dtype: DType
    payload: Any = None

    def like(self, other: Expr | float) -> Expr:
        return other if isinstance(other, Expr) else const(other, self.dtype)

    def apply(self, primitive: Primitive, *others: Expr | float) -> Expr:
        dtype = np.dtype(bool) if primitive in ("lt", "le", "eq", "ne") else self.dtype
        return Expr(primitive, (self, *map(self.like, others)), dtype)

    def cast(self, dtype: DTypeLike) -> Expr:
        return self if self.dtype == dtype else Expr("cast", (self,), np.dtype(dtype))

    def bitcast(self, dtype: DTypeLike) -> Expr:
        return self if self.dtype == dtype else Expr("bitcast", (self,), np.dtype(dtype))

    def clamp(self, low: float, high: float) -> Expr:
        return Expr("clamp", (self,), self.dtype, (float(low), float(high)))

    def lookup(self, table: Array) -> Expr:
        """`table` is indexed by this value's bits."""
        return Expr("lookup", (self.bitcast(f"u{self.dtype.itemsize}"),), table.dtype, table.tobytes())

    def __add__(self, other: Expr | float) -> Expr:
        return self.apply("add", other)

    def __sub__(self, other: Expr | float) -> Expr:
        return self.apply("sub", other)

    def __mul__(self, other: Expr | float) -> Expr:
        return self.apply("mul", other)

    def __truediv__(self, other: Expr | float) -> Expr:
        return self.apply("div", other)

    def __rsub__(self, other: float) -> Expr:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Expr:
        return self.like(other) / self

    def __neg__(self) -> Expr:
        return self.apply("neg")

    def __abs__(self) -> Expr:
        return self.apply("abs")

    def __lt__(self, other: Expr | float) -> Expr:
        return self.apply("lt", other)

    def __le__(self, other: Expr | float) -> Expr:
        return self.apply("le", other)

    def __gt__(self, other: Expr | float) -> Expr:
        return self.like(other) < self

    def __ge__(self, other: Expr | float) -> Expr:
        return self.like(other) <= self

    def __and__(self, other: Expr | int) -> Expr:
        return self.apply("and", other)

    def __or__(self, other: Expr | int) -> Expr:
        return self.apply("or", other)


def operand(position: int, dtype: DTypeLike) -> Expr:
    return Expr("operand", (), np.dtype(dtype), position)


def const(number: float, dtype: DTypeLike) -> Expr:
    with np.errstate(over="ignore"):
        value = np.asarray(number, dtype)
    if value.dtype.kind == "f" and value == 0 and np.signbit(value):
        return -const(0, dtype)  # As a payload it would equal 0.0, and so would the formulas that hold it.
    return Expr("const", (), value.dtype, value.item())


def select(condition: Expr, a: Expr, b: Expr | float) -> Expr:
    return Expr("select", (condition, a, a.like(b)), a.dtype)


class Term(NamedTuple):
    """One step of a formula; `arguments` are positions of earlier terms."""

    primitive: Primitive
    arguments: tuple[int, ...]
    dtype: DType
    payload: Any


@dataclass(frozen=True)
class Formula:
    """Terms in order of evaluation, with no repeats; the last is the result. Hashable, with a stable repr."""

    terms: tuple[Term, ...]

    @classmethod
    def of(cls, result: Expr) -> Formula:
        terms: list[Term] = []
        positions: dict[Expr, int] = {}
        equal: dict[Term, int] = {}

        def visit(expr: Expr) -> int:
            if expr not in positions:
                term = Term(expr.primitive, tuple(map(visit, expr.arguments)), expr.dtype, expr.payload)
                positions[expr] = equal.setdefault(term, len(terms))
                if positions[expr] == len(terms):
                    terms.append(term)
            return positions[expr]

        visit(result)
        return cls(tuple(terms))

    @property
    def dtype(self) -> DType:
        return self.terms[-1].dtype

    def render(self, operands: Sequence[T], render_term: Callable[[Term, list[T]], T]) -> T:
        """Evaluate in any domain: `render_term` gets each term but the operands, with its rendered arguments."""
        values: list[T] = []
        for term in self.terms:
            if term.primitive == "operand":
                values.append(operands[term.payload])
            else:
                values.append(render_term(term, [values[i] for i in term.arguments]))
        return values[-1]

    def __call__(self, *operands: Expr) -> Expr:
        """This formula as part of a larger expression."""
        return self.render(operands, lambda term, args: Expr(term.primitive, tuple(args), term.dtype, term.payload))
