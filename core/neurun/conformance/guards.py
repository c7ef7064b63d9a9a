"""Arrays that lie against inaccessible memory, so that a stray access kills the process at once."""

from __future__ import annotations

import ctypes
import mmap
import os
import sys
from enum import Enum

import numpy as np

from neurun.ir.types import Array

# Wide enough that an access a few rows astray still lands in it. Only address space is spent.
_GUARD_BYTES = 1 << 20
_PROT_NONE = 0


class Side(Enum):
    """Which end of an array touches a guard. Both can only where its size is a multiple of the page's."""

    START = "start"
    END = "end"


def guarded_copy(array: Array, side: Side) -> Array:
    """On Windows, which has no `mprotect`, a plain copy."""
    if sys.platform == "win32":
        return array.copy()
    room = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    block = np.frombuffer(mmap.mmap(-1, room + 2 * _GUARD_BYTES, flags=mmap.MAP_PRIVATE), np.uint8)
    mprotect = ctypes.CDLL(None, use_errno=True).mprotect
    for offset in (0, _GUARD_BYTES + room):
        if mprotect(ctypes.c_void_p(block.ctypes.data + offset), ctypes.c_size_t(_GUARD_BYTES), _PROT_NONE):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    start = _GUARD_BYTES + (room - array.nbytes if side is Side.END else 0)
    copy: Array = np.ndarray(array.shape, array.dtype, block, start)
    copy[...] = array
    return copy


def rubbish_like(array: Array) -> Array:
    """A number far from any result, so that an element left unwritten, or added to, shows."""
    return np.full_like(array, 12345.0 if array.dtype.kind in "fc" else 85)
