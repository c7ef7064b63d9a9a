"""Cases cut out of a larger graph: one of its nodes, or a run of them, with the inputs that they really get."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from neurun.conformance.case import Case, all_exact
from neurun.conformance.data import Input
from neurun.conformance.results import Wrong
from neurun.conformance.rounding_noise import beyond_rounding
from neurun.conformance.sessions import Backends, reference_session
from neurun.conformance.subject import Subject
from neurun.conformance.tolerances import computes, least_tolerance
from neurun.ir.graph import Graph
from neurun.ir.types import Array
from neurun.ir.value import Value
from neurun.runtime.session import Session

OpenReference = Callable[[Graph, Backends], Session]
"""Opens a session that prefers the backends given, and leaves all else to the reference."""


class Excerpt(Case):
    """A case whose tolerance is measured, so that it suits any number of nodes.

    Where the backend declines some of the nodes, each run of nodes between those is a case in its place.
    """

    def mismatch(
        self, got: Sequence[Array], wanted: Sequence[Array], open_reference: OpenReference = reference_session
    ) -> str | None:
        if sum(map(computes, self.graph.nodes)) < 2:
            return super().mismatch(got, wanted)

        def rerun(*first: type) -> list[Array]:
            with open_reference(self.graph, first) as session:
                return self._outputs(session)

        least = [least_tolerance(value.dtype, bool(value.quantization)) for value in self.graph.outputs]
        return beyond_rounding(dict(zip(self.graph.output_names, got, strict=True)), wanted, least, rerun)

    def _run(self, subject: Subject) -> bool | None:
        if len(self.graph.nodes) > 1:
            with subject.asking() as accepts:
                accepted = list(map(accepts, self.graph.nodes))
            if not all(accepted) and (runs := list(_runs_of_true(accepted))):
                return all_exact(map(partial(_run_excerpt, subject, Trace(self.graph, self.inputs)), runs))
        return super()._run(subject)


def _runs_of_true(flags: Sequence[bool]) -> Iterator[range]:
    """Those of two or more."""
    for flag, group in itertools.groupby(range(len(flags)), flags.__getitem__):
        if flag and len(positions := list(group)) > 1:
            yield range(positions[0], positions[-1] + 1)


def _run_excerpt(subject: Subject, trace: Trace, run: range) -> bool | None:
    try:
        return trace.excerpt(run).run(subject)
    except Wrong as error:
        raise type(error)(f"in the accepted nodes {run[0]} to {run[-1]} of the case, {error}") from None


class Trace:
    """A graph of concrete shapes, and what the reference computes for each of its tensors."""

    def __init__(
        self, graph: Graph, inputs: Sequence[Array], open_reference: OpenReference = reference_session
    ) -> None:
        self.graph = graph
        made = [value for node in graph.nodes for value in node.outputs]
        with open_reference(Graph(graph.inputs, made), ()) as session:
            self._arrays = dict(zip((*graph.inputs, *made), (*inputs, *session.run(inputs).values()), strict=True))

    def excerpt(self, run: range, label: str = "") -> Excerpt:
        """The nodes at these positions. Its results are the values that the rest of the graph reads."""
        nodes = self.graph.nodes[run.start : run.stop]
        copies: dict[Value, Value] = {}
        for node in nodes:
            for value in node.inputs:
                if value.data is None and value not in copies:
                    copies[value] = Input(value.type, sample=self._arrays[value])
            results = node.op.apply(*(copies.get(value, value) for value in node.inputs), name=node.name)
            copies.update(zip(node.outputs, results, strict=True))
        reads = Counter(value for node in nodes for value in node.inputs)
        kept = [v for node in nodes for v in node.outputs if len(nodes) == 1 or self.graph.read_counts[v] > reads[v]]
        return Excerpt(label, [copies[value] for value in kept], [self._arrays[value] for value in kept])

    def longer_runs(self) -> list[range]:
        """Runs of 4 nodes that cover the graph, then of 8, and so on up to the whole.

        Neighbours share a node, so that no pair of nodes is always cut apart.
        """
        count, runs = len(self.graph.nodes), []
        for length in (4 << doublings for doublings in range(count.bit_length())):
            runs += [range(start, min(start + length, count)) for start in range(0, count - 1, length - 1)]
        return list(dict.fromkeys(runs))
