"""Evaluating a formula on many vectors and storing the results, packed together where they are narrow."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from typing import NamedTuple, TypeVar

import numpy as np

from neurun.formulas.evaluate import evaluate
from neurun.formulas.expression import Formula, Term
from neurun.formulas.numbers import every_value
from neurun.plugin import Array, integer_range, sizes
from neurun_acl_neon.codegen.bfloat16 import TO_BFLOAT16
from neurun_acl_neon.codegen.builder import Reg, kind_of, literal, size_of
from neurun_acl_neon.codegen.cursor import Cursor
from neurun_acl_neon.codegen.offset_totals import SCALE_OFFSET_TOTAL
from neurun_acl_neon.codegen.rendering import cast, combine, in_memory, render_abreast, round_into
from neurun_acl_neon.codegen.simplify import magnitude, simplified
from neurun_acl_neon.codegen.vectors import Vectors
from neurun_acl_neon.targets import Target

T = TypeVar("T")

_LONG_FORMULA = 12


class Piece(NamedTuple):
    """`length` results, to be stored `offset` bytes from the start. Operands are loaded only when needed."""

    offset: int
    length: int
    operands: Callable[[], Sequence[Reg]]


class _Requantization(NamedTuple):
    steps: Formula
    low: int
    high: int
    zero_point: int
    may_overflow: bool


@lru_cache(maxsize=1024)
def _final_requantization(formula: Formula, float_bounds: tuple[float, ...]) -> _Requantization | None:
    """Saturating packs can do the clamp and the zero point of a formula's last requantization."""
    formula = simplified(formula)
    terms = formula.terms
    if terms[-1].primitive != "narrow" or formula.dtype == "uint16":
        return None
    term, zero_point = terms[terms[-1].arguments[0]], 0
    if term.primitive == "add" and terms[term.arguments[1]].primitive == "const":
        term, zero_point = terms[term.arguments[0]], terms[term.arguments[1]].payload
    if zero_point and formula.dtype.itemsize > 1:
        return None
    if term.primitive == "min" and (inner := terms[term.arguments[0]]).primitive == "max":
        # Integers that are already rounded, as LiteRT's are.
        least, greatest = terms[inner.arguments[1]], terms[term.arguments[1]]
        if least.primitive == greatest.primitive == "const":
            steps = Formula(terms[: inner.arguments[0] + 1])
            return _Requantization(steps, least.payload + zero_point, greatest.payload + zero_point, zero_point, False)
    if term.primitive != "round_into":
        return None
    (position,), (low, high) = term.arguments, term.payload
    may_overflow = not magnitude(formula, position, float_bounds) < 2**31 - 2**16
    return _Requantization(
        Formula(terms[: position + 1]), low + zero_point, high + zero_point, zero_point, may_overflow
    )


@lru_cache(maxsize=1024)
def _final_table(formula: Formula) -> tuple[Formula, Array] | None:
    """Where the result is a costly function of one byte: the formula of that byte, and the function's table."""
    terms = formula.terms
    if formula.dtype.itemsize != 1 or formula.dtype == bool:
        return None
    # For each term, the earliest byte that alone decides it, and the work since. A constant needs none.
    sources: list[int | None] = []
    costs: list[int] = []
    for position, term in enumerate(terms):
        found = {sources[argument] for argument in term.arguments} - {None}
        if term.primitive != "operand" and len(found) <= 1 and -1 not in found:
            sources.append(found.pop() if found else None)
            costs.append(sum(costs[i] for i in term.arguments) + {"const": 0, "lookup": 8}.get(term.primitive, 1))
        else:
            sources.append(position if term.dtype in ("int8", "uint8") else -1)
            costs.append(0)
    source = sources[-1]
    if source is None or source < 0 or costs[-1] < 7:
        return None
    byte, function = terms[source].dtype, list(terms)
    for position, decider in enumerate(sources):
        if position == source:
            function[position] = Term("operand", (), byte, 0)
        elif decider not in (source, None):
            function[position] = Term("const", (), terms[position].dtype, 0)
    return Formula(terms[: source + 1]), evaluate(Formula(tuple(function)), every_value(byte))


