"""Computations in the background."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from neurun_nnapi.errors import NnapiError, coded

# Most callers wait at once, and their own core has the weights in its cache.
_GRACE_SECONDS = 50e-6


@cache
def _workers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_name_prefix="neurun-nnapi")


os.register_at_fork(after_in_child=_workers.cache_clear)


class Event:
    """The end of a computation. A thread that waits before a worker has begun it does the work itself."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._work: Callable[[], None] | None = work
        self._error: NnapiError | None = None
        self._working = threading.Lock()
        _workers().submit(self._work_unless_claimed)

    def _work_unless_claimed(self) -> None:
        time.sleep(_GRACE_SECONDS)
        if self._work:
            self.join()

    def wait(self) -> None:
        """Raises the computation's error, if it had one. Any number of threads may wait, any number of times."""
        self.join()
        if self._error:
            raise self._error

    def join(self) -> None:
        """Like `wait`, but silent about errors."""
        with self._working:
            work, self._work = self._work, None
            try:
                if work:
                    work()
            except BaseException as error:
                self._error = coded(error)
                if not isinstance(error, Exception):
                    raise
