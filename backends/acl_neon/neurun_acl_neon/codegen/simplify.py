"""Formulas made ready for rendering. No integer result changes."""

from __future__ import annotations

import math
from functools import lru_cache

from neurun.formulas.expression import Expr, Formula, Term, operand
from neurun.plugin import integer_range
from neurun_acl_neon.codegen.elementary import EXPANSIONS
from neurun_acl_neon.codegen.offset_totals import OFFSET, SCALE_OFFSET_TOTAL


@lru_cache(maxsize=1024)
def simplified(formula: Formula) -> Formula:
    kinds = {term.payload: term.dtype for term in formula.terms if term.primitive == "operand"}
    operands = [operand(i, kinds.get(i, "float32")) for i in range(max(kinds, default=-1) + 1)]
    return Formula.of(formula.render(operands, _simplify))


def _simplify(term: Term, arguments: list[Expr]) -> Expr:
    match term.primitive, arguments:
        case name, [x] if name in EXPANSIONS and term.dtype == "float32":
            return EXPANSIONS[name](x)
        case "cast", [x] if x.dtype == term.dtype:
            return x
        case "cast", [Expr("narrow" | "cast", (x,)) as middle] if x.dtype == "int32" and (
            middle.primitive == "narrow" or middle.dtype == "int64"
        ):
            return x.cast(term.dtype)
        case "add" | "sub", [x, Expr("const", payload=number)] if term.dtype == "int32":
            number = number if term.primitive == "add" else -number
            if x.primitive == "add" and x.arguments[1].primitive == "const":
                x, number = x.arguments[0], number + x.arguments[1].payload
            number = (number + 2**31) % 2**32 - 2**31
            return x + number if number else x
    return Expr(term.primitive, tuple(arguments), term.dtype, term.payload)


def magnitude(formula: Formula, position: int, float_bounds: tuple[float, ...]) -> float:
    """A bound on a term's absolute value, given those on the float operands; infinity if none is evident."""
    term = formula.terms[position]
    match term.primitive:
        case "const":
            return abs(term.payload) if math.isfinite(term.payload) else math.inf
        case name if name == SCALE_OFFSET_TOTAL:
            return OFFSET
        case "round_into":
            return float(max(map(abs, term.payload)))
        case "operand" if term.dtype.kind == "f":
            return float_bounds[term.payload] if term.payload < len(float_bounds) else math.inf
        case "add" | "sub":
            return sum(magnitude(formula, argument, float_bounds) for argument in term.arguments)
        case "mul":
            return math.prod(max(magnitude(formula, argument, float_bounds), 1e-30) for argument in term.arguments)
        case "cast" if term.dtype.itemsize >= 4:
            return magnitude(formula, term.arguments[0], float_bounds)
    return float(max(map(abs, integer_range(term.dtype)))) if term.dtype.kind in "iu" else math.inf
