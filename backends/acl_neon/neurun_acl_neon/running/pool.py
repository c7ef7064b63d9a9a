"""The worker threads, shared by all sessions of the process and started by the first run that wants them."""

from __future__ import annotations

import ctypes
import os
import threading
from functools import cache

import numpy as np

from neurun.plugin import aligned_bytes
from neurun_acl_neon.codegen import jit
from neurun_acl_neon.kernels import dispatch
from neurun_acl_neon.targets import runnable_targets

WORKER = dispatch.Worker()

# Python's own locks: portable, and usable without the GIL.
_new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(("PyThread_acquire_lock", ctypes.pythonapi))
_release = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyThread_release_lock", ctypes.pythonapi))


@cache
def native_address(kernel: jit.Kernel) -> int:
    """Of code that is never freed: a worker may be inside it until the process ends."""
    code = jit.load([kernel], runnable_targets()[0])[kernel]
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(code))
    return code.address


class Pool:
    def __init__(self) -> None:
        self._block = aligned_bytes(dispatch.SEATS + dispatch.MOST_THREADS * dispatch.SEAT_BYTES).view(np.int64)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._block))
        self.address = self._block.ctypes.data
        self._users = 0
        self._forget_workers()

    def _forget_workers(self) -> None:
        self._block[:] = 0
        for offset, function in ((dispatch.ACQUIRE_LOCK, _acquire), (dispatch.RELEASE_LOCK, _release)):
            self._block[offset // 8] = ctypes.cast(function, ctypes.c_void_p).value or 0
        self._workers: list[threading.Thread] = []
        self._changing = threading.RLock()

    def _seat(self, index: int, field: int) -> int:
        return (dispatch.SEATS + index * dispatch.SEAT_BYTES + field) // 8

    def join(self) -> None:
        with self._changing:
            self._users += 1

    def leave(self) -> None:
        """The last user to leave stops the workers."""
        with self._changing:
            self._users -= 1
            if self._users or not self._workers:
                return
            self._block[dispatch.STOP // 8] = 1
            for index, worker in enumerate(self._workers, 1):
                lock = int(self._block[self._seat(index, dispatch.LOCK)])
                _acquire(lock, 0)  # It may be released already, and must not be released twice.
                _release(lock)
                worker.join()
            self._workers.clear()
            self._block[[dispatch.STOP // 8, dispatch.WORKERS // 8]] = 0

    def grow(self, threads: int) -> None:
        """Have workers enough for `threads`, the caller included."""
        serve = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(native_address(WORKER))
        with self._changing:
            for index in range(len(self._workers) + 1, threads):
                lock = self._block[self._seat(index, dispatch.LOCK)] or _new_lock()
                _acquire(int(lock), 0)
                self._block[[self._seat(index, dispatch.LOCK), self._seat(index, dispatch.ASLEEP)]] = lock, 0
                words = (ctypes.c_int64 * 2)(self.address, index)
                self._workers.append(threading.Thread(target=serve, args=(words,), name="neurun-acl_neon", daemon=True))
                self._workers[-1].start()
            self._block[dispatch.WORKERS // 8] = len(self._workers)


POOL = Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=POOL._forget_workers)
