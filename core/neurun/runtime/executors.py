"""One set of buffers for a plan, and the steps bound to them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from neurun.backend import HOST, DirectStep, Memory, Step
from neurun.compiler.plan import Plan, Task, Transfer
from neurun.ir.types import Array
from neurun.ir.value import Value

Run = Callable[[Sequence[Array]], list[Array]]


class _Buffers(dict[Value, Any]):
    """Constants are placed in memory when first asked for, and shared by all runs."""

    def __init__(self, plan: Plan, memory: Memory[Any]) -> None:
        super().__init__(memory.allocate_plan(plan.layouts[memory]))
        self._constants, self._memory = plan.constants, memory

    def __missing__(self, value: Value) -> Any:
        if (self._memory, value) not in self._constants:
            self._constants[self._memory, value] = self._memory.constant(value)
        return self._constants[self._memory, value]


class LinearExecutor:
    """Runs the actions in order. Serves one run at a time."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._buffers = {memory: _Buffers(plan, memory) for memory in plan.layouts}
        self.steps = [self._bind(action) for action in plan.actions]
        self._results = [(value.shape, value.dtype) for value in plan.graph.outputs]
        self.run: Run = self._run_buffered
        match plan.actions, self.steps:
            case [Task(outputs=plan.graph.outputs)], [DirectStep() as step]:
                self._direct, self.run = step.run_on, self._run_direct

    def _bind(self, action: Task | Transfer) -> Step:
        if isinstance(action, Task):
            return action.stage(self._buffers[action.backend.memory])
        source, destination = (self._buffers[m][action.value] for m in (action.source, action.destination))
        copy = action.source.download if action.destination is HOST else action.destination.upload
        return partial(copy, source, destination)

    def _run_direct(self, inputs: Sequence[Array]) -> list[Array]:
        outputs = [np.empty(shape, dtype) for shape, dtype in self._results]
        self._direct((*inputs, *outputs))
        return outputs

    def _run_buffered(self, inputs: Sequence[Array]) -> list[Array]:
        graph, holders = self._plan.graph, self._plan.holders
        fed = dict(zip(graph.inputs, inputs, strict=True))
        for value, array in fed.items():
            for memory in holders[value]:
                memory.upload(array, self._buffers[memory][value])
        for step in self.steps:
            step()
        outputs = [np.empty(shape, dtype) for shape, dtype in self._results]
        for value, array in zip(graph.outputs, outputs, strict=True):
            if value in fed or value.data is not None:
                array[...] = fed.get(value, value.data)
            else:
                holders[value][0].download(self._buffers[holders[value][0]][value], array)
        return outputs
