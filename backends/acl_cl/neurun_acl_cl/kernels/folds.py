"""Pooling and reductions, from the core's Accumulations."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from neurun import ops
from neurun.plugin import Accumulation, Array, Node, Value
from neurun_acl_cl.codegen.code import Code, Lanes, row_length
from neurun_acl_cl.codegen.dialect import literal
from neurun_acl_cl.codegen.index import ALWAYS, Index, ravel, within
from neurun_acl_cl.codegen.traits import Traits
from neurun_acl_cl.kernels.head import Head, Target, heads, only, window_position
from neurun_acl_cl.kernels.teams import Team, combining

# A fold of no more terms is left to one work-item.
_SHORT = 9


@dataclass(frozen=True)
class _Fold:
    x: Value
    accumulation: Accumulation
    terms: int
    locate: Callable[[Index, Index], tuple[Index, str]]
    """From an output and the number of a term to its place in `x`, and the condition that it exists."""
    counts: Callable[[], Array]
    """The number of terms, for each pixel of an image or for all outputs."""
    run: int
    """How many neighbouring outputs have neighbouring terms."""

    def head(self, streamed: tuple[Value, ...]) -> Head:
        if self.terms <= _SHORT:
            return Head(self._compute, reads=self.terms, streamed=streamed)
        return only(self._write, streamed=streamed)

    def _compute(self, code: Code, index: Index, width: int) -> Lanes:
        totals = self._start(code, width)
        with code.loop(self.terms) as term:
            self._add(code, totals, index, term)
        return self._finish(code, totals, index)

    def _write(self, code: Code, target: Target) -> None:
        width = math.gcd(self.run, row_length(target.output), 4)
        team = Team(code, target.output.type.size // width, self.terms, adjacent=self.run == 1)
        index, totals = team.task * width, self._start(code, width)
        with team.share() as term:
            self._add(code, totals, index, term)
        totals = team.combine(totals, combining(self.accumulation.combine, self.accumulation.enter.dtype))
        with code.when(team.leads):
            target.store(code, index, self._finish(code, totals, index))

    def _start(self, code: Code, width: int) -> Lanes:
        return code.variables(self.accumulation.enter.dtype, self.accumulation.initial, width)

    def _add(self, code: Code, totals: Lanes, index: Index, term: Index) -> None:
        fold, step = self.accumulation, math.gcd(self.run, len(totals))
        for start in range(0, len(totals), step):
            position, exists = self.locate(index + start, term)
            with code.when(exists):
                entered = code.apply(fold.enter, code.read(self.x, position, step))
                part = totals[start : start + step]
                code.assign(part, code.apply(combining(fold.combine, fold.enter.dtype), part, entered))

    def _finish(self, code: Code, totals: Lanes, index: Index) -> Lanes:
        factors = self.accumulation.factors(self.counts()).ravel()
        if (factors == factors[0]).all():
            factor = [literal(factors[0], factors.dtype)]
        else:
            factor = code.read(code.table(factors), index // self.run % factors.size)
        return code.apply(self.accumulation.finish, totals, factor)


@heads.register
def pool(op: ops.Pool2D, node: Node, traits: Traits) -> Head:
    (x,), (y,) = node.inputs, node.outputs

    def locate(index: Index, term: Index) -> tuple[Index, str]:
        image, row, column, channel = index.unravel(y.shape)
        at = window_position(op, (row, column), divmod(term, op.kernel[1]))
        return ravel([image, *at, channel], x.shape), within(at, x.shape[1:3])

    def counts() -> Array:
        return np.ones(1) if op.statistic == "max" else op.counts(x.type, y.type)

    return _Fold(x, op.accumulation(x.type, y.type), math.prod(op.kernel), locate, counts, x.shape[3]).head(())


@heads.register
def reduce(op: ops.Reduce, node: Node, traits: Traits) -> Head:
    (x,), (y,) = node.inputs, node.outputs
    kept = [1 if axis in op.axes else extent for axis, extent in enumerate(x.shape)]
    folded = [extent if axis in op.axes else 1 for axis, extent in enumerate(x.shape)]
    terms, run = op.count(x.type), math.prod(x.shape[max(op.axes, default=-1) + 1 :])

    def locate(index: Index, term: Index) -> tuple[Index, str]:
        return ravel([a + b for a, b in zip(index.unravel(kept), term.unravel(folded), strict=True)], x.shape), ALWAYS

    return _Fold(x, op.accumulation(x.type, y.type), terms, locate, lambda: np.array(terms), run).head((x,))
