"""Kernels along one axis: reductions and arg-reductions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from neurun.formulas.expression import Formula
from neurun.plugin import sizes
from neurun_acl_neon.codegen.builder import Index, Reg, kind_of, literal, literals, size_of
from neurun_acl_neon.codegen.kernel import Kernel, Words
from neurun_acl_neon.codegen.rendering import across_lanes, cast, combine, render
from neurun_acl_neon.codegen.vectors import Vectors
from neurun_acl_neon.kernels.epilogue import Epilogue, Total, vector_spans

# From a vector's position in a row, as a run-time index plus a constant, and the number of its elements.
Visit = Callable[[Index, int, int], Reg]

_CHAINS = 4


def fold_row(b: Vectors, length: int, primitive: str, initial: Reg, visit: Visit) -> Reg:
    """Combine a vector from each stretch of a row, in several chains. Every lane holds the result."""
    lanes = initial.lanes
    turns = length // (_CHAINS * lanes)

    def spans(start: Index, count: int, carried: Sequence[Reg]) -> list[Reg]:
        totals = list(carried)
        for chain, (offset, used) in enumerate(vector_spans(count, lanes)):
            term = visit(start, offset, used)
            if not sizes.is_fixed(used):
                term = b.select(b.first_lanes(used, lanes), term, initial)
            elif used < lanes:
                term = b.shuffle(term, initial, [i if i < used else lanes + i for i in range(lanes)])
            totals[chain] = term if totals[chain] is initial else combine(b, primitive, totals[chain], term)
        return totals

    def turn(index: Index, *totals: Reg) -> list[Reg]:
        return spans(b.overlapping(index, _CHAINS * lanes, turns * _CHAINS * lanes), _CHAINS * lanes, totals)

    totals = b.loop(turns, turn, *[initial] * _CHAINS)
    start, rest = turns * _CHAINS * lanes, length % (_CHAINS * lanes)
    if sizes.is_fixed(rest):
        total, *others = spans(start, rest, totals)
    else:
        (total,) = sweep_masked(b, rest, lanes, lambda at, count, first: spans(start + at, count, [first]), totals[0])
        others = totals[1:]
    for other in others:
        total = total if other is initial else combine(b, primitive, total, other)
    return across_lanes(b, primitive, total)


def sweep_masked(b: Vectors, length: int, lanes: int, visit: Callable[..., Any], *initial: Reg) -> list[Reg]:
    """`visit(position, count, *carried)` for each vector of a short row of free length. Every count is free."""

    def turn(index: Index, *carried: Reg) -> Any:
        position = b.size(index) * lanes
        return visit(position, sizes.minimum(length - position, lanes), *carried)

    return b.loop(sizes.ceil_div(length, lanes), turn, *initial)


def sweep_row(b: Vectors, length: int, visit: Callable[[Index, int], None], lanes: int = 0) -> None:
    """`visit(position, count)` for each vector of a row."""
    lanes = lanes or b.lanes
    whole, rest = divmod(length, lanes)
    b.loop(whole, lambda index: visit(b.overlapping(index, lanes, whole * lanes), lanes))
    if not sizes.is_fixed(rest):
        b.when(b.less(0, rest), lambda: visit(whole * lanes, rest))
    elif rest:
        visit(whole * lanes, rest)


@dataclass(frozen=True)
class Axis:
    """Dense elements as [count, length, inner]; the count is a kernel's first word and the input its second.

    Both sizes may be free.
    """

    kind: str
    length: int
    inner: int

    def each(self, b: Vectors, words: Words, epilogue: Epilogue, body: Callable[[Reg, list[Reg]], None]) -> None:
        count, source, arrays = words.integer(), words.pointer(), epilogue.pointers(words)
        stride = self.length * self.inner * size_of(self.kind)
        b.loop(count, lambda index: body(b.offset(source, index, stride), epilogue.advance(b, arrays, pixels=index)))

    def columns(
        self, b: Vectors, source: Reg, arrays: list[Reg], epilogue: Epilogue, compute: Callable[..., list[Reg]]
    ) -> None:
        """`compute(source, spans)` gives a total for each span of the inner axis."""
        widest = (8 if b.target.registers > 16 else 4) * b.lanes

        def block(channel: Index, width: int) -> None:
            spans = vector_spans(width, b.lanes)
            totals = compute(b.offset(source, channel, size_of(self.kind)), spans)
            stored = [Total(0, start, count, total) for (start, count), total in zip(spans, totals, strict=True)]
            epilogue.store(b, epilogue.advance(b, arrays, channels=channel), stored)

        if sizes.is_fixed(self.inner):
            width = min(self.inner, widest)
            b.loop(-(-self.inner // width), lambda i: block(b.overlapping(i, width, self.inner - width), width))
        else:
            whole, rest = divmod(self.inner, widest)
            b.loop(whole, lambda index: block(b.size(index) * widest, widest))
            sweep_masked(b, rest, b.lanes, lambda at, count: block(whole * widest + at, count))


@dataclass(frozen=True)
class Reduction(Kernel):
    axis: Axis
    enter: Formula
    primitive: str
    initial: float
    epilogue: Epilogue

    def emit(self, b: Vectors, words: Words) -> None:
        axis, kind, size = self.axis, kind_of(self.enter.dtype), size_of(self.axis.kind)
        lanes = b.lanes
        is_long = not sizes.is_fixed(axis.length) or axis.length * size >= b.target.vector_bytes
        if axis.inner == 1 and len(self.enter.terms) == 1 and is_long:
            lanes = max(b.target.vector_bytes // size, lanes)
        initial = literal(self.initial, kind, lanes)

        def term(pointer: Reg, start: int, count: int) -> Reg:
            return cast(b, render(b, self.enter, [b.load(pointer, axis.kind, start * size, count, lanes)], lanes), kind)

        def row(source: Reg, arrays: list[Reg]) -> None:
            total = fold_row(
                b, axis.length, self.primitive, initial, lambda at, *span: term(b.offset(source, at, size), *span)
            )
            self.epilogue.store(b, arrays, [Total(0, 0, 1, b.shuffle(total, None, range(b.lanes)))])

        def column_totals(source: Reg, spans: list[tuple[int, int]]) -> list[Reg]:
            # With few vectors, several rows at once hide the latency of combining.
            chains = max(min(4 // len(spans), axis.length if sizes.is_fixed(axis.length) else 4), 1)

            def rows(pointer: Reg, count: int, totals: Sequence[Reg]) -> list[Reg]:
                terms = [term(pointer, i * axis.inner + start, used) for i in range(count) for start, used in spans]
                return [
                    *(combine(b, self.primitive, *pair) for pair in zip(totals, terms, strict=False)),
                    *totals[len(terms) :],
                ]

            turns, rest = divmod(axis.length, chains)
            stride = chains * axis.inner * size
            totals = b.loop(
                turns,
                lambda i, *totals: rows(b.offset(source, i, stride), chains, totals),
                *[initial] * (chains * len(spans)),
            )
            last = b.offset(source, turns, stride)
            if sizes.is_fixed(rest):
                totals = rows(last, rest, totals)
            else:
                totals = b.loop(rest, lambda i, *totals: rows(b.offset(last, i, axis.inner * size), 1, totals), *totals)
            for at in range(len(spans), len(totals)):
                totals[at % len(spans)] = combine(b, self.primitive, totals[at % len(spans)], totals[at])
            return totals[: len(spans)]

        if axis.inner == 1:
            axis.each(b, words, self.epilogue, row)
        else:
            axis.each(
                b,
                words,
                self.epilogue,
                lambda source, arrays: axis.columns(b, source, arrays, self.epilogue, column_totals),
            )


def first_position(b: Vectors, source: Reg, kind: str, length: int, primitive: str, initial: float) -> tuple[Reg, Reg]:
    """A row's extreme, and the position where it first stands; NaN is the extreme of a row that has one."""

    def load(at: Index, start: int, count: int) -> Reg:
        return b.load(b.offset(source, at, size_of(kind)), kind, start * size_of(kind), count)

    best = fold_row(b, length, primitive, literal(initial, kind, b.lanes), load)
    nowhere = literal(2**31 - 1, "i4", b.lanes)

    def position(at: Index, start: int, count: int) -> Reg:
        x = load(at, start, count)
        found = combine(b, "eq", x, best)
        if kind[0] == "f":
            found = b.op("or", found, b.op("fcmp uno", x, x))
        first = b.splat(b.convert("trunc", b.register(at), "i4"), b.lanes)
        return b.select(found, b.op("add", first, literals(range(start, start + b.lanes), "i4")), nowhere)

    return best, fold_row(b, length, "min", nowhere, position)


