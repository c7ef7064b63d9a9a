"""The border with the OpenCL driver: its errors, and the rule that a forked process must not call it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import pyopencl as cl

from neurun.errors import BackendError

_STATUS_NAMES = {getattr(cl.status_code, name): name for name in dir(cl.status_code) if name.isupper()}
_SHORT_OF_MEMORY = (
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_RESOURCES,
    cl.status_code.OUT_OF_HOST_MEMORY,
    cl.status_code.INVALID_BUFFER_SIZE,
)
LESS_MEMORY = "use a smaller batch, close other sessions, or choose another device or backend"


def failure(action: str, code: int) -> BackendError:
    status = _STATUS_NAMES.get(code, f"status {code}")
    if code in _SHORT_OF_MEMORY:
        return BackendError(f"the OpenCL device has too little memory to {action} ({status})", LESS_MEMORY)
    return BackendError(f"OpenCL failed to {action} ({status})", "update the driver, or choose another device")


@contextmanager
def calling(action: str) -> Iterator[None]:
    """Surrounds every use of the driver."""
    if forked():
        raise BackendError(
            "OpenCL was opened before this process was forked, and its driver does not survive a fork",
            "start processes with the 'spawn' or 'forkserver' method, or open acl_cl only after forking",
        )
    try:
        yield
    except cl.Error as error:
        raise failure(action, error.code) from error


@cache
def _first_caller() -> int:
    return os.getpid()


def forked() -> bool:
    return os.getpid() != _first_caller()
