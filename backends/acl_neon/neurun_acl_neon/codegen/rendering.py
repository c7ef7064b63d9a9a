"""The core's formulas as vector instructions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from neurun.formulas.expression import Formula, Term
from neurun.plugin import integer_range
from neurun_acl_neon.codegen.builder import Reg, kind_of, literal, size_of
from neurun_acl_neon.codegen.offset_totals import SCALE_OFFSET_TOTAL
from neurun_acl_neon.codegen.simplify import simplified
from neurun_acl_neon.codegen.vectors import Vectors

# For floats, signed and unsigned integers.
_OPCODES = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"),
    "fmod": ("frem", "srem", "urem"),
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne", "icmp ne"),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "shl": ("", "shl", "shl"),
    "shr": ("", "ashr", "lshr"),
}
_INTRINSICS = {"round": "rint", "muladd": "fmuladd"}


def combine(b: Vectors, primitive: str, x: Reg, y: Reg) -> Reg:
    """A primitive of two arguments, or "fast_max", which may drop a NaN."""
    if primitive == "fast_max":
        return combine(b, "max", x, y) if b.target.family == "arm" else _extreme(b, "max", x, y)
    family = {"f": 0, "i": 1}.get(x.kind[0], 2)
    if primitive not in ("min", "max"):
        return b.op(_OPCODES[primitive][family], x, y)
    if family:
        return b.intrinsic("su"[family - 1] + primitive, x, y)
    if b.target.family == "arm":
        return b.intrinsic(f"{primitive}imum", x, y)
    return b.select(b.op("fcmp uno", x, x), x, _extreme(b, primitive, x, y))


def _extreme(b: Vectors, primitive: str, x: Reg, y: Reg) -> Reg:
    """`y` if either is NaN, which is one instruction on x86."""
    return b.select(b.op("fcmp olt" if primitive == "min" else "fcmp ogt", x, y), x, y)


def across_lanes(b: Vectors, primitive: str, x: Reg) -> Reg:
    """All lanes combined, in every lane."""
    distance = x.lanes // 2
    while distance:
        x = combine(b, primitive, x, b.shuffle(x, None, [lane ^ distance for lane in range(x.lanes)]))
        distance //= 2
    return x


def _clamp(b: Vectors, x: Reg, low: float, high: float) -> Reg:
    for primitive, bound, unbounded in (("max", low, -math.inf), ("min", high, math.inf)):
        if bound != unbounded:
            limit = literal(bound, x.kind, x.lanes)
            x = combine(b, primitive, x, limit) if b.target.family == "arm" else _extreme(b, primitive, limit, x)
    return x


def round_into(b: Vectors, x: Reg, low: float, high: float) -> Reg:
    least = literal(low, "f4", x.lanes)
    x = b.intrinsic("maxnum", x, least) if b.target.family == "arm" else _extreme(b, "max", x, least)
    return b.round_to_int(_clamp(b, x, -math.inf, high))


def cast(b: Vectors, x: Reg, kind: str) -> Reg:
    if x.kind == kind:
        return x
    if kind == "b1":
        return combine(b, "ne", x, literal(0, x.kind, x.lanes))
    if x.kind[0] == "f" and kind[0] == "f":
        return b.convert("fpext" if size_of(kind) > size_of(x.kind) else "fptrunc", x, kind)
    if x.kind[0] == "f":
        result = Reg("", kind, x.lanes)
        return b.call(f"llvm.fpto{'s' if kind[0] == 'i' else 'u'}i.sat.{result.suffix}.{x.suffix}", kind, x.lanes, x)
    if kind[0] == "f":
        x = cast(b, x, "i4") if size_of(x.kind) < 4 else x
        return b.convert("sitofp" if x.kind[0] == "i" else "uitofp", x, kind)
    if x.kind == "b1" or size_of(kind) > size_of(x.kind):
        return b.convert("sext" if x.kind[0] == "i" else "zext", x, kind)
    return b.convert("trunc", x, kind) if size_of(kind) < size_of(x.kind) else b.bitcast(x, kind)


def _render(b: Vectors, formula: Formula, lanes: int, term: Term, arguments: list[Reg]) -> Reg:
    """A narrow integer may stay in a wider register that holds its value, until something needs its bits."""
    kind, kinds = kind_of(term.dtype), [kind_of(formula.terms[i].dtype) for i in term.arguments]
    match term.primitive:
        case "const":
            return literal(term.payload, kind, lanes)
        case "cast":
            return cast(b, arguments[0], kind)
        case "narrow":
            return arguments[0]
        case "lookup":
            return b.lookup(np.frombuffer(term.payload, term.dtype), cast(b, arguments[0], "i4"))
    x, *others = (cast(b, argument, kind) for argument, kind in zip(arguments, kinds, strict=True))
    match term.primitive:
        case name if name == SCALE_OFFSET_TOTAL:
            return b.intrinsic("fma", b.bitcast(x, "f4"), others[0], b.pinned(others[1]))
        case "bitcast":
            return b.bitcast(x, kind)
        case "select":
            return b.select(x, *others)
        case "clamp":
            return _clamp(b, x, *term.payload)
        case "round_into":
            return round_into(b, x, *term.payload)
        case "neg":
            return b.value(f"fneg {x}", kind, lanes) if kind[0] == "f" else b.op("sub", literal(0, kind, lanes), x)
        case "abs" if kind[0] == "f":
            return b.intrinsic("fabs", x)
        case "abs":
            return b.intrinsic("abs", x, literal(0, "b1")) if kind[0] == "i" else x
        case "not":
            return b.op("xor", x, -1)
        case name if name in _OPCODES or name in ("min", "max"):
            return combine(b, name, x, others[0])
    return b.intrinsic(_INTRINSICS.get(term.primitive, term.primitive), x, *others)


def render(b: Vectors, formula: Formula, operands: Sequence[Reg], lanes: int = 0) -> Reg:
    """Bools may come as bytes. A narrow integer result may be in an int32 register."""
    formula = simplified(formula)
    return formula.render(operands, partial(_render, b, formula, lanes or b.lanes))


def render_abreast(b: Vectors, formula: Formula, operands: Sequence[Sequence[Reg]], lanes: int) -> list[Reg]:
    """For each list of operands, a term at a time, so that the processor finds independent work close together."""
    formula = simplified(formula)

    def of_all(term: Term, arguments: list[Sequence[Reg]]) -> Sequence[Reg]:
        return [_render(b, formula, lanes, term, [own[i] for own in arguments]) for i in range(len(operands))]

    by_position: list[Sequence[Reg]] = list(zip(*operands, strict=True))
    return list(formula.render(by_position, of_all))


def in_memory(kind: str) -> str:
    return "u1" if kind == "b1" else kind


def lowest(kind: str) -> float:
    return -math.inf if kind[0] == "f" else integer_range(np.dtype(kind))[0]
