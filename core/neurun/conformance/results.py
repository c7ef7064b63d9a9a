"""What a check is, and what comes of it."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from neurun.conformance.subject import Subject


class Status(StrEnum):
    PASSED = "passed"
    DECLINED = "declined"
    WRONG = "wrong"
    CRASHED = "crashed"


class Check(Protocol):
    """Anything that the suite can run. It is pickled to reach the process that runs it."""

    @property
    def name(self) -> str:
        """Unique, and the same in every run."""

    @property
    def operation(self) -> str:
        """Its row in the report."""

    @property
    def dtype(self) -> str:
        """Its column in the report."""

    def run(self, subject: Subject, /) -> bool | None:
        """Return whether integer results were bit-exact, or None if that was not judged.

        Raise Wrong to fail. Unsupported counts as declined if the backend declined a node; any other error fails.
        """


class Wrong(Exception):
    """The backend gave a wrong result or broke its contract."""


class Inexact(Wrong):
    """Integer results are within tolerance, but had to be bit-exact."""


@dataclass(frozen=True)
class Result:
    """`placed` has the operations of the nodes that the backend was given in a check that it passed."""

    name: str
    operation: str
    dtype: str
    status: Status
    detail: str = ""
    bit_exact: bool | None = None
    seconds: float = 0.0
    placed: tuple[str, ...] = ()

    @property
    def failed(self) -> bool:
        return self.status in (Status.WRONG, Status.CRASHED)