@dataclass(frozen=True)
class ArgReduction(Kernel):
    axis: Axis
    primitive: str
    initial: float
    epilogue: Epilogue

    def emit(self, b: Vectors, words: Words) -> None:
        axis, size = self.axis, size_of(self.axis.kind)

        def row(source: Reg, arrays: list[Reg]) -> None:
            _, position = first_position(b, source, axis.kind, axis.length, self.primitive, self.initial)
            self.epilogue.store(b, arrays, [Total(0, 0, 1, position)])

        def column_positions(source: Reg, spans: list[tuple[int, int]]) -> list[Reg]:
            def step(index: Index, *carried: Reg) -> list[Reg]:
                here = b.splat(b.convert("trunc", b.register(index), "i4"), b.lanes)
                following = []
                for (start, count), best, position in zip(spans, carried[::2], carried[1::2], strict=True):
                    x = b.load(b.offset(source, index, axis.inner * size), axis.kind, start * size, count)
                    better = combine(b, "lt", *((best, x) if self.primitive == "max" else (x, best)))
                    if axis.kind[0] == "f":
                        better = b.op("or", better, b.op("and", b.op("fcmp uno", x, x), b.op("fcmp ord", best, best)))
                    following += [b.select(better, x, best), b.select(better, here, position)]
                return following

            start = literal(self.initial, axis.kind, b.lanes), literal(0, "i4", b.lanes)
            return b.loop(axis.length, step, *start * len(spans))[1::2]

        if axis.inner == 1:
            axis.each(b, words, self.epilogue, row)
        else:
            axis.each(
                b,
                words,
                self.epilogue,
                lambda source, arrays: axis.columns(b, source, arrays, self.epilogue, column_positions),
            )
