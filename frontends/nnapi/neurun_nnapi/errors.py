"""Errors that carry a result code."""

from enum import IntEnum
from typing import Any, TypeVar

from neurun import errors
from neurun_nnapi.codes import ResultCode

Code = TypeVar("Code", bound=IntEnum)


class NnapiError(errors.NeurunError):
    """`code` is what the C function returns."""

    def __init__(self, code: ResultCode, cause: str, remedy: str | None = None) -> None:
        super().__init__(cause, remedy)
        self.code = code

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.code, self.cause, self.remedy)


def bad_data(cause: str, remedy: str | None = None) -> NnapiError:
    return NnapiError(ResultCode.BAD_DATA, cause, remedy)


def bad_state(cause: str, remedy: str | None = None) -> NnapiError:
    return NnapiError(ResultCode.BAD_STATE, cause, remedy)


_CODES: dict[type[BaseException], ResultCode] = {
    errors.ModelError: ResultCode.BAD_DATA,
    errors.InputError: ResultCode.BAD_DATA,
    errors.LoopTimeout: ResultCode.MISSED_DEADLINE_TRANSIENT,
    errors.LimitExceeded: ResultCode.RESOURCE_EXHAUSTED_PERSISTENT,
    MemoryError: ResultCode.OUT_OF_MEMORY,
}


def coded(error: BaseException) -> NnapiError:
    """A new error with the text of `error` and the result code that stands for it."""
    if isinstance(error, NnapiError):
        return NnapiError(error.code, error.cause, error.remedy)
    code = next((_CODES[kind] for kind in type(error).__mro__ if kind in _CODES), ResultCode.OP_FAILED)
    if isinstance(error, errors.NeurunError):
        return NnapiError(code, error.cause, error.remedy)
    return NnapiError(code, f"{type(error).__name__}: {error}")


def member(codes: type[Code], number: int) -> Code:
    try:
        return codes(number)
    except ValueError:
        raise bad_data(f"{number!r} is not a valid {codes.__name__}") from None


def check_index(index: int, count: int, what: str) -> None:
    if not 0 <= index < count:
        raise bad_data(f"there is no {what} {index}: the model has {count}")
