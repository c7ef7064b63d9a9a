"""For code generators: grouping elementwise nodes into single formulas, and into the epilogues of other kernels."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from neurun.formulas.expression import Expr, Formula, const, operand
from neurun.ir.graph import Graph, Node
from neurun.ir.types import DType
from neurun.ir.value import Value
from neurun.ops.elementwise import Elementwise

_MOST_OPERANDS = 12
_MOST_TERMS = 160


@dataclass(frozen=True, eq=False)
class Group:
    """What one kernel computes.

    `formula`, if any, gives `nodes[-1]`'s output from `operands`, which broadcast against that output. With a
    `head`, operand 0 is the head's result, which has the output's shape and need never be stored.
    """

    nodes: tuple[Node, ...]
    head: Node | None
    formula: Formula | None = None
    operands: tuple[Value, ...] = ()

    @property
    def inputs(self) -> tuple[Value, ...]:
        return (*self.head.inputs, *self.operands[1:]) if self.head else self.operands

    @property
    def outputs(self) -> tuple[Value, ...]:
        return self.nodes[-1].outputs


def group_nodes(graph: Graph, accepts: Callable[[Group], bool]) -> list[Group]:
    """Groups in running order. `accepts` says whether a kernel can compute a proposed group of several nodes."""
    groups: dict[Value, Group] = {}
    for node in graph.nodes:
        group = _alone(node)
        refused: set[Value] = set()
        while candidates := [v for v in group.operands[bool(group.head) :] if v in groups and v not in refused]:
            # The latest first: of two convolutions that are added, it is the one that can take the sum as its epilogue.
            value = max(candidates, key=lambda v: groups[v].nodes[-1].call.serial)
            reads = sum(member.inputs.count(value) for member in group.nodes)
            merged = _merge(groups[value], group) if reads == graph.read_counts[value] else None
            if merged and accepts(merged):
                del groups[value]
                group = merged
            else:
                refused.add(value)
        groups[node.outputs[0]] = group
    return list(groups.values())


def _alone(node: Node) -> Group:
    if not isinstance(node.op, Elementwise):
        return Group((node,), node)
    operands: dict[Value, int] = {}
    sources = tuple([_source(value, operands) for value in node.inputs])
    return Group((node,), None, _wired(node.op.formula(*[v.type for v in node.inputs]), sources), tuple(operands))


class _Source(NamedTuple):
    """An operand's position, or a scalar's bytes."""

    content: int | bytes
    dtype: DType


class _Inlined(NamedTuple):
    formula: Formula
    sources: tuple[_Source, ...]


def _source(value: Value, operands: dict[Value, int]) -> _Source:
    if value.data is not None and value.data.size == 1:
        return _Source(value.data.tobytes(), value.dtype)
    return _Source(operands.setdefault(value, len(operands)), value.dtype)


# Layers and unrolled loops repeat the same formulas many times.
@lru_cache(maxsize=1024)
def _wired(formula: Formula, sources: tuple[_Source | _Inlined, ...]) -> Formula:
    def expression(source: _Source | _Inlined) -> Expr:
        if isinstance(source, _Inlined):
            return source.formula(*map(expression, source.sources))
        if isinstance(source.content, int):
            return operand(source.content, source.dtype)
        return const(np.frombuffer(source.content, source.dtype).item(), source.dtype)

    return Formula.of(formula(*map(expression, sources)))


def _merge(producer: Group, consumer: Group) -> Group | None:
    made = producer.outputs[0]
    if len(producer.outputs) > 1 or made.shape != consumer.outputs[0].shape or (producer.head and consumer.head):
        return None
    if consumer.head and made in consumer.head.inputs:
        return None
    head = producer.head or consumer.head
    operands = {head.outputs[0]: 0} if head else {}
    inlined: _Source | _Inlined = _Source(0, made.dtype)
    if producer.formula:
        inlined = _Inlined(producer.formula, tuple([_source(value, operands) for value in producer.operands]))
    assert consumer.formula is not None
    formula = _wired(
        consumer.formula, tuple([inlined if v is made else _source(v, operands) for v in consumer.operands])
    )
    if len(operands) > _MOST_OPERANDS or len(formula.terms) > _MOST_TERMS:
        return None
    return Group((*producer.nodes, *consumer.nodes), head, formula, tuple(operands))
