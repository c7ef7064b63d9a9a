"""A partition's kernels, bound once to their buffers."""

from __future__ import annotations

from collections.abc import Sequence

import pyopencl as cl

from neurun.errors import IndexOutOfRange
from neurun.plugin import Buffers, Graph, Value, plan_memory
from neurun_acl_cl.codegen.code import Argument, IndexCheck
from neurun_acl_cl.codegen.constants import Packed
from neurun_acl_cl.codegen.traits import Traits
from neurun_acl_cl.driver import Owner
from neurun_acl_cl.enqueueing import Batch
from neurun_acl_cl.memory import DeviceMemory, Tensor
from neurun_acl_cl.programs import Program
from neurun_acl_cl.scheduling import Launch
from neurun_acl_cl.timing import time_each


class DeviceStage:
    """What all runs of a partition share: code, weights, and the layout of the tensors in between."""

    def __init__(self, partition: Graph, launches: Sequence[Launch], traits: Traits, memory: DeviceMemory) -> None:
        self.launches, self.memory = launches, memory
        self.kernels = [launch.kernel for launch in launches]
        self.arguments = list(dict.fromkeys(argument for kernel in self.kernels for argument in kernel.arguments))
        ends = {*partition.inputs, *partition.outputs}
        steps = [[a for a in kernel.arguments if isinstance(a, Value) and a not in ends] for kernel in self.kernels]
        # Planned in units of whole buffers: one arena could exceed the largest buffer that a device allows.
        self.slots = plan_memory(steps, {value: 1 for step in steps for value in step}, alignment=1).offsets
        self.slot_sizes: dict[int, int] = {}
        for value, slot in self.slots.items():
            self.slot_sizes[slot] = max(self.slot_sizes.get(slot, 0), value.type.nbytes)
        constants = [argument for argument in self.arguments if isinstance(argument, Packed)]
        memory.require_room([*self.slot_sizes.values(), *(c.nbytes for c in constants), *(v.type.nbytes for v in ends)])
        self.constants = {constant: memory.resident(constant) for constant in constants}
        self.program = Program(memory.device, traits, self.kernels)

    def __call__(self, buffers: Buffers) -> DeviceStep:
        return DeviceStep(self, buffers)


class DeviceStep(Owner):
    """Calling it only queues the work; the download that follows waits for it."""

    def __init__(self, stage: DeviceStage, buffers: Buffers) -> None:
        self._stage, self._memory = stage, stage.memory
        slots = {slot: self._memory.reserve(size) for slot, size in stage.slot_sizes.items()}

        def buffer(argument: Argument) -> cl.Buffer:
            if isinstance(argument, Packed):
                return stage.constants[argument].buffer
            if isinstance(argument, IndexCheck):
                return self._memory.filled(argument.blank())
            return slots[stage.slots[argument]] if argument in stage.slots else buffers[argument].buffer

        self._buffers = {argument: buffer(argument) for argument in stage.arguments}
        self._checks = [argument for argument in stage.arguments if isinstance(argument, IndexCheck)]
        self._batch = Batch([(stage.program.bind(kernel, self._buffers), kernel) for kernel in stage.kernels])

    def __call__(self) -> None:
        self._batch.enqueue(self._memory.queue)
        self._raise_faults()

    def profile(self) -> list[tuple[Sequence[str], float]]:
        times = time_each(self._batch.kernels, self._memory)
        self._raise_faults()
        return [(launch.nodes, seconds) for launch, seconds in zip(self._stage.launches, times, strict=True)]

    def _raise_faults(self) -> None:
        faults = []
        for check in self._checks:
            report, tensor = check.blank(), Tensor(self._buffers[check])
            self._memory.download(tensor, report)
            if report[0]:
                self._memory.upload(check.blank(), tensor)
                faults.append(f"node {check.node}: index {report[1]} is outside a dimension of {report[2]}")
        if faults:
            raise IndexOutOfRange(faults[0])
