"""The check of every node before any backend sees it. Generated code relies on it for its bounds."""

from __future__ import annotations

from collections.abc import Iterable

from neurun.backend import annotated_operations
from neurun.errors import Invalid, NeurunError
from neurun.hooks import Rule
from neurun.ir.graph import Graph, Node
from neurun.ir.value import Value
from neurun.limits import Limits


def check_size(value: Value, limits: Limits) -> None:
    # Describing a value takes far longer than the comparison.
    if value.type.nbytes > limits.tensor_bytes:
        limits.check("tensor_bytes", value.type.nbytes, f"the size in bytes of {value}")


class OperationValidator:
    def __init__(self, rules: Iterable[Rule] = (), limits: Limits | None = None) -> None:
        self._rules = [(annotated_operations(rule), rule) for rule in rules]
        self._limits = limits or Limits()

    def __call__(self, graph: Graph) -> None:
        """`graph` must have concrete shapes."""
        self._limits.check("nodes", len(graph.nodes), "the number of nodes")
        for node in graph.nodes:
            try:
                self._check(node)
            except NeurunError as error:
                error.locate(f"node {node}")
                raise

    def _check(self, node: Node) -> None:
        for value in (*node.inputs, *node.outputs):
            if not value.type.is_concrete:
                raise Invalid(f"the shape of {value} is unknown")
            if value.data is not None and (value.data.shape, value.data.dtype) != (value.shape, value.dtype):
                raise Invalid(f"the data of {value} is {value.data.dtype}{list(value.data.shape)}")
            check_size(value, self._limits)
        inferred = node.op.output_types([value.type for value in node.inputs])
        if inferred != tuple([value.type for value in node.outputs]):
            raise Invalid(f"it gives {list(inferred)}, not {[value.type for value in node.outputs]}")
        for kinds, rule in self._rules:
            if isinstance(node.op, kinds):
                rule(node.op, node)
