"""The worker threads, shared by all sessions of the process and started by the first run that wants them."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable

from neurun_acl_neon.loading.records import Records
from neurun_acl_neon.native import records

# Python's own locks: portable, and usable without the GIL.
_new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(("PyThread_acquire_lock", ctypes.pythonapi))
_release = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyThread_release_lock", ctypes.pythonapi))


def keep_forever(held: object) -> None:
    """For what a worker may be using until the process ends, after Python has cleared its modules."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(held))


class Pool:
    def __init__(self) -> None:
        self._pool, self._workers = Records(records.Pool), Records(records.Worker, records.MOST_THREADS)
        keep_forever(self)
        self.address = self._pool.address
        self._users = 0
        self._forget_workers()

    def _forget_workers(self) -> None:
        self._pool.clear()
        self._workers.clear()
        self._pool["workers"] = self._workers.address
        for field, function in (("acquire_lock", _acquire), ("release_lock", _release)):
            self._pool[field] = ctypes.cast(function, ctypes.c_void_p).value or 0
        self._threads: list[threading.Thread] = []
        self._changing = threading.RLock()

    def join(self) -> None:
        with self._changing:
            self._users += 1

    def leave(self) -> None:
        """The last user to leave stops the workers."""
        with self._changing:
            self._users -= 1
            if self._users or not self._threads:
                return
            self._pool["stop"] = 1
            for index, thread in enumerate(self._threads, 1):
                lock = self._workers[index, "lock"]
                _acquire(lock, 0)  # It may be released already, and must not be released twice.
                _release(lock)
                thread.join()
            self._threads.clear()
            self._pool["stop"] = self._pool["worker_count"] = 0

    def grow(self, threads: int, serve: Callable[[int, int], object]) -> None:
        """Have workers enough for `threads`, the caller included. `serve` is the native function that they run."""
        with self._changing:
            for index in range(len(self._threads) + 1, threads):
                lock = self._workers[index, "lock"] or _new_lock()
                _acquire(lock, 0)
                self._workers[index, "lock"], self._workers[index, "asleep"] = lock, 0
                thread = threading.Thread(target=serve, args=(self.address, index), name="neurun-acl_neon", daemon=True)
                self._threads.append(thread)
                thread.start()
            self._pool["worker_count"] = len(self._threads)


POOL = Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=POOL._forget_workers)
