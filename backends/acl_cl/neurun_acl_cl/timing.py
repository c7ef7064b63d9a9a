"""Kernels' times on the device."""

from __future__ import annotations

from functools import cache

import numpy as np
import pyopencl as cl

from neurun_acl_cl.codegen.code import Kernel
from neurun_acl_cl.devices import context_of, is_gpu, traits_of
from neurun_acl_cl.driver import calling, never_released
from neurun_acl_cl.enqueueing import Batch
from neurun_acl_cl.memory import DeviceMemory
from neurun_acl_cl.programs import Program

# Takes a GPU longer than the host takes to queue `count` launches.
_DELAY = Kernel(
    "(global int* count) { float y = *count; for (int i = 8000 * *count; i; i--) y = mad(y, y, y); *count = y > 0; }",
    arguments=(),
    groups=1,
    group_size=1,
)


@cache
def _instruments(device: cl.Device) -> tuple[cl.CommandQueue, Program]:
    queue = cl.CommandQueue(context_of(device), properties=cl.command_queue_properties.PROFILING_ENABLE)
    return never_released(queue), Program(device, traits_of(device), [_DELAY])


def time_each(batch: Batch, memory: DeviceMemory) -> list[float]:
    """Runs the kernels once, after the work so far, and gives the seconds of each."""
    with calling("time its kernels"):
        queue, program = _instruments(memory.device)
        memory.queue.finish()
        if is_gpu(memory.device):
            # Unless it is held up, a GPU waits for the host, and a short kernel's time is mostly that wait.
            delay, count = program.bind(_DELAY, {}), memory.filled(np.array([len(batch)], np.int32))
            delay.set_arg(0, count)
            cl.enqueue_nd_range_kernel(queue, delay, (1,), (1,))
        events = batch.enqueue_with_events(queue)
        queue.finish()
        return [(event.profile.end - event.profile.start) * 1e-9 for event in events]
