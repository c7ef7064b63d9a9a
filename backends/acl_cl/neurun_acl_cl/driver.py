"""The border with the OpenCL driver: its errors, and the rule that a forked process must not call it."""

from __future__ import annotations

import ctypes
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, Self, TypeVar

import pyopencl as cl

from neurun.errors import BackendError

T = TypeVar("T")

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


def never_released(thing: T) -> T:
    """It outlives even the interpreter's shutdown."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
    return thing


class Owner:
    """Holds objects of the driver. Releasing them is a call too, which a forked process must not make."""

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        owner = super().__new__(cls)
        _owners.add(owner)
        return owner


_owners: weakref.WeakSet[Owner] = weakref.WeakSet()


def _abandon_owners() -> None:
    for owner in _owners:
        never_released(owner)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_owners)
