"""A placed graph as partitions of tasks and transfers, with a layout for each memory."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from neurun.backend import HOST, Backend, Buffers, Fused, Memory, Stage, Step
from neurun.compiler.blame import blaming
from neurun.compiler.partitioning import consecutive_runs, independent_runs
from neurun.compiler.placement import Placement
from neurun.errors import BackendError
from neurun.ir.graph import Graph, Node
from neurun.ir.sizes import example, guarded_equality, upper_bound
from neurun.ir.value import Value
from neurun.limits import Limits
from neurun.memory_plan import MemoryPlan, plan_memory, side_by_side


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
    """With `concurrent`, partitions that do not need each other may run at the same time.

    If it `is_free`, each partition is one task, and their memory is laid out only for each run.
    """

    def __init__(
        self,
        graph: Graph,
        placements: Sequence[Placement],
        backends: Mapping[str, Backend],
        limits: Limits,
        concurrent: bool = False,
        compiled: bool = True,
    ) -> None:
        self.graph, self.placements, self.is_free = graph, placements, bool(graph.sizes)
        self._backends, self._limits = backends, limits
        amounts = sorted(live_bytes(graph), key=example, reverse=True)
        self.nbytes = example(amounts[0])
        # Far from the limit, one guard does for all.
        bound = upper_bound(amounts)
        for amount in [] if bound is not None and bound <= limits.memory_bytes else amounts:
            limits.check("memory_bytes", amount, "the memory in bytes for a run")
        self.constants: dict[tuple[Memory[Any], Value], Any] = {}
        # The memories that hold each value, and the partition that puts it there; inputs are fed beforehand.
        self.holders: dict[Value, dict[Memory[Any], Partition | None]] = {value: {} for value in graph.inputs}
        self.partitions: list[Partition] = []
        for run in (independent_runs if concurrent else consecutive_runs)(placements):
            partition = Partition(backends[run[0].backend])
            self.partitions.append(partition)
            fuses = compiled and (partition.backend.takes_free_sizes or not self.is_free)
            for task in _tasks(graph, run, partition.backend, fuses):
                self._append(task, partition)
        self.actions = [action for partition in self.partitions for action in partition.actions]
        self.tasks = [action for action in self.actions if isinstance(action, Task)]
        self.layouts = {} if self.is_free else self._lay_out(concurrent)
        limits.check(
            "memory_bytes", sum(layout.size for layout in self.layouts.values()), "the size in bytes of the arenas"
        )

    def outline(self, fixed: Graph) -> Plan:
        """The same placement of `fixed`, which is this graph with its sizes filled in. It cannot be run."""
        placed = {placement.node.name: placement for placement in self.placements}
        placements = [replace(placed[node.name], node=node) for node in fixed.nodes]
        return Plan(fixed, placements, self._backends, replace(self._limits, memory_bytes=1 << 62), compiled=False)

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


def live_bytes(graph: Graph) -> set[int]:
    """Each amount that is live at some time if the nodes run one by one. Constants do not count."""
    live = set(graph.outputs)
    held = sum([value.type.nbytes for value in live if value.data is None])
    amounts = {held}
    for node in reversed(graph.nodes):
        for value in (*node.inputs, *node.outputs):
            if value.data is None and value not in live:
                live.add(value)
                held += value.type.nbytes
        amounts.update([held, *(held + amount for graph in node.graphs for amount in live_bytes(graph))])
        held -= sum([value.type.nbytes for value in node.outputs])
    return amounts


def nodes_text(nodes: Sequence[Node]) -> str:
    return f"node {nodes[0]}" if len(nodes) == 1 else f"the nodes from {nodes[0].name!r} to {nodes[-1].name!r}"


def _tasks(graph: Graph, run: Sequence[Placement], backend: Backend, fuses: bool) -> Iterator[Task]:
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
    with blaming(backend, f"compile {nodes_text(nodes)}"), guarded_equality(False):
        stage = backend.fuse(Graph(inputs, outputs)) if fuses else _not_compiled
    if stage:
        yield Task(backend, nodes, inputs, outputs, stage)
        return
    for node, claim in ((placement.node, placement.claim) for placement in run):
        if isinstance(claim, Fused) or graph.sizes:
            raise BackendError(f"the backend {backend.name!r} accepted node {node} for fusing, but does not fuse it")
        yield Task(backend, (node,), node.inputs, node.outputs, claim)


def _not_compiled(buffers: Buffers) -> Step:
    raise BackendError("this partition is compiled only once its shapes are fixed")
