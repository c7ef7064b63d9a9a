"""Telling a person at a terminal why a first run takes so long."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_QUIET_SECONDS, _TICK_SECONDS = 2.0, 0.25


@contextmanager
def compiling_shown() -> Iterator[None]:
    """After a while, one line counts the seconds. It is gone at the end."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield
        return
    done, start = threading.Event(), time.monotonic()

    def show() -> None:
        line = ""
        while not done.wait(_TICK_SECONDS if line else _QUIET_SECONDS):
            line = f"neurun: compiling the model, {time.monotonic() - start:.0f} s"
            print(f"\r{line}", end="", file=sys.stderr, flush=True)
        if line:
            print(f"\r{' ' * len(line)}\r", end="", file=sys.stderr, flush=True)

    thread = threading.Thread(target=show, name="neurun-progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
