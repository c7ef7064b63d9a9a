"""Bounds on what a model may ask for."""

from __future__ import annotations

from dataclasses import dataclass

from neurun.errors import LimitExceeded


@dataclass(frozen=True)
class Limits:
    tensor_bytes: int = 4 << 30
    memory_bytes: int = 16 << 30
    nodes: int = 1_000_000
    nesting: int = 32
    loop_seconds: float = 60.0

    def check(self, limit: str, amount: float, what: str) -> None:
        allowed = getattr(self, limit)
        if amount > allowed:
            raise LimitExceeded(
                f"{what} is {amount:,}, above the limit of {allowed:,}",
                remedy=f"pass limits=Limits({limit}=...) if you trust the model",
            )
