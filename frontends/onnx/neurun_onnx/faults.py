"""Turning what a damaged model makes Python raise into neurun's errors."""

from __future__ import annotations

from types import TracebackType

from onnx.shape_inference import InferenceError

from neurun.errors import Invalid, NeurunError

_FROM_BAD_VALUES = (ArithmeticError, LookupError, MemoryError, RecursionError, TypeError, ValueError, InferenceError)


class Blame:
    """A context in which errors name `where`. Attributes of the wrong length, say, need no check of their own."""

    def __init__(self, where: str) -> None:
        self._where = where

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if isinstance(error, NeurunError):
            error.locate(self._where)
        elif isinstance(error, _FROM_BAD_VALUES):
            raise Invalid(f"{self._where} is malformed ({error})") from error
