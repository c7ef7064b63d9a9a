"""The steps from a graph to a plan, for one choice of backends."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from neurun.backend import Backend, BackendOptions, Declined
from neurun.compiler.blame import blaming
from neurun.compiler.folding import Evaluate, Fold, Folder
from neurun.compiler.placement import Pins, place
from neurun.compiler.plan import Plan
from neurun.compiler.rewriting import rewrite_graph
from neurun.compiler.specializing import Specialized, specialize
from neurun.compiler.validator import OperationValidator
from neurun.ir.graph import Graph, Node
from neurun.ir.types import Array
from neurun.ir.value import Value
from neurun.limits import Limits
from neurun.passes import EARLY_REWRITES, REWRITES
from neurun.registry import Registry

REFERENCE_BACKEND = "cpu"


class Compiler:
    """Without `optimize`, no pass runs and no constant is folded. `concurrent` plans suit the dataflow executor."""

    def __init__(
        self,
        backends: Sequence[Backend],
        registry: Registry,
        limits: Limits,
        optimize: bool = True,
        pins: Pins | None = None,
        concurrent: bool = False,
    ) -> None:
        self.backends = {backend.name: backend for backend in backends}
        self.limits, self.pins, self.concurrent = limits, pins or Pins({}), concurrent
        self._validate = OperationValidator(registry.rules, limits)
        self._walks = [EARLY_REWRITES, [*REWRITES, *registry.rewrites]] if optimize else []
        reference = registry.backend(REFERENCE_BACKEND)(BackendOptions(), 1)
        self._fold: Fold = Folder(partial(_evaluator, reference), limits) if optimize else lambda node: None

    def specialize(self, graph: Graph, inputs: Sequence[Value]) -> Specialized:
        return specialize(graph, inputs, self._fold, self.limits)

    def optimize(self, graph: Graph, rewrite: bool = True) -> Graph:
        """The graph as backends see it. It must be concrete. Without `rewrite`, it is only validated."""
        for rewrites in self._walks if rewrite else ():
            graph = rewrite_graph(graph, rewrites, self._fold)
        self._validate(graph)
        return graph

    def plan(self, graph: Graph, rewrite: bool = True) -> Plan:
        graph = self.optimize(graph, rewrite)
        return Plan(graph, place(graph, self.backends, self.pins), self.backends, self.limits, self.concurrent)


def _evaluator(reference: Backend, node: Node) -> Evaluate | None:
    stage = reference.claim(node)
    if isinstance(stage, Declined):
        return None

    def evaluate(node: Node, arrays: Sequence[Array]) -> Sequence[Array]:
        results = [np.empty(value.shape, value.dtype) for value in node.outputs]
        with blaming(reference, f"fold the constant node {node.name!r} ({node.op.kind})"):
            stage(dict(zip((*node.inputs, *node.outputs), (*arrays, *results), strict=True)))()
        return results

    return evaluate
