"""A placed graph as tasks, transfers and a layout for each memory."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from neurun.backend import HOST, Backend, Memory, Stage
from neurun.compiler.memory_plan import MemoryPlan, plan_memory
from neurun.compiler.placement import Placement
from neurun.ir.graph import Graph, Node
from neurun.ir.value import Value
from neurun.limits import Limits


@dataclass(frozen=True, eq=False)
class Task:
    backend: Backend
    nodes: tuple[Node, ...]
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    stage: Stage


@dataclass(frozen=True, eq=False)
class Transfer:
    """One end is the host."""

    value: Value
    source: Memory[Any]
    destination: Memory[Any]


class Plan:
    def __init__(
        self, graph: Graph, placements: Sequence[Placement], backends: Mapping[str, Backend], limits: Limits
    ) -> None:
        self.graph, self.placements = graph, placements
        self.actions: list[Task | Transfer] = []
        # The memories that hold each value; the first computed it, or was fed it.
        self.holders: dict[Value, list[Memory[Any]]] = {value: [] for value in graph.inputs}
        self.constants: dict[tuple[Memory[Any], Value], Any] = {}
        for name, run in itertools.groupby(placements, key=lambda placement: placement.backend):
            for task in _tasks(graph, list(run), backends[name]):
                self._append(task)
        self.layouts = self._lay_out()
        limits.check("memory_bytes", sum(layout.size for layout in self.layouts.values()), "the memory for a run")

    def _append(self, task: Task) -> None:
        memory = task.backend.memory
        for value in task.inputs:
            holders = self.holders.get(value)
            if holders is None or memory in holders:
                continue
            if value not in self.graph.inputs:
                if HOST not in holders:
                    self.actions.append(Transfer(value, holders[0], HOST))
                    holders.append(HOST)
                if memory is HOST:
                    continue
                self.actions.append(Transfer(value, HOST, memory))
            holders.append(memory)
        self.actions.append(task)
        self.holders.update({value: [memory] for value in task.outputs})

    def _lay_out(self) -> dict[Memory[Any], MemoryPlan[Value]]:
        steps = [(a.value,) if isinstance(a, Transfer) else (*a.inputs, *a.outputs) for a in self.actions]
        sizes: dict[Memory[Any], dict[Value, int]] = {}
        for value, holders in self.holders.items():
            for memory in holders:
                sizes.setdefault(memory, {})[value] = value.type.nbytes
        return {m: plan_memory([self.graph.inputs, *steps, self.graph.outputs], held) for m, held in sizes.items()}


def _tasks(graph: Graph, run: Sequence[Placement], backend: Backend) -> Iterator[Task]:
    nodes = tuple(placement.node for placement in run)
    made = [value for node in nodes for value in node.outputs]
    reads = Counter(value for node in nodes for value in node.inputs)
    inside = set(made)
    inputs = tuple(value for value in reads if value not in inside and value.data is None)
    outputs = tuple(value for value in made if graph.read_counts[value] > reads[value])
    if len(nodes) == len(graph.nodes):
        # In the graph's own order, so that the caller's arrays can be passed straight through.
        inputs, outputs = (
            graph.inputs,
            tuple(value for value in dict.fromkeys(graph.outputs) if value in inside),
        )
    for node in nodes:
        node.call.name = node.name
    if stage := backend.fuse(Graph(inputs, outputs)):
        yield Task(backend, nodes, inputs, outputs, stage)
    else:
        yield from (Task(backend, (p.node,), p.node.inputs, p.node.outputs, p.claim) for p in run)
