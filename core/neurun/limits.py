"""Bounds on what a model may ask for."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real

from neurun.errors import InputError, LimitExceeded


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
