"""Whatever a backend raises reaches the caller as a NeurunError."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from neurun.backend import Backend
from neurun.errors import BackendError, LimitExceeded, NeurunError


def blame(suspects: Iterable[Backend], deed: str, error: Exception) -> NoReturn:
    if isinstance(error, NeurunError):
        raise error
    names = " or ".join(dict.fromkeys(repr(backend.name) for backend in suspects))
    cause = f"the backend {names} failed to {deed}: {type(error).__name__}: {error}"
    if isinstance(error, MemoryError):
        raise LimitExceeded(cause, "use smaller inputs") from error
    raise BackendError(cause) from error


@contextmanager
def blaming(backend: Backend, deed: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        blame([backend], deed, error)
