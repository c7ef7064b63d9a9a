"""Arm loads or stores two vectors in one instruction, but only near a pointer."""

from __future__ import annotations

from neurun.plugin import sizes
from neurun_acl_neon.codegen.builder import Reg
from neurun_acl_neon.codegen.vectors import Vectors

_LAST_REACHABLE = 1008


class Cursor:
    """A pointer that follows pairs of vectors through memory, in code without branches. Off Arm it stays put."""

    def __init__(self, b: Vectors, pointer: Reg) -> None:
        self._b, self._pointer, self._position = b, pointer, 0

    def at(self, offset: int) -> Reg:
        """The address of a pair that lies `offset` bytes from where the cursor began."""
        b, distance = self._b, offset - self._position
        if b.target.family == "arm" and sizes.is_fixed(distance) and not 0 <= distance <= _LAST_REACHABLE:
            self._pointer, self._position = b.base(b.offset(self._pointer, distance)), offset
        return b.offset(self._pointer, offset - self._position)
