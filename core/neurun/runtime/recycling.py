"""Reusing the memory of outputs that the caller has dropped.

A decoder's outputs grow with each run. The allocator would hand their pages back to the system every other run, and
getting them again takes as long as the run itself.
"""

from __future__ import annotations

import math
import weakref
from collections import Counter
from collections.abc import Sequence

import numpy as np

from neurun.ir.types import Array
from neurun.runtime.shortcuts import Slot

# The allocator keeps smaller blocks itself, and gets larger ones in huge pages.
_LEAST_BYTES, _MOST_BYTES = 64 << 10, 32 << 20


class Recycler:
    """It keeps at most the memory of one run's outputs."""

    def __init__(self) -> None:
        self._free: dict[int, list[Array]] = {}

    def outputs(self, slots: Sequence[Slot]) -> dict[str, Array]:
        sizes = [_block_bytes(math.prod(shape) * dtype.itemsize) for _, shape, dtype in slots]
        if not any(sizes):
            return {name: np.empty(shape, dtype) for name, shape, dtype in slots}
        wanted = Counter(sizes)
        self._free = free = {size: self._free.get(size, []) for size in wanted}
        outputs = {}
        for (name, shape, dtype), size in zip(slots, sizes, strict=True):
            if not size:
                outputs[name] = np.empty(shape, dtype)
                continue
            try:
                block = free[size].pop()
            except IndexError:
                block = np.empty(size, np.uint8)
            # Through a memoryview, so that every view which the caller makes keeps this array alive.
            lent = np.frombuffer(block.data, dtype, math.prod(shape))
            weakref.finalize(lent, _take_back, weakref.ref(self), block, wanted[size]).atexit = False
            outputs[name] = lent.reshape(shape)
        return outputs


def _block_bytes(size: int) -> int:
    """Blocks come in few sizes. 0 is for an output that is not worth one."""
    return size + -size % (1 << size.bit_length() - 4) if _LEAST_BYTES <= size <= _MOST_BYTES else 0


def _take_back(owner: weakref.ref[Recycler], block: Array, most: int) -> None:
    recycler = owner()
    blocks = recycler._free.get(len(block)) if recycler else None
    if blocks is not None and len(blocks) < most:
        blocks.append(block)
