"""Phases as the flat table of words that the native loop walks."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from neurun.plugin import Array
from neurun_acl_neon.codegen import jit
from neurun_acl_neon.running.layout import Layout
from neurun_acl_neon.running.scheduling import CYCLES_PER_SLICE, Phase
from neurun_acl_neon.running.streaming import Task
from neurun_acl_neon.targets import Target
from neurun_acl_neon.views import Buffer, Ref


class Table:
    """Holds no address of an arena or of itself, so that each run in flight can have a copy."""

    def __init__(self, phases: Sequence[Phase], target: Target) -> None:
        tasks = [task for phase in phases for tasks in phase.rounds for task in tasks]
        kernels = {id(call.kernel): call.kernel for task in tasks for _, call in task.calls}
        self._code, layout = jit.load(kernels.values(), target), Layout(phases)
        writer = _Writer({key: self._code[kernel].address for key, kernel in kernels.items()}, layout)
        starts = [[writer.add_calls(phase.tasks(thread)) for thread in range(phase.threads)] for phase in phases]
        self.slices = writer.add_phases(phases, starts)
        self.threads, self.arena_bytes = max((phase.threads for phase in phases), default=1), layout.size
        self._constants = list(writer.constants)
        self._words, self._patches = np.array(writer.words, np.int64), np.array(writer.patches, np.int64).reshape(-1, 3)
        self._into_arena, self._into_table = np.array(writer.into_arena, np.intp), np.array(writer.into_table, np.intp)

    def bind(self, arena: Array) -> tuple[Array, Array]:
        """The words for one arena, and the patches that put the caller's arrays into them."""
        words, patches = self._words.copy(), self._patches.copy()
        words[self._into_arena] += arena.ctypes.data
        words[self._into_table] += words.ctypes.data
        patches[:, 0] += words.ctypes.data
        return words, patches


class _Writer:
    def __init__(self, addresses: dict[int, int], layout: Layout) -> None:
        self._addresses, self._layout = addresses, layout
        self.words: list[int] = []
        self.constants: dict[Buffer, int] = {}
        self.patches: list[tuple[int, int, int]] = []
        # Positions of words that are offsets, to which a base is still to be added.
        self.into_arena: list[int] = []
        self.into_table: list[int] = []

    def add_calls(self, tasks: Sequence[Task]) -> int:
        words, start = self.words, len(self.words)
        for task in tasks:
            for _, (kernel, arguments, _) in task.calls:
                words += self._addresses[id(kernel)], len(arguments) + 2
                for argument in arguments:
                    words.append(self._pointer(task.pooled(argument)) if isinstance(argument, Ref) else argument)
        words.append(0)
        return start

    def _pointer(self, ref: Ref) -> int:
        buffer = ref.buffer
        if buffer.data is not None:
            return ref.offset + (
                self.constants.get(buffer) or self.constants.setdefault(buffer, buffer.data.ctypes.data)
            )
        if buffer.boundary is not None:
            self.patches.append((8 * len(self.words), buffer.boundary, ref.offset))
            return 0
        self.into_arena.append(len(self.words))
        return self._layout.offset(ref)

    def add_phases(self, phases: Sequence[Phase], starts: Sequence[Sequence[int]]) -> list[int]:
        """Gives the byte offset of each slice: a list of phases that one native call runs."""
        words, slices, cycles = self.words, [8 * len(self.words)], 0.0
        for phase, tasks in zip(phases, starts, strict=True):
            if cycles and cycles + phase.cycles > CYCLES_PER_SLICE:
                words.append(0)
                slices.append(8 * len(words))
                cycles = 0
            cycles += phase.cycles
            busy = [start for start in tasks if words[start]]
            if busy:
                self.into_table += range(len(words) + 1, len(words) + 1 + len(busy))
                words += len(busy), *(8 * start for start in busy)
        words.append(0)
        return slices
