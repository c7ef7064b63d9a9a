"""Giving a graph concrete shapes: composites expand, constants fold, and what depends on data waits."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from neurun.compiler.folding import Fold
from neurun.compiler.validator import check_size
from neurun.errors import Invalid, NeurunError
from neurun.ir.graph import Graph, Node, nodes_between
from neurun.ir.operation import Composite, as_values
from neurun.ir.value import NotYetKnown, Value
from neurun.limits import Limits
from neurun.ops.control import HostLoop


class PendingLoop(NamedTuple):
    op: HostLoop
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]


class Step(NamedTuple):
    """A concrete node, and its outputs or the constants that they folded to."""

    node: Node
    results: tuple[Value, ...]


@dataclass(frozen=True)
class Specialized:
    """`head` is concrete. Without a `tail`, its outputs are the graph's.

    Otherwise the `loops` run on its outputs, and the tail takes its outputs followed by the loops'. The tail
    must be specialized in turn, with the contents of the inputs at the positions `needed` as constants.

    `steps` records how the head came about, the work on constants included.
    """

    head: Graph
    loops: tuple[PendingLoop, ...] = ()
    tail: Graph | None = None
    needed: tuple[int, ...] = ()
    steps: Sequence[Step] = ()


class _Alias(NamedTuple):
    """Ends an expansion: the composite's outputs are its results."""

    node: Node
    results: tuple[Value, ...]


def specialize(graph: Graph, inputs: Sequence[Value], fold: Fold, limits: Limits) -> Specialized:
    """`inputs` replace the graph's: placeholders of concrete type, or constants."""
    return _Specializer(fold, limits).run(graph, inputs)


class _Specializer:
    def __init__(self, fold: Fold, limits: Limits) -> None:
        self._fold, self._limits = fold, limits
        self._copies: dict[Value, Value] = {}
        self._concrete: set[Value] = set()
        # Concrete values that something waiting reads, and whether it needs their contents.
        self._frontier: dict[Value, bool] = {}
        self._loops: list[PendingLoop] = []
        self._steps: list[Step] = []
        self._pending: list[Node | _Alias] = []

    def run(self, graph: Graph, inputs: Sequence[Value]) -> Specialized:
        self._copies.update(zip(graph.inputs, inputs, strict=True))
        self._concrete.update(inputs)
        self._pending += reversed(graph.nodes)
        while self._pending:
            item = self._pending.pop()
            if isinstance(item, _Alias):
                self._copies.update(zip(item.node.outputs, self._copied(item.results), strict=True))
                continue
            try:
                self._visit(item)
            except NeurunError as error:
                error.locate(f"node {item.call.name or item.name!r}")
                raise
        fed = [value for value in inputs if value.data is None]
        outputs = self._copied(graph.outputs)
        if all(map(self._is_concrete, outputs)):
            return Specialized(Graph(fed, outputs), steps=self._steps)
        self._cross(outputs)
        crossing = list(self._frontier)
        tail = Graph([*crossing, *(value for loop in self._loops for value in loop.outputs)], outputs)
        needed = tuple(position for position, value in enumerate(crossing) if self._frontier[value])
        return Specialized(Graph(fed, crossing), tuple(self._loops), tail, needed)

    def _copied(self, values: Sequence[Value]) -> tuple[Value, ...]:
        return tuple([self._copies.get(value, value) for value in values])

    def _is_concrete(self, value: Value) -> bool:
        return value.data is not None or value in self._concrete

    def _cross(self, values: Sequence[Value]) -> None:
        for value in values:
            if value.data is None and value in self._concrete:
                self._frontier.setdefault(value, False)

    def _visit(self, node: Node) -> None:
        inputs = self._copied(node.inputs)
        if not all(map(self._is_concrete, inputs)):
            self._postpone(node, inputs)
        elif isinstance(node.op, HostLoop):
            self._cross(inputs)
            results = tuple(Value(value.type) for value in node.outputs)
            self._loops.append(PendingLoop(node.op, inputs, results))
            self._copies.update(zip(node.outputs, results, strict=True))
        elif isinstance(node.op, Composite):
            self._expand(node, node.op, inputs)
        else:
            copy = _reapplied(node, inputs)
            results = self._fold(copy) or copy.outputs
            for value in results:
                # Before any lowering makes a table as long as one of its axes.
                check_size(value, self._limits)
            self._steps.append(Step(copy, results))
            self._concrete.update(results)
            self._copies.update(zip(node.outputs, results, strict=True))
            self._limits.check("nodes", len(self._steps), "the number of nodes")

    def _postpone(self, node: Node, inputs: Sequence[Value]) -> None:
        self._cross(inputs)
        self._copies.update(zip(node.outputs, node.copy_onto(inputs), strict=True))

    def _expand(self, node: Node, op: Composite, inputs: Sequence[Value]) -> None:
        try:
            results = as_values(op.expand(*inputs))
        except NotYetKnown as missing:
            if missing.value not in inputs:
                raise Invalid(f"{op.kind} needs the contents of a value that is not its input") from None
            self._frontier[missing.value] = True
            self._postpone(node, inputs)
            return
        if len(results) != len(node.outputs):
            raise Invalid(f"{op.kind} gives {len(results)} results, but {len(node.outputs)} are declared")
        inner = new_nodes(self._concrete, results)
        for part in inner:
            part.call.name = part.call.name or node.call.name or node.name
        self._pending.append(_Alias(node, results))
        self._pending += reversed(inner)


def new_nodes(known: Container[Value], results: tuple[Value, ...]) -> tuple[Node, ...]:
    """`nodes_between`, with a quick way for what most expansions and rewrites make: one node or none."""
    if len(results) == 1:
        (value,) = results
        if value.data is not None or value in known:
            return ()
        call = value.producer
        if call and len(call.types) == 1 and all(x.data is not None or x in known for x in call.inputs):
            return (Node(call.name or call.op.kind, call.op, call.inputs, results),)
    return nodes_between(known, results)


def _reapplied(node: Node, inputs: tuple[Value, ...]) -> Node:
    """The node on `inputs`, with its types inferred; the node itself where nothing changes."""
    if node.call.inferred and inputs == node.inputs:
        return node
    outputs = node.op.apply(*inputs, name=node.call.name)
    if len(outputs) != len(node.outputs):
        raise Invalid(f"{node.op.kind} gives {len(outputs)} results, but {len(node.outputs)} are declared")
    call = outputs[0].producer
    assert call is not None
    return Node(node.name, call.op, inputs, outputs)
