"""Tensors on the device, and the queue that moves and computes them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import pyopencl as cl

from neurun.errors import BackendError
from neurun.plugin import Array, Memory, TensorType, derive
from neurun_acl_cl.codegen.constants import Packed
from neurun_acl_cl.devices import context_of
from neurun_acl_cl.driver import LESS_MEMORY, Owner, calling, forked
from neurun_acl_cl.uploading import Uploader


@dataclass(frozen=True, eq=False)
class Resident(Owner):
    """A constant on the device. Plans and sessions share it for as long as one of them holds this."""

    buffer: cl.Buffer


@dataclass(eq=False)
class Tensor(Owner):
    """A value that crosses between the host and the device."""

    buffer: cl.Buffer
    uploader: Uploader | None = None


class DeviceMemory(Memory[Tensor], Owner):
    def __init__(self, device: cl.Device) -> None:
        self.device = device
        with calling("open the device"):
            self.context = context_of(device)
            self.queue = cl.CommandQueue(self.context)
            self._pinned = not device.host_unified_memory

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

    def allocate(self, type: TensorType) -> Tensor:
        return Tensor(self.reserve(type.nbytes))

    def upload(self, array: Array, buffer: Tensor) -> None:
        if not array.size:
            return
        with calling("take an input"):
            if not self._pinned:
                cl.enqueue_copy(self.queue, buffer.buffer, array)
                return
            buffer.uploader = buffer.uploader or Uploader(self.queue, buffer.buffer, buffer.buffer.size)
            buffer.uploader.start(array)

    def download(self, buffer: Tensor, array: Array) -> None:
        if array.size:
            with calling("run the model"):
                cl.enqueue_copy(self.queue, array, buffer.buffer)

    def resident(self, constant: Packed) -> Resident:
        recipe = ("acl_cl", self.device.int_ptr, constant.recipe)
        return derive(recipe, constant.sources, lambda: Resident(self.filled(constant.contents())))

    def close(self) -> None:
        if not forked():
            with calling("finish its work"):
                self.queue.finish()
