"""Tensors on the device, and the queue that moves and computes them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import pyopencl as cl

from neurun.errors import BackendError
from neurun.plugin import Array, Memory, TensorType, Value, derive
from neurun_acl_cl.codegen.code import Packed
from neurun_acl_cl.devices import context_of
from neurun_acl_cl.driver import LESS_MEMORY, calling, forked


@dataclass(frozen=True, eq=False)
class Resident:
    """A constant on the device. Plans and sessions share it for as long as one of them holds this."""

    buffer: cl.Buffer


class DeviceMemory(Memory[cl.Buffer]):
    def __init__(self, device: cl.Device) -> None:
        self.device = device
        self._timed: cl.CommandQueue | None = None
        with calling("open the device"):
            self.context = context_of(device)
            self.queue = cl.CommandQueue(self.context)

    def timed_queue(self) -> cl.CommandQueue:
        """A queue whose events tell the time. All work so far is done."""
        with calling("run the model"):
            self.queue.finish()
            if self._timed is None:
                self._timed = cl.CommandQueue(self.context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        return self._timed

    def require_room(self, sizes: Sequence[int]) -> None:
        """Drivers allocate lazily, so too large a model would otherwise fail only when it runs."""
        needs = (
            ("one tensor", max(sizes, default=0), self.device.max_mem_alloc_size),
            ("this model", sum(sizes), self.device.global_mem_size),
        )
        for what, size, limit in needs:
            if size > limit:
                raise BackendError(
                    f"the OpenCL device has too little memory: {what} needs {size:,} bytes and may have {limit:,}",
                    LESS_MEMORY,
                )

    def reserve(self, size: int) -> cl.Buffer:
        with calling(f"allocate {size:,} bytes"):
            self.require_room([size])
            return cl.Buffer(self.context, cl.mem_flags.READ_WRITE, max(size, 1))

    def filled(self, array: Array) -> cl.Buffer:
        buffer = self.reserve(array.nbytes)
        with calling("store the weights"):
            cl.enqueue_copy(self.queue, buffer, array)
        return buffer

    def allocate(self, type: TensorType) -> cl.Buffer:
        return self.reserve(type.nbytes)

    def upload(self, array: Array, buffer: cl.Buffer) -> None:
        if array.size:
            with calling("take an input"):
                cl.enqueue_copy(self.queue, buffer, array)

    def download(self, buffer: cl.Buffer, array: Array) -> None:
        if array.size:
            with calling("run the model"):
                cl.enqueue_copy(self.queue, array, buffer)

    def resident(self, constant: Value | Packed) -> Resident:
        if isinstance(constant, Packed):
            return self._share(constant.recipe, constant.sources, lambda: constant.make().astype(constant.dtype))
        return self._share("as it is", [constant.known()], constant.known)

    def _share(self, recipe: Hashable, sources: Sequence[Array], make: Callable[[], Array]) -> Resident:
        def upload() -> Resident:
            with np.errstate(over="ignore"):
                return Resident(self.filled(np.ascontiguousarray(make())))

        return derive(("acl_cl", self.device.int_ptr, recipe), sources, upload)

    def close(self) -> None:
        if not forked():
            with calling("finish its work"):
                self.queue.finish()
