"""Kernels that call another with changed words."""

from __future__ import annotations

from dataclasses import dataclass

from neurun_acl_neon.codegen.builder import Index
from neurun_acl_neon.codegen.kernel import Kernel, Words
from neurun_acl_neon.codegen.vectors import Vectors


@dataclass(frozen=True)
class Repeated(Kernel):
    """`kernel` several times over, each of its words moving on by its stride. Words: the count, then its own."""

    kernel: Kernel
    strides: tuple[int, ...]

    def emit(self, b: Vectors, words: Words) -> None:
        count, firsts = words.integer(), words.array(len(self.strides))
        moved = b.scratch(8 * len(self.strides))

        def once(index: Index) -> None:
            for position, stride in enumerate(self.strides):
                b.write(b.offset(b.read(firsts, "ptr", 0, 8 * position), index, stride), moved, 8 * position)
            self.kernel.emit(b, Words(b, moved))

        b.loop(count, once)


@dataclass(frozen=True)
class OnListedRows(Kernel):
    """`kernel`, with those of its `count` words that are at `positions` moved down by some rows of `row_bytes`.

    Words: for each position, the address of that int64 number of rows; then its own.
    """

    kernel: Kernel
    count: int
    positions: tuple[int, ...]
    row_bytes: int

    def emit(self, b: Vectors, words: Words) -> None:
        rows = {position: b.read(words.pointer(), "i8") for position in self.positions}
        moved = b.scratch(8 * self.count)
        for position in range(self.count):
            b.write(b.offset(words.pointer(), rows.get(position, 0), self.row_bytes), moved, 8 * position)
        self.kernel.emit(b, Words(b, moved))
