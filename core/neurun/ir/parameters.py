"""Frozen, checked records of parameters."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from neurun.errors import Invalid
from neurun.ir.sizes import Size


def _keep_size(given: Any, check: ValidatorFunctionWrapHandler) -> Any:
    return given if type(given) is Size else check(given)


MAY_VARY = WrapValidator(_keep_size)
"""Lets an int parameter hold a `Size`. Its bounds are then for `infer` to check."""


class Parameters(BaseModel):
    """A bad or unknown parameter raises Invalid."""

    model_config = ConfigDict(frozen=True, extra="forbid", arbitrary_types_allowed=True, defer_build=True)

    def __init__(self, /, **parameters: Any) -> None:
        try:
            super().__init__(**parameters)
        except ValidationError as error:
            raise Invalid(f"{type(self).__name__} parameter {', '.join(map(_described, error.errors()))}") from None


def sizes_in(parameter: object) -> list[int]:
    """Each `Size` in a parameter, or in a record of them."""
    if isinstance(parameter, Size):
        return [parameter]
    parts = vars(parameter).values() if isinstance(parameter, Parameters) else parameter
    return [size for part in parts for size in sizes_in(part)] if isinstance(parameter, Parameters | tuple) else []  # type: ignore[attr-defined]


def with_sizes(parameter: Any, value_of: Callable[[int], int]) -> Any:
    """A copy in which each `Size` is replaced."""
    if not sizes_in(parameter):
        return parameter
    if isinstance(parameter, Parameters):
        return parameter.model_copy(update={name: with_sizes(part, value_of) for name, part in vars(parameter).items()})
    if isinstance(parameter, tuple):
        return getattr(parameter, "_make", tuple)([with_sizes(part, value_of) for part in parameter])
    return value_of(parameter)


def _described(fault: Mapping[str, Any]) -> str:
    field = ".".join(map(str, fault["loc"]))
    if fault["type"] == "missing":
        return f"{field} is missing"
    try:
        return f"{field}={reprlib.repr(fault['input'])}: {fault['msg']}"
    except ValueError:  # Python will not print an integer of thousands of digits.
        return f"{field}: {fault['msg']}"
