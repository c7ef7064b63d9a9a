"""Choosing among the forms of a kernel by timing them. Choices are kept on disk."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Sequence
from typing import TypeVar

import numpy as np
import pyopencl as cl

from neurun.plugin import DiskCache, Value
from neurun_acl_cl.build_helper import identity
from neurun_acl_cl.codegen.code import Argument, IndexCheck, Kernel
from neurun_acl_cl.codegen.constants import Packed
from neurun_acl_cl.codegen.traits import Traits
from neurun_acl_cl.enqueueing import Batch
from neurun_acl_cl.memory import DeviceMemory
from neurun_acl_cl.programs import Program
from neurun_acl_cl.scheduling import Option
from neurun_acl_cl.timing import time_each

T = TypeVar("T")

_REPEATS = 7


class Tuner:
    def __init__(self, memory: DeviceMemory, traits: Traits) -> None:
        self._memory, self._traits = memory, traits
        self._disk = DiskCache("acl_cl")
        self._choices: dict[str, bytes] = {}

    def choose(self, options: Sequence[Option]) -> Option:
        costs = [round(option.cost) for option in options]
        key = repr(("choice", identity(self._memory.device), self._traits, costs, options[0].make().source))
        choice = self._choices.get(key) or self._disk.get(key)
        if choice is None:
            times = self.time([option.make() for option in options])
            choice = json.dumps([times.index(min(times)), min(times)]).encode()
            self._disk.put(key, choice)
        self._choices[key] = choice
        position, seconds = json.loads(choice)
        return Option(seconds, options[position].make)

    def time(self, kernels: Sequence[Kernel]) -> list[float]:
        program = Program(self._memory.device, self._traits, kernels, keep=False)
        arguments = {argument for kernel in kernels for argument in kernel.arguments}
        buffers = {argument: self._buffer(argument) for argument in arguments}

        def seconds(kernel: Kernel) -> float:
            batch = Batch([(program.bind(kernel, buffers), kernel)] * _REPEATS)
            batch.set_sizes([[kernel.groups]] * _REPEATS)
            return min(time_each(batch, self._memory))

        return [seconds(kernel) if program.fits(kernel) else math.inf for kernel in kernels]

    def _buffer(self, argument: Argument) -> cl.Buffer:
        if isinstance(argument, IndexCheck):
            return self._memory.filled(argument.blank())
        if isinstance(argument, Value):
            return self._memory.filled(np.ones(argument.type.size, argument.dtype))
        assert isinstance(argument, Packed)
        return self._memory.resident(argument).buffer


def with_progress(jobs: Sequence[T]) -> Iterable[T]:
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    return track(jobs, "Tuning OpenCL kernels", console=console, transient=True, disable=not console.is_terminal)
