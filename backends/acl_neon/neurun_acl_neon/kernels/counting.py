"""Kernels that make numbers from nothing but the run's sizes, and running sums."""

from __future__ import annotations

from dataclasses import dataclass

from neurun_acl_neon.codegen.builder import Index, Reg, literal, size_of
from neurun_acl_neon.codegen.kernel import Kernel, Words
from neurun_acl_neon.codegen.rendering import cast
from neurun_acl_neon.codegen.vectors import Vectors
from neurun_acl_neon.kernels.reducing import Axis, sweep_row


@dataclass(frozen=True)
class StoreWords(Kernel):
    """Words: the output, then its `count` elements."""

    kind: str
    count: int

    def emit(self, b: Vectors, words: Words) -> None:
        output = words.pointer()
        for index in range(self.count):
            b.write(cast(b, words.integer(), self.kind), output, index * size_of(self.kind))


@dataclass(frozen=True)
class Positions(Kernel):
    """0, 1, 2 and so on, as int64. Words: their count, the output."""

    def emit(self, b: Vectors, words: Words) -> None:
        count, output = words.integer(), words.pointer()
        b.loop(count, lambda index: b.write(b.register(index), b.offset(output, index, 8)))


@dataclass(frozen=True)
class RunningSum(Kernel):
    """Along the middle axis. Words: a count for the outer one, the input, the output."""

    axis: Axis
    exclusive: bool
    reverse: bool

    def emit(self, b: Vectors, words: Words) -> None:
        count, source, output = words.integer(), words.pointer(), words.pointer()
        kind, length, inner = self.axis.kind, self.axis.length, self.axis.inner
        size, lanes = size_of(kind), 1 if inner == 1 else b.lanes

        def columns(outer: Index, column: Index, width: int) -> None:
            def step(index: Index, total: Reg) -> list[Reg]:
                row = length - 1 - b.size(index) if self.reverse else b.size(index)
                offset = ((b.size(outer) * length + row) * inner + b.size(column)) * size
                following = b.add(total, b.load(source, kind, offset, width, lanes))
                b.store(total if self.exclusive else following, output, offset, width)
                return [following]

            b.loop(length, step, literal(0, kind, lanes))

        b.loop(count, lambda outer: sweep_row(b, inner, lambda column, width: columns(outer, column, width)))
