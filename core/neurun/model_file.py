"""What a frontend is given, and what it supplies."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from neurun.limits import Limits

if TYPE_CHECKING:
    from neurun.ir.graph import Graph


@dataclass(frozen=True)
class ModelFile:
    data: bytes = field(repr=False)
    path: Path | None = None
    signature: str | None = None
    limits: Limits = field(default_factory=Limits)


class Loader(Protocol):
    name: str

    def recognises(self, data: bytes) -> bool:
        """Judge by the contents, cheaply, and without importing the parser."""

    def load(self, file: ModelFile) -> Graph: ...
