"""A partition's kernels, bound once to their buffers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyopencl as cl

from neurun.errors import IndexOutOfRange
from neurun.plugin import Buffers, Graph, Value, plan_memory
from neurun_acl_cl.codegen.code import Argument, Counters, IndexCheck
from neurun_acl_cl.codegen.constants import Packed
from neurun_acl_cl.enqueueing import Batch
from neurun_acl_cl.memory import DeviceMemory, Tensor
from neurun_acl_cl.programs import Program
from neurun_acl_cl.scheduling import Launch
from neurun_acl_cl.timing import time_each

NO_FAULT = np.zeros(3, np.int64)


class DeviceStage:
    """What all runs of a partition share: code, weights, and the layout of the tensors in between."""

    def __init__(self, partition: Graph, launches: Sequence[Launch], program: Program, memory: DeviceMemory) -> None:
        self.launches, self.program, self.memory = launches, program, memory
        self.ends = (*partition.inputs, *partition.outputs)
        arguments = dict.fromkeys(argument for kernel, *_ in launches for argument in kernel.arguments)
        between = [a for a in arguments if isinstance(a, Value) and a not in self.ends]
        steps = [[a for a in kernel.arguments if isinstance(a, Value)] for kernel, *_ in launches]
        # Planned in units of whole buffers: one arena could exceed the largest buffer that a device allows.
        self.slots = plan_memory(steps, dict.fromkeys(between, 1), alignment=1).offsets
        self.slot_sizes: dict[int, int] = {}
        for value in between:
            self.slot_sizes[self.slots[value]] = max(self.slot_sizes.get(self.slots[value], 0), value.type.nbytes)
        self.constants = {a: memory.resident(a) for a in arguments if isinstance(a, Packed)}
        weights = [resident.buffer.size for resident in set(self.constants.values())]
        memory.require_room([*self.slot_sizes.values(), *weights, *(value.type.nbytes for value in self.ends)])

    def __call__(self, buffers: Buffers) -> DeviceStep:
        return DeviceStep(self, buffers)


class DeviceStep:
    """Calling it only queues the work; the download that follows waits for it."""

    def __init__(self, stage: DeviceStage, buffers: Buffers) -> None:
        self._stage, self._memory = stage, stage.memory
        slots = {slot: self._memory.reserve(size) for slot, size in stage.slot_sizes.items()}
        self._buffers: dict[Argument, cl.Buffer] = {value: slots[slot] for value, slot in stage.slots.items()}
        self._buffers.update((value, buffers[value].buffer) for value in stage.ends)
        self._buffers.update((constant, resident.buffer) for constant, resident in stage.constants.items())
        self._checks = [a for launch in stage.launches for a in launch.kernel.arguments if isinstance(a, IndexCheck)]
        self._buffers.update((check, self._memory.filled(NO_FAULT)) for check in self._checks)
        counters = [a for launch in stage.launches for a in launch.kernel.arguments if isinstance(a, Counters)]
        self._buffers.update((c, self._memory.filled(np.zeros(c.count, c.dtype))) for c in counters)
        self._batch = Batch([(stage.program.bind(kernel, self._buffers), kernel) for kernel, *_ in stage.launches])

    def __call__(self) -> None:
        self._batch.enqueue(self._memory.queue)
        if self._checks:
            self._raise_faults()

    def profile(self) -> list[tuple[Sequence[str], float]]:
        times = time_each(self._batch.kernels, self._memory)
        self._raise_faults()
        return [(launch.nodes, seconds) for launch, seconds in zip(self._stage.launches, times, strict=True)]

    def _raise_faults(self) -> None:
        faults = []
        for check in self._checks:
            report = np.empty_like(NO_FAULT)
            self._memory.download(Tensor(self._buffers[check]), report)
            if report[0]:
                self._memory.upload(NO_FAULT, Tensor(self._buffers[check]))
                faults.append(f"node {check.node}: index {report[1]} is outside a dimension of {report[2]}")
        if faults:
            raise IndexOutOfRange(faults[0])
