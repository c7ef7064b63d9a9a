"""Surviving a fork, which copies locks as they stand but none of the other threads."""

from __future__ import annotations

import gc
import os
import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

T = TypeVar("T")

_living: weakref.WeakValueDictionary[int, Threaded] = weakref.WeakValueDictionary()


class Threaded:
    """Makes its locks and threads in `renew_threading`, which is called again in a forked child."""

    def __init__(self) -> None:
        self.renew_threading()
        _living[id(self)] = self

    def renew_threading(self) -> None:
        raise NotImplementedError


class _Compilations:
    """Those in progress in any session. A fork waits for other threads', so that no child inherits half of one.

    Meanwhile the garbage collector is paused, whose search for cycles would take a sixth of the time.
    """

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self._threads: list[int] = []
        self._collected = False

    def begin(self) -> None:
        with self.changed:
            if not self._threads:
                self._collected = gc.isenabled()
                gc.disable()
            self._threads.append(threading.get_ident())

    def end(self) -> None:
        with self.changed:
            self._threads.remove(threading.get_ident())
            if not self._threads and self._collected:
                gc.enable()
            self.changed.notify_all()

    def hold_for_fork(self) -> None:
        self.changed.acquire()
        self.changed.wait_for(lambda: set(self._threads) <= {threading.get_ident()})


_COMPILATIONS = _Compilations()


class CompileLock(Threaded):
    """A session holds its own while its backends build stages and steps. Other sessions do not wait for it."""

    def renew_threading(self) -> None:
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        _COMPILATIONS.begin()
        try:
            self._lock.acquire()
        except BaseException:
            _COMPILATIONS.end()
            raise

    def __exit__(self, *exception: object) -> None:
        self._lock.release()
        _COMPILATIONS.end()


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
    _COMPILATIONS.changed.release()
    for threaded in _living.values():
        threaded.renew_threading()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_COMPILATIONS.hold_for_fork,
        after_in_parent=_COMPILATIONS.changed.release,
        after_in_child=_after_fork_in_child,
    )
