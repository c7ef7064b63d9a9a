"""A placed graph as partitions of tasks and transfers, with a layout for each memory."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from neurun.backend import HOST, Backend, Memory, Stage
from neurun.compiler.blame import blaming
from neurun.compiler.memory_plan import MemoryPlan, plan_memory, side_by_side
from neurun.compiler.partitioning import consecutive_runs, independent_runs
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

    @property
    def touched(self) -> tuple[Value, ...]:
        return *self.inputs, *self.outputs

    def __str__(self) -> str:
        return nodes_text(self.nodes)


@dataclass(frozen=True, eq=False)
class Transfer:
    """Between the host and the backend's own memory."""

    backend: Backend
    value: Value
    to_host: bool

    @property
    def touched(self) -> tuple[Value, ...]:
        return (self.value,)

    def __str__(self) -> str:
        return f"the {'download' if self.to_host else 'upload'} of {self.value}"


Action = Task | Transfer


@dataclass(eq=False)
class Partition:
    """What one backend does without a pause, once the partitions that it `needs` are done."""

    backend: Backend
    actions: list[Action] = field(default_factory=list)
    needs: set[Partition] = field(default_factory=set)


class Plan:
    """With `concurrent`, partitions that do not need each other may run at the same time."""

    def __init__(
        self,
        graph: Graph,
        placements: Sequence[Placement],
        backends: Mapping[str, Backend],
        limits: Limits,
        concurrent: bool = False,
    ) -> None:
        self.graph, self.placements = graph, placements
        self.nbytes = peak_bytes(graph)
        limits.check("memory_bytes", self.nbytes, "the memory in bytes for a run")
        self.constants: dict[tuple[Memory[Any], Value], Any] = {}
        # The memories that hold each value, and the partition that puts it there; inputs are fed beforehand.
        self.holders: dict[Value, dict[Memory[Any], Partition | None]] = {value: {} for value in graph.inputs}
        self.partitions: list[Partition] = []
        for run in (independent_runs if concurrent else consecutive_runs)(placements):
            partition = Partition(backends[run[0].backend])
            self.partitions.append(partition)
            for task in _tasks(graph, run, partition.backend):
                self._append(task, partition)
        self.actions = [action for partition in self.partitions for action in partition.actions]
        self.layouts = self._lay_out(concurrent)
        limits.check(
            "memory_bytes", sum(layout.size for layout in self.layouts.values()), "the size in bytes of the arenas"
        )

    def _append(self, task: Task, partition: Partition) -> None:
        for value in task.inputs:
            if value.data is None:
                self._fetch(value, partition)
        partition.actions.append(task)
        self.holders.update({value: {task.backend.memory: partition} for value in task.outputs})

    def _fetch(self, value: Value, reader: Partition) -> None:
        holders, memory = self.holders[value], reader.backend.memory
        maker = next(iter(holders.values()), None)
        if maker is None:
            holders[memory] = None
            return
        if memory not in holders and HOST not in holders:
            maker.actions.append(Transfer(maker.backend, value, to_host=True))
            holders[HOST] = maker
        if memory not in holders:
            reader.actions.append(Transfer(reader.backend, value, to_host=False))
            holders[memory] = reader
        reader.needs |= {other for other in (maker, holders[memory]) if other and other is not reader}

    def _lay_out(self, concurrent: bool) -> dict[Memory[Any], MemoryPlan[Value]]:
        sizes: dict[Memory[Any], dict[Value, int]] = defaultdict(dict)
        for value, holders in self.holders.items():
            for memory in holders:
                sizes[memory][value] = value.type.nbytes
        strands = self._strands() if concurrent else [_steps(self.graph, [a.touched for a in self.actions])]
        return {memory: side_by_side(plan_memory(steps, held) for steps in strands) for memory, held in sizes.items()}

    def _strands(self) -> list[Sequence[Sequence[Value]]]:
        """Space is reused only within a partition; what several of them touch stays for the whole run."""
        touched = [[action.touched for action in partition.actions] for partition in self.partitions]
        users = Counter(value for steps in touched for value in dict.fromkeys(v for step in steps for v in step))
        lasting = dict.fromkeys([*self.graph.inputs, *self.graph.outputs, *(v for v in users if users[v] > 1)])
        return [[list(lasting)], *([[v for v in step if v not in lasting] for step in steps] for steps in touched)]


def _steps(graph: Graph, touched: Sequence[Sequence[Value]]) -> list[Sequence[Value]]:
    return [graph.inputs, *touched, graph.outputs]


def peak_bytes(graph: Graph) -> int:
    """The most that is live at once if the nodes run one by one. Constants do not count."""
    live = set(graph.outputs)
    held = peak = sum(value.type.nbytes for value in live if value.data is None)
    for node in reversed(graph.nodes):
        for value in (*node.inputs, *node.outputs):
            if value.data is None and value not in live:
                live.add(value)
                held += value.type.nbytes
        peak = max(peak, held)
        held -= sum([value.type.nbytes for value in node.outputs])
    return peak


def nodes_text(nodes: Sequence[Node]) -> str:
    return f"node {nodes[0]}" if len(nodes) == 1 else f"the nodes from {nodes[0].name!r} to {nodes[-1].name!r}"


def _tasks(graph: Graph, run: Sequence[Placement], backend: Backend) -> Iterator[Task]:
    nodes = tuple(placement.node for placement in run)
    made = dict.fromkeys([value for node in nodes for value in node.outputs])
    if len(nodes) == len(graph.nodes):
        # In the graph's own order, so that the caller's arrays can be passed straight through.
        inputs, outputs = graph.inputs, tuple(value for value in dict.fromkeys(graph.outputs) if value in made)
    else:
        reads = Counter(value for node in nodes for value in node.inputs)
        inputs = tuple(value for value in reads if value not in made and value.data is None)
        outputs = tuple(value for value in made if graph.read_counts[value] > reads[value])
    for node in nodes:
        node.call.name = node.name
    with blaming(backend, f"compile {nodes_text(nodes)}"):
        stage = backend.fuse(Graph(inputs, outputs))
    if stage:
        yield Task(backend, nodes, inputs, outputs, stage)
    else:
        yield from (Task(backend, (p.node,), p.node.inputs, p.node.outputs, p.claim) for p in run)
