"""Surviving a fork, which copies locks as they stand but none of the other threads."""

from __future__ import annotations

import gc
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

T = TypeVar("T")

COMPILING = threading.RLock()
"""Held while backends build stages and steps. A fork waits for it, so no child inherits half a compilation."""

_living: weakref.WeakValueDictionary[int, Threaded] = weakref.WeakValueDictionary()


@contextmanager
def compiling() -> Iterator[None]:
    """Holds the lock and pauses the garbage collector, whose search for cycles would take a sixth of the time."""
    with COMPILING:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_enabled:
                gc.enable()


class Threaded:
    """Makes its locks and threads in `renew_threading`, which is called again in a forked child."""

    def __init__(self) -> None:
        self.renew_threading()
        _living[id(self)] = self

    def renew_threading(self) -> None:
        raise NotImplementedError


class Workers(Threaded):
    """Threads that start when first needed and end with `close`."""

    def __init__(self, count: int) -> None:
        self._count = count
        super().__init__()

    def renew_threading(self) -> None:
        self._starting = threading.Lock()
        self._pool: ThreadPoolExecutor | None = None

    def submit(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        from concurrent.futures import ThreadPoolExecutor

        with self._starting:
            self._pool = self._pool or ThreadPoolExecutor(self._count, thread_name_prefix="neurun")
            return self._pool.submit(function, *arguments)

    def close(self) -> None:
        """Work that was submitted is still done."""
        pool, self._pool = self._pool, None
        if pool:
            # A worker may itself drop the last use of a session, and cannot wait for its own end.
            pool.shutdown(wait=not threading.current_thread().name.startswith("neurun"))


def _after_fork_in_child() -> None:
    COMPILING.release()
    for threaded in _living.values():
        threaded.renew_threading()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=COMPILING.acquire, after_in_parent=COMPILING.release, after_in_child=_after_fork_in_child
    )
