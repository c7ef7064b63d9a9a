"""Computations in the background."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from neurun_nnapi.errors import NnapiError, coded

# Most callers wait at once, and their own core has the weights in its cache. While they do, a worker is woken
# less and less often, since it would take a core from the computation.
_SHORTEST_GRACE, _LONGEST_GRACE = 50e-6, 4e-3


class _Background:
    def __init__(self) -> None:
        self._workers = ThreadPoolExecutor(thread_name_prefix="neurun-nnapi")
        self._recent: list[Event] = []
        self._changing = threading.Lock()
        self._grace = _SHORTEST_GRACE

    def start_soon(self, event: Event) -> None:
        with self._changing:
            self._recent.append(event)
            if len(self._recent) == 1:
                self._workers.submit(self._start_unclaimed)

    def _start_unclaimed(self) -> None:
        time.sleep(self._grace)
        with self._changing:
            unclaimed, self._recent = [event for event in self._recent if not event.begun], []
        self._grace = _SHORTEST_GRACE if unclaimed else min(2 * self._grace, _LONGEST_GRACE)
        for event in unclaimed[1:]:
            self._workers.submit(event.join)
        for event in unclaimed[:1]:
            event.join()


_background = cache(_Background)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_background.cache_clear)


class Event:
    """The end of a computation. A thread that waits before a worker has begun it does the work itself."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._work: Callable[[], None] | None = work
        self._error: NnapiError | None = None
        self._working = threading.Lock()
        _background().start_soon(self)

    @property
    def begun(self) -> bool:
        return self._work is None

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
