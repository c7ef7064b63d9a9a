"""Frozen, checked records of parameters."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping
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
            raise Invalid(f"{type(self).__name__} parameter {', '.join(map(_described, error.errors()))}") from None


def _described(fault: Mapping[str, Any]) -> str:
    field = ".".join(map(str, fault["loc"]))
    if fault["type"] == "missing":
        return f"{field} is missing"
    try:
        return f"{field}={reprlib.repr(fault['input'])}: {fault['msg']}"
    except ValueError:  # Python will not print an integer of thousands of digits.
        return f"{field}: {fault['msg']}"
