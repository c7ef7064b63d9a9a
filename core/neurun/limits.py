"""Bounds on what a model may ask for."""

from __future__ import annotations

import time
from contextvars import ContextVar
from dataclasses import dataclass
from numbers import Real

from neurun.errors import InputError, LimitExceeded, LoopTimeout


@dataclass(frozen=True)
class Limits:
    tensor_bytes: int = 4 << 30
    memory_bytes: int = 16 << 30
    nodes: int = 1_000_000
    nesting: int = 32
    loop_seconds: float = 60.0

    def __post_init__(self) -> None:
        for limit, allowed in vars(self).items():
            if not (isinstance(allowed, Real) and float(allowed) > 0):
                raise InputError(f"the limit {limit} must be a positive number, got {allowed!r}", "math.inf lifts it")

    def check(self, limit: str, amount: float, what: str) -> None:
        allowed = getattr(self, limit)
        if amount > allowed:
            raise LimitExceeded(
                f"{what} is {amount:,}, above the limit of {allowed:,}",
                remedy=f"pass limits=Limits({limit}=...) if you trust the model",
            )


LOOP_SECONDS: ContextVar[float | None] = ContextVar("loop_seconds", default=None)
"""What replaces the session's `loop_seconds` for the run in progress."""


def check_loop_time(started: float, seconds: float) -> None:
    """For a loop that has run since `started`, by `time.monotonic`, and that the session allows `seconds`."""
    override = LOOP_SECONDS.get()
    allowed = seconds if override is None else override
    if time.monotonic() - started > allowed:
        raise LoopTimeout(
            f"a While loop ran for more than {allowed:g} s", "pass limits=Limits(loop_seconds=...) if it is meant to"
        )
