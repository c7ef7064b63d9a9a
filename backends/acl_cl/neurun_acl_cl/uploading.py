"""Uploads to a device with memory of its own, through host memory that the device can read unaided."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pyopencl as cl

from neurun.plugin import Array

_PIECE_BYTES = 4 << 20
# One core copies several times slower than the bus.
_COPYING_THREADS = 4


@cache
def _copiers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_COPYING_THREADS, "acl_cl-upload")


class Uploader:
    def __init__(self, queue: cl.CommandQueue, destination: cl.Buffer, size: int) -> None:
        self._queue, self._destination = queue, destination
        pinned = cl.Buffer(queue.context, cl.mem_flags.READ_ONLY | cl.mem_flags.ALLOC_HOST_PTR, size)
        self._staging: Array = cl.enqueue_map_buffer(queue, pinned, cl.map_flags.WRITE, 0, (size,), np.dtype("u1"))[0]
        self._transfers: list[cl.Event] = []
        # In a queue of its own, a large transfer need not wait for the kernels of other runs.
        self._transfer_queue = cl.CommandQueue(queue.context) if size > _PIECE_BYTES else queue

    def start(self, array: Array) -> None:
        """Returns once `array` has been read; the transfer goes on while kernels are queued behind it."""
        while self._transfers:
            self._transfers.pop().wait()
        data, starts = array.reshape(-1).view(np.uint8), range(0, array.nbytes, _PIECE_BYTES)

        def stage(start: int) -> Array:
            piece: Array = self._staging[start : min(start + _PIECE_BYTES, array.nbytes)]
            piece[:] = data[start : start + _PIECE_BYTES]
            return piece

        for start, piece in zip(starts, (_copiers().map if len(starts) > 1 else map)(stage, starts), strict=True):
            self._transfers.append(
                cl.enqueue_copy(self._transfer_queue, self._destination, piece, dst_offset=start, is_blocking=False)
            )
        if self._transfer_queue is not self._queue:
            self._transfer_queue.flush()
            cl.enqueue_barrier(self._queue, wait_for=self._transfers[-1:])
