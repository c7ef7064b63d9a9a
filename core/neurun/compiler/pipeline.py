"""The steps from a graph to a plan, for one choice of backends."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from neurun.backend import Backend, BackendOptions, Declined
from neurun.compiler.folding import Evaluate, Folder
from neurun.compiler.placement import place
from neurun.compiler.plan import Plan
from neurun.compiler.rewriting import rewrite_graph
from neurun.compiler.specializing import Fold, Specialized, specialize
from neurun.compiler.validator import OperationValidator
from neurun.ir.graph import Graph, Node
from neurun.ir.types import Array
from neurun.ir.value import Value
from neurun.limits import Limits
from neurun.passes import REWRITES
from neurun.registry import Registry

REFERENCE_BACKEND = "cpu"


class Compiler:
    """Without `optimize`, no pass runs and no constant is folded."""

    def __init__(self, backends: Sequence[Backend], registry: Registry, limits: Limits, optimize: bool = True) -> None:
        self.backends, self.limits = backends, limits
        self._validate = OperationValidator(registry.rules, limits)
        self._rewrites = [*REWRITES, *registry.rewrites] if optimize else []
        self._reference = registry.backends[REFERENCE_BACKEND](BackendOptions(), 1)
        self._fold: Fold = Folder(self._evaluator, limits) if optimize else lambda node: None

    def specialize(self, graph: Graph, inputs: Sequence[Value]) -> Specialized:
        return specialize(graph, inputs, self._fold, self.limits)

    def plan(self, graph: Graph) -> Plan:
        """`graph` must be concrete."""
        graph = rewrite_graph(graph, self._rewrites, self._fold)
        self._validate(graph)
        return Plan(graph, place(graph, self.backends), {b.name: b for b in self.backends}, self.limits)

    def _evaluator(self, node: Node) -> Evaluate | None:
        stage = self._reference.claim(node)
        if isinstance(stage, Declined):
            return None

        def evaluate(node: Node, arrays: Sequence[Array]) -> Sequence[Array]:
            results = [np.empty(value.shape, value.dtype) for value in node.outputs]
            stage(dict(zip((*node.inputs, *node.outputs), (*arrays, *results), strict=True)))()
            return results

        return evaluate