def store_results(
    b: Vectors,
    formula: Formula,
    pointer: Reg,
    pieces: Iterable[Piece],
    lanes: int = 0,
    float_bounds: tuple[float, ...] = (),
    steps_fit_int16: bool = False,
) -> None:
    """For the last two arguments, see `Epilogue`."""
    lanes = lanes or b.lanes
    formula, table = final_table(formula, b.target)
    kind = in_memory(kind_of(formula.dtype))
    together = max(b.target.vector_bytes // (lanes * size_of(kind)), 1) if kind[0] != "f" else 1
    ending = _final_requantization(formula, float_bounds) if b.target.family != "any" else None
    is_bfloat16 = formula.terms[-1].primitive == TO_BFLOAT16
    before_packing = ending.steps if ending else Formula(formula.terms[:-1]) if is_bfloat16 else formula
    # Narrow results seldom fill two neighbouring vectors.
    address = Cursor(b, pointer).at if size_of(kind) >= 4 else partial(b.offset, pointer)
    for batch in _batches(_rendered(b, before_packing, pieces, lanes), together):
        group, results = [piece for piece, _ in batch], [result for _, result in batch]
        if is_bfloat16:
            packed = b.to_bfloat16(results)
        elif ending:
            packed = _requantize(b, ending, results, kind, together, steps_fit_int16)
        else:
            packed = _pack(b, results if table is None else _filled(results, together), kind, together)
        _store_group(b, packed if table is None else b.lookup_bytes(table, packed), address, group, lanes)


def _batches(items: Iterable[T], count: int) -> Iterator[list[T]]:
    """An item is asked for only when its batch is, so whatever code it writes comes after that of the batch before."""
    rest = iter(items)
    while batch := list(itertools.islice(rest, count)):
        yield batch


def _rendered(b: Vectors, formula: Formula, pieces: Iterable[Piece], lanes: int) -> Iterator[tuple[Piece, Reg]]:
    """A long formula's instructions wait for each other, and a processor's queue holds those of only a few vectors."""
    is_long = sum(term.primitive not in ("const", "operand") for term in simplified(formula).terms) >= _LONG_FORMULA
    # Arm loads or stores two neighbouring vectors at once, unless a store comes between them.
    abreast = b.target.registers // 8 if is_long else 2 if b.target.family == "arm" else 1
    for batch in _batches(pieces, abreast):
        yield from zip(batch, render_abreast(b, formula, [piece.operands() for piece in batch], lanes), strict=True)


def final_table(formula: Formula, target: Target) -> tuple[Formula, Array | None]:
    """What is left to render, and the table to apply to whole vectors of its bytes, if any."""
    return (target.family != "any" and _final_table(formula)) or (formula, None)


def _filled(parts: list[Reg], count: int) -> list[Reg]:
    return parts + parts[-1:] * (count - len(parts))


def _is_total_times_multiplier(formula: Formula) -> bool:
    *others, last = [term for term in formula.terms if term.primitive != "cast" or term.dtype != "float32"]
    is_alone = len(others) == len(last.arguments) and all(term.primitive in ("operand", "const") for term in others)
    return last.primitive in ("mul", SCALE_OFFSET_TOTAL) and is_alone


def _requantize(
    b: Vectors, ending: _Requantization, steps: list[Reg], kind: str, together: int, fit_int16: bool
) -> Reg:
    if fit_int16 and together == 4 and _is_total_times_multiplier(ending.steps):
        packed = b.round_to_bytes(_filled(steps, together), kind, ending.zero_point)
    elif ending.may_overflow:
        bounds = ending.low - ending.zero_point, ending.high - ending.zero_point
        rounded = [round_into(b, x, *bounds) for x in steps]
        return b.saturate(_filled(rounded, together), kind, ending.zero_point)
    else:
        packed = b.saturate(
            _filled([b.round_to_int(x) if x.kind == "f4" else x for x in steps], together), kind, ending.zero_point
        )
    least, greatest = integer_range(np.dtype(kind))
    if ending.low > least:
        packed = combine(b, "max", packed, literal(ending.low, kind, packed.lanes))
    if ending.high < greatest:
        packed = combine(b, "min", packed, literal(ending.high, kind, packed.lanes))
    return packed


def _pack(b: Vectors, results: list[Reg], kind: str, together: int) -> Reg:
    if len(results) == 1 or together == 1:
        return cast(b, results[0], kind)
    if results[0].kind == "i4" and b.target.family == "x86":
        return b.saturate(_filled(results, together), kind)
    return cast(b, b.concatenate(_filled(results, together)), kind)


def _store_group(b: Vectors, packed: Reg, address: Callable[[int], Reg], group: Sequence[Piece], lanes: int) -> None:
    """Pieces that follow one another in memory leave in one store."""
    size, first = size_of(packed.kind), 0
    for last, piece in enumerate(group):
        if last + 1 < len(group) and piece.length == lanes and group[last + 1].offset == piece.offset + lanes * size:
            continue
        count = (last - first) * lanes + piece.length
        most = count if sizes.is_fixed(count) else (last - first + 1) * lanes
        width = max(1 << (most - 1).bit_length(), lanes)
        picks = [min(first * lanes + i, packed.lanes) for i in range(width)]
        stored = packed if width == packed.lanes and not first else b.shuffle(packed, None, picks)
        b.store(stored, address(group[first].offset), count=count)
        first = last + 1
