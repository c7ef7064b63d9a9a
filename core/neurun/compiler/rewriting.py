"""The driver of passes: one walk over a concrete graph that applies local rewrites until none is left."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

from neurun.backend import annotated_operations
from neurun.compiler.specializing import Fold, reapplied
from neurun.errors import Invalid
from neurun.ir.graph import Graph, Node, nodes_between
from neurun.ir.operation import Results, as_values
from neurun.ir.value import Call, Value


class Uses(Protocol):
    def sole_producer(self, value: Value) -> Call | None:
        """The call that makes `value`, provided that the value is read once and is not an output."""


Rewrite = Callable[[Any, Node, Uses], Results | None]
"""`rewrite(op, node, uses)` gives values equal to the node's outputs, or None.

The annotation of `op` says which operations it is offered. The node's inputs are already rewritten, and the
nodes it makes are rewritten in turn.
"""


def rewrite_graph(graph: Graph, rewrites: Iterable[Rewrite], fold: Fold = lambda node: None) -> Graph:
    outputs = _Rewriter(graph.inputs, rewrites, fold).sweep(graph.nodes, graph.outputs, consumed=())
    return Graph(graph.inputs, outputs)


class _Rewriter:
    def __init__(self, inputs: Sequence[Value], rewrites: Iterable[Rewrite], fold: Fold) -> None:
        self._rewrites = [(annotated_operations(rewrite), rewrite) for rewrite in rewrites]
        self._by_kind: dict[type, list[Rewrite]] = {}
        self._fold = fold
        self._inputs = set(inputs)
        self._settled = set(inputs)
        # Reads by live nodes, and by nodes not yet visited.
        self._reads: Counter[Value] = Counter()
        self._call_reads: Counter[Call] = Counter()

    def sole_producer(self, value: Value) -> Call | None:
        return value.producer if self._reads[value] == 1 and value not in self._inputs else None

    def sweep(self, nodes: Sequence[Node], results: Sequence[Value], consumed: Sequence[Value]) -> list[Value]:
        """Rewrite `nodes`, which take over the reads in `consumed`. Each result is returned with one read."""
        planned = Counter([value for node in nodes for value in node.inputs])
        planned.update(results)
        for value, count in planned.items():
            if value in self._settled:
                self._count(value, count)
        self._release(consumed)
        copies: dict[Value, Value] = {}
        for node in nodes:
            settled = self._settle(reapplied(node, tuple([copies.get(value, value) for value in node.inputs])))
            for old, new in zip(node.outputs, settled, strict=True):
                copies[old] = new
                self._count(new, planned[old] - 1)
        return [copies.get(value, value) for value in results]

    def _settle(self, node: Node) -> Sequence[Value]:
        replacement = self._fold(node) or self._replacement(node)
        if replacement is None:
            self._settled.update(node.outputs)
            for value in node.outputs:
                self._count(value, 1)
            self._release(node.inputs)
            return node.outputs
        parts = nodes_between(self._settled, replacement)
        for part in parts:
            part.call.name = part.call.name or node.call.name
        return self.sweep(parts, replacement, consumed=node.inputs)

    def _replacement(self, node: Node) -> tuple[Value, ...] | None:
        kind = type(node.op)
        if kind not in self._by_kind:
            self._by_kind[kind] = [rewrite for kinds, rewrite in self._rewrites if issubclass(kind, kinds)]
        for rewrite in self._by_kind[kind]:
            if (results := rewrite(node.op, node, self)) is not None:
                values = as_values(results)
                if [value.type for value in values] != [value.type for value in node.outputs]:
                    raise Invalid(f"the pass {rewrite.__name__} changed the type of node {node}")
                return values
        return None

    def _release(self, values: Sequence[Value]) -> None:
        for value in values:
            self._count(value, -1)

    def _count(self, value: Value, change: int) -> None:
        """A call reads its inputs for as long as any of its results is read."""
        pending = [(value, change)]
        while pending:
            value, change = pending.pop()
            if value.data is not None or not change:
                continue
            self._reads[value] += change
            call = value.producer
            if call is not None and value not in self._inputs:
                before = self._call_reads[call]
                self._call_reads[call] = before + change
                if not before or not before + change:
                    pending += [(source, -1 if before else 1) for source in call.inputs]
