"""Running a plan whose sizes are free. Its partitions work in host arrays, which each run makes to measure."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from neurun.backend import ResizableStep
from neurun.compiler.blame import blame
from neurun.compiler.fixing import fixed_graph
from neurun.compiler.pipeline import Compiler
from neurun.compiler.plan import Plan, Task
from neurun.errors import BackendError
from neurun.ir.graph import Graph
from neurun.ir.sizes import Guards
from neurun.ir.types import Array
from neurun.ir.value import Value
from neurun.runtime.cache import Cache
from neurun.runtime.executors import Watch, linear
from neurun.runtime.forking import CompileLock
from neurun.runtime.launch import Arguments, Execute


class _FixedPartition:
    """A partition at one set of shapes, and the workspaces that no run is using."""

    def __init__(self, plan: Plan, workspace: Callable[[Plan], Execute]) -> None:
        self._plan, self._workspace, self.nbytes = plan, workspace, plan.nbytes
        self._idle: list[Execute] = []

    def __call__(self, arrays: tuple[Array, ...]) -> None:
        try:
            execute = self._idle.pop()
        except IndexError:
            execute = self._workspace(self._plan)
        try:
            execute(arrays)
        finally:
            self._idle.append(execute)


class FixedPartitions:
    """The partitions of backends that want fixed shapes. Each is planned anew for each set of its own sizes."""

    def __init__(self, plan: Plan, compiler: Compiler, lock: CompileLock, watch: Watch | None) -> None:
        self._plan, self._compiler, self._lock = plan, compiler, lock
        self._workspace = partial(_locked_workspace, lock, watch)
        self._cache: Cache[_FixedPartition] = Cache(lock)
        self._symbols = plan.graph.symbols
        self._guards = self._symbols.guards if self._symbols else Guards()
        tasks = [task for task in plan.tasks if plan.is_free and not task.backend.takes_free_sizes]
        self.graphs = {task: Graph(task.inputs, task.outputs) for task in tasks}
        self._sizes = {task: _evaluator(plan, [graph.sizes]) for task, graph in self.graphs.items()}
        self._shown: tuple[Arguments, Plan] | None = None

    def _fixed(self, graph: Graph, arguments: Arguments) -> Graph:
        assert self._symbols is not None
        self._symbols.begin(arguments, self._guards)
        return fixed_graph(graph)

    def at(self, task: Task, arguments: Arguments) -> Execute:
        def make() -> _FixedPartition:
            plan = self._compiler.plan_from(task.backend, self._fixed(self.graphs[task], arguments))
            return _FixedPartition(plan, self._workspace)

        return self._cache.get((task, self._sizes[task](arguments)), make)

    def whole(self, arguments: Arguments) -> Plan:
        """All of the plan at fixed shapes, with nothing compiled."""
        with self._lock:
            if self._shown is None or self._shown[0] != arguments:
                self._shown = arguments, self._plan.outline(self._fixed(self._plan.graph, arguments))
            return self._shown[1]


def _locked_workspace(lock: CompileLock, watch: Watch | None, plan: Plan) -> Execute:
    with lock:
        return linear(plan, watch)


def _evaluator(plan: Plan, shapes: Sequence[Sequence[int]]) -> Callable[[Arguments], tuple[tuple[int, ...], ...]]:
    assert plan.graph.symbols is not None
    return plan.graph.symbols.program(shapes).evaluator()


class FreeWorkspace:
    """Serves one run at a time."""

    def __init__(self, plan: Plan, fixed: FixedPartitions, watch: Watch | None) -> None:
        graph, self._fixed, self._watch = plan.graph, fixed, watch
        self._tasks = plan.tasks
        self._steps = {task: _resizable(task, {}) for task in self._tasks if task not in fixed.graphs}
        self._edges = (*graph.inputs, *graph.outputs)
        self._inner = [value for task in self._tasks for value in task.outputs if value not in graph.outputs]
        self._inner_shapes = _evaluator(plan, [value.shape for value in self._inner])
        last_reader = {value: task for task in self._tasks for value in task.touched}
        self._freed = {task: [v for v in self._inner if last_reader[v] is task] for task in self._tasks}
        self._is_one_step = [task.touched for task in self._tasks] == [self._edges] and not watch
        self._arguments: Arguments | None = None
        self._executes: list[Execute] = []
        self._watched: dict[Task, Task] = {}
        self._shapes: dict[Value, tuple[int, ...]] = {}

    def _resize(self, arguments: Arguments) -> None:
        self._arguments, self._watched = None, {}
        for step in self._steps.values():
            step.resize(arguments)
        self._executes = [
            self._steps[task].run_on if task in self._steps else self._fixed.at(task, arguments) for task in self._tasks
        ]
        self._shapes = dict(zip(self._inner, self._inner_shapes(arguments), strict=True))
        self._arguments = arguments

    def _run_watched(self, task: Task, arrays: dict[Value, Array], watch: Watch, arguments: Arguments) -> None:
        if task not in self._watched:
            names = {node.name for node in task.nodes}
            nodes = tuple(node for node in self._fixed.whole(arguments).graph.nodes if node.name in names)
            self._watched[task] = replace(task, nodes=nodes)
        step = _resizable(task, arrays)
        step.resize(arguments)
        watch(self._watched[task], step)()

    def run(self, arrays: tuple[Array, ...], arguments: Arguments) -> None:
        if arguments != self._arguments:
            self._resize(arguments)
        if self._is_one_step:
            self._executes[0](arrays)
            return
        held = dict(zip(reversed(self._edges), reversed(arrays), strict=True))
        for task, execute in zip(self._tasks, self._executes, strict=True):
            held.update({v: np.empty(self._shapes[v], v.dtype) for v in task.outputs if v not in held})
            try:
                if self._watch and task in self._steps:
                    self._run_watched(task, held, self._watch, arguments)
                else:
                    execute(tuple([held[value] for value in task.touched]))
            except Exception as error:
                blame([task.backend], f"run {task}", error)
            for value in self._freed[task]:
                del held[value]
        # Outputs that are constant, or that repeat an input or another output.
        for value, array in zip(self._edges, arrays, strict=True):
            if value.data is not None or held[value] is not array:
                array[...] = held[value] if value.data is None else value.data


def _resizable(task: Task, buffers: dict[Value, Array]) -> ResizableStep:
    try:
        step = task.stage(buffers)
    except Exception as error:
        blame([task.backend], f"prepare {task}", error)
    if not isinstance(step, ResizableStep):
        raise BackendError(f"the backend {task.backend.name!r} takes free sizes, so its steps must be ResizableSteps")
    return step
