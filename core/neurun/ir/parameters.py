"""Frozen, checked records of parameters."""

from __future__ import annotations

from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from neurun.errors import Invalid


class Parameters(BaseModel):
    """A bad or unknown parameter raises Invalid."""

    model_config = ConfigDict(frozen=True, extra="forbid", arbitrary_types_allowed=True, defer_build=True)

    def __init__(self, /, **parameters: Any) -> None:
        try:
            super().__init__(**parameters)
        except ValidationError as error:
            raise Invalid(f"{type(self).__name__} parameter {faults(error)}") from None


def faults(error: ValidationError) -> str:
    """Each refused field with its value and the reason, on one line."""
    described = []
    for fault in error.errors():
        field = ".".join(map(str, fault["loc"]))
        described.append(
            f"{field} is missing" if fault["type"] == "missing" else f"{field}={fault['input']!r}: {fault['msg']}"
        )
    return ", ".join(described)
