"""Phases as the flat table of words that the native loop walks."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from neurun.plugin import Array, plan_memory
from neurun_acl_neon.codegen import jit
from neurun_acl_neon.running.scheduling import CYCLES_PER_SLICE, Phase
from neurun_acl_neon.running.streaming import Task
from neurun_acl_neon.targets import Target
from neurun_acl_neon.views import SLACK_BYTES, Buffer, Ref


class Table:
    """Holds no address of an arena or of itself, so that each run in flight can have a copy."""

    def __init__(self, phases: Sequence[Phase], pinned: Sequence[Buffer], target: Target) -> None:
        kernels = {id(call.kernel): call.kernel for phase in phases for task in phase for _, call in task.calls}
        self._code = jit.load(kernels.values(), target)
        self._addresses = {key: self._code[kernel].address for key, kernel in kernels.items()}
        self._words: list[int] = []
        self._constants: dict[Buffer, int] = {}
        self._arena_words: dict[Buffer, list[int]] = {}
        self._patches: list[tuple[int, int, int]] = []
        self._own_words: list[int] = []
        touched: list[list[Buffer]] = [list(pinned)]
        starts = []
        for phase in phases:
            touched.append([])
            starts.append([self._append_task(task, touched[-1]) for task in phase])
        self.slices = self._append_phases(phases, starts)
        self.threads = max(map(len, phases), default=1)
        layout = plan_memory([*touched, pinned], {buffer: buffer.size for buffers in touched for buffer in buffers})
        self.offsets, self.arena_bytes = layout.offsets, layout.size + SLACK_BYTES
        self._template = np.array(self._words, np.int64)
        self._in_arena = np.array([at for positions in self._arena_words.values() for at in positions], np.intp)
        offsets = [self.offsets[buffer] for buffer, positions in self._arena_words.items() for _ in positions]
        self._template[self._in_arena] += np.array(offsets, np.int64)
        del self._words, self._arena_words

    def _append_task(self, task: Task, touched: list[Buffer]) -> int:
        words, start = self._words, len(self._words)
        in_arena: dict[Buffer, None] = {}
        for _, (kernel, arguments, _) in task.calls:
            words += self._addresses[id(kernel)], len(arguments) + 2
            for argument in arguments:
                if not isinstance(argument, Ref):
                    words.append(argument)
                    continue
                buffer, offset = task.locate(argument)
                if buffer.data is not None:
                    offset += self._constants.get(buffer) or self._constants.setdefault(buffer, buffer.data.ctypes.data)
                elif buffer.boundary is not None:
                    self._patches.append((8 * len(words), buffer.boundary, offset))
                else:
                    self._arena_words.setdefault(buffer, []).append(len(words))
                    in_arena[buffer] = None
                words.append(offset)
        words.append(0)
        touched += in_arena
        return start

    def _append_phases(self, phases: Sequence[Phase], starts: Sequence[Sequence[int]]) -> list[int]:
        words, slices, cycles = self._words, [8 * len(self._words)], 0.0
        for phase, tasks in zip(phases, starts, strict=True):
            if cycles > CYCLES_PER_SLICE:
                words.append(0)
                slices.append(8 * len(words))
                cycles = 0
            cycles += sum(job.cycles for job in {job for task in phase for job, _ in task.calls})
            self._own_words += range(len(words) + 1, len(words) + 1 + len(tasks))
            words += len(tasks), *(8 * start for start in tasks)
        words.append(0)
        return slices

    def bind(self, arena: Array) -> tuple[Array, Array]:
        """The words for one arena, and the patches that put the caller's arrays into them."""
        words = self._template.copy()
        words[self._in_arena] += arena.ctypes.data
        words[self._own_words] += words.ctypes.data
        patches = np.array(self._patches, np.int64).reshape(-1, 3)
        patches[:, 0] += words.ctypes.data
        return words, patches
