"""A partition's kernels, bound once to their buffers."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import pyopencl as cl

from neurun.errors import IndexOutOfRange
from neurun.plugin import Buffers, Graph, Value, plan_memory
from neurun_acl_cl.codegen.code import Argument, IndexCheck, Kernel
from neurun_acl_cl.codegen.constants import Packed
from neurun_acl_cl.codegen.traits import Traits
from neurun_acl_cl.enqueueing import Batch
from neurun_acl_cl.memory import DeviceMemory, Tensor
from neurun_acl_cl.programs import Program
from neurun_acl_cl.relays import with_relays
from neurun_acl_cl.scheduling import Launch
from neurun_acl_cl.timing import time_each


class Executable:
    """What all runs of some kernels share: code, weights, and the layout of the tensors between their `ends`."""

    def __init__(self, kernels: Sequence[Kernel], ends: Sequence[Value], traits: Traits, memory: DeviceMemory) -> None:
        self.kernels, self.ends, self.memory = kernels, ends, memory
        self.arguments = list(dict.fromkeys(argument for kernel in kernels for argument in kernel.arguments))
        steps = [[a for a in kernel.arguments if isinstance(a, Value) and a not in ends] for kernel in kernels]
        # Planned in units of whole buffers: one arena could exceed the largest buffer that a device allows.
        self.slots = plan_memory(steps, {value: 1 for step in steps for value in step}, alignment=1).offsets
        self.slot_sizes: dict[int, int] = {}
        for value, slot in self.slots.items():
            self.slot_sizes[slot] = max(self.slot_sizes.get(slot, 0), value.type.nbytes)
        constants = [argument for argument in self.arguments if isinstance(argument, Packed)]
        memory.require_room([*self.slot_sizes.values(), *(c.nbytes for c in constants), *(v.type.nbytes for v in ends)])
        self.constants = {constant: memory.resident(constant) for constant in constants}
        self.program = Program(memory.device, traits, kernels)


class DeviceStage:
    def __init__(self, partition: Graph, launches: Sequence[Launch], traits: Traits, memory: DeviceMemory) -> None:
        self.launches, self._traits = launches, traits
        self.code = Executable(with_relays(launches, traits), (*partition.inputs, *partition.outputs), traits, memory)

    @cached_property
    def separate_code(self) -> Executable:
        """Without relays, so that each kernel can be timed."""
        kernels = [launch.kernel for launch in self.launches]
        return Executable(kernels, self.code.ends, self._traits, self.code.memory)

    def __call__(self, buffers: Buffers) -> DeviceStep:
        return DeviceStep(self, buffers)


class DeviceStep:
    """Calling it only queues the work; the download that follows waits for it."""

    def __init__(self, stage: DeviceStage, buffers: Buffers) -> None:
        self._stage, self._buffers = stage, buffers
        self._bound = _Bound(stage.code, buffers)

    def __call__(self) -> None:
        self._bound.batch.enqueue(self._bound.memory.queue)
        self._bound.raise_faults()

    def profile(self) -> list[tuple[Sequence[str], float]]:
        times = time_each(self._separate.batch.kernels, self._separate.memory)
        self._separate.raise_faults()
        return [(launch.nodes, seconds) for launch, seconds in zip(self._stage.launches, times, strict=True)]

    @cached_property
    def _separate(self) -> _Bound:
        if len(self._stage.launches) == len(self._stage.code.kernels):
            return self._bound
        return _Bound(self._stage.separate_code, self._buffers)


class _Bound:
    """An executable with buffers of its own, and every argument set."""

    def __init__(self, code: Executable, ends: Buffers) -> None:
        self.memory = memory = code.memory
        slots = {slot: memory.reserve(size) for slot, size in code.slot_sizes.items()}

        def buffer(argument: Argument) -> cl.Buffer:
            if isinstance(argument, Value):
                return slots[code.slots[argument]] if argument in code.slots else ends[argument].buffer
            return code.constants[argument].buffer if isinstance(argument, Packed) else memory.filled(argument.zeros())

        self._buffers = {argument: buffer(argument) for argument in code.arguments}
        self._checks = [argument for argument in code.arguments if isinstance(argument, IndexCheck)]
        self.batch = Batch([(code.program.bind(kernel, self._buffers), kernel) for kernel in code.kernels])

    def raise_faults(self) -> None:
        faults = []
        for check in self._checks:
            report, tensor = check.zeros(), Tensor(self._buffers[check])
            self.memory.download(tensor, report)
            if report[0]:
                self.memory.upload(check.zeros(), tensor)
                faults.append(f"node {check.node}: index {report[1]} is outside a dimension of {report[2]}")
        if faults:
            raise IndexOutOfRange(faults[0])
