"""A partition ready to run, and the step that runs it in one native call."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Sequence
from functools import partial

import numpy as np

from neurun.errors import IndexOutOfRange
from neurun.plugin import Array, Buffers, Graph, Node, aligned_bytes
from neurun_acl_neon.jobs import Invocation, Job
from neurun_acl_neon.kernels import dispatch
from neurun_acl_neon.lowering.partition import lower_partition
from neurun_acl_neon.running.pool import POOL, WORKER, native_address
from neurun_acl_neon.running.scheduling import schedule
from neurun_acl_neon.running.tables import Table
from neurun_acl_neon.targets import Target
from neurun_acl_neon.views import FAULT_RECORD, View

# Asking Python for an array's address takes longer than a small model's run, so the native loop reads it:
# a tuple's items follow its fixed part, and an ndarray's data pointer follows its object header.
_RUNNER = dispatch.Runner(tuple_items=tuple.__basicsize__, array_data=object.__basicsize__)
_RUN = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.py_object)


class Executable:
    """The Stage of a partition."""

    def __init__(self, partition: Graph, target: Target, threads: int) -> None:
        self._partition, self._target = partition, target
        lowering = lower_partition(partition, target)
        self.checked, self.table = lowering.checked, Table(schedule(lowering.jobs, threads), target)

    def __call__(self, buffers: Buffers) -> NativeStep:
        edges = tuple(buffers[value] for value in (*self._partition.inputs, *self._partition.outputs))
        return NativeStep(self, edges)

    def timed(self) -> tuple[_Binding, list[Job], Array]:
        """The same work on one thread, with each job's cycles added up in the array, after a clock."""
        lowering = lower_partition(self._partition, self._target)
        counters = View.of(np.zeros(len(lowering.jobs) + 2, np.int64))
        tick = dispatch.Tick()
        ticks = {job: Invocation(tick, (counters.ref(), counters.ref(8 * i))) for i, job in enumerate(lowering.jobs, 2)}
        phases = schedule(lowering.jobs, 1)
        tasks = [task for phase in phases for task in phase.tasks(0)]
        for task in tasks:
            task.calls = [pair for job, call in task.calls for pair in ((job, call), (job, ticks[job]))]
        for task in tasks[:1]:
            task.calls.insert(0, (task.calls[0][0], Invocation(tick, (counters.ref(), counters.ref(8)))))
        assert counters.buffer.data is not None
        return _Binding(Table(phases, self._target), lowering.checked), lowering.jobs, counters.buffer.data


class _Binding:
    """A table with an arena of its own."""

    def __init__(self, table: Table, checked: Sequence[Node]) -> None:
        self._table, self._checked = table, checked
        self._arena = aligned_bytes(table.arena_bytes)
        self._fault = self._arena[: FAULT_RECORD.size].view(np.int64)
        self._fault[:] = 0
        self._words, self._patches = table.bind(self._arena)
        run = _RUN(native_address(_RUNNER))
        if table.threads > 1:
            # Compiled now, while a fork has to wait, and not in the middle of a run.
            native_address(WORKER)
        self._headers = [self._header(start, patching=not index) for index, start in enumerate(table.slices)]
        self._slices = [partial(run, ctypes.c_void_p(header.ctypes.data)) for header in self._headers]

    def _header(self, start: int, patching: bool) -> Array:
        fields = {
            "phases": self._words.ctypes.data + start,
            "pool": POOL.address,
            "threads": self._table.threads,
            "patches": self._patches.ctypes.data,
            "patch_count": len(self._patches) if patching else 0,
            "fault": self._fault.ctypes.data,
        }
        return np.array([fields[name] for name in dispatch.HEADER], np.int64)

    def run_on(self, arrays: tuple[Array, ...]) -> None:
        for run in self._slices:
            if status := run(arrays):
                self._attend(status)

    def _attend(self, status: int) -> None:
        if status & dispatch.NEEDS_WORKERS:
            POOL.grow(self._table.threads)
        if status & dispatch.FAULTED:
            number, index, extent = self._fault.tolist()
            self._fault[:] = 0
            raise IndexOutOfRange(f"node {self._checked[number - 1]}: index {index} is outside a dimension of {extent}")


class NativeStep:
    def __init__(self, executable: Executable, edges: tuple[Array, ...]) -> None:
        self._executable, self._edges = executable, edges
        self._binding = _Binding(executable.table, executable.checked)
        self.run_on = self._binding.run_on
        self._timed: tuple[_Binding, list[Job], Array] | None = None

    def __call__(self) -> None:
        self.run_on(self._edges)

    def profile(self) -> list[tuple[Sequence[str], float]]:
        binding, jobs, counters = self._timed = self._timed or self._executable.timed()
        counters[:] = 0
        binding.run_on(self._edges)
        # The shares come from one thread, and the total from a real run.
        start = time.perf_counter()
        self()
        per_cycle = (time.perf_counter() - start) / max(counters[2:].sum(), 1)
        seconds: dict[tuple[str, ...], float] = {}
        for job, cycles in zip(jobs, counters[2:].tolist(), strict=True):
            seconds[job.names] = seconds.get(job.names, 0) + cycles * per_cycle
        return list(seconds.items())
