"""Launching a fixed list of kernels."""

from __future__ import annotations

from collections.abc import Sequence

import pyopencl as cl

from neurun_acl_cl.codegen.code import Kernel
from neurun_acl_cl.driver import calling


class Batch:
    def __init__(self, kernels: Sequence[tuple[cl.Kernel, Kernel]]) -> None:
        self._launches = [(bound, (k.groups * k.group_size,), (k.group_size,)) for bound, k in kernels]

    def enqueue(self, queue: cl.CommandQueue) -> None:
        with calling("run the model"):
            for launch in self._launches:
                cl.enqueue_nd_range_kernel(queue, *launch)
            queue.flush()

    def time_each(self, queue: cl.CommandQueue) -> list[float]:
        """Runs after the work in `queue`, and gives each kernel's seconds on the device."""
        with calling("run the model"):
            queue.finish()
            timed = cl.CommandQueue(queue.context, properties=cl.command_queue_properties.PROFILING_ENABLE)
            events = [cl.enqueue_nd_range_kernel(timed, *launch) for launch in self._launches]
            timed.finish()
            return [(event.profile.end - event.profile.start) * 1e-9 for event in events]
