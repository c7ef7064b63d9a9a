"""What a kernel does with its totals: a formula, its further operands, and the store."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from neurun.formulas.expression import Formula
from neurun.plugin import sizes
from neurun_acl_neon.codegen.builder import Index, Reg
from neurun_acl_neon.codegen.kernel import Words
from neurun_acl_neon.codegen.storing import Piece, store_results
from neurun_acl_neon.codegen.vectors import Vectors


class Access(NamedTuple):
    """An array of pixels by channels, with strides in bytes. The channel stride is the element's size, or 0."""

    kind: str
    pixel: int
    channel: int


class Total(NamedTuple):
    """A vector of `length` channels from one of a pixel. Where the epilogue is flat, they may run on into the next."""

    pixel: int
    channel: int
    length: int
    value: Reg


@dataclass(frozen=True)
class Epilogue:
    """The total is the formula's operand 0. `arrays` are the output, then the other operands: a word for each."""

    formula: Formula
    arrays: tuple[Access, ...]
    channels: int
    float_operands: float = math.inf

    @property
    def is_flat(self) -> bool:
        """Whether the output's pixels follow one another without a gap."""
        return self.arrays[0].pixel == self.channels * self.arrays[0].channel

    def pointers(self, words: Words) -> list[Reg]:
        return words.pointers(len(self.arrays))

    def advance(
        self, b: Vectors, pointers: Sequence[Reg], pixels: Index = 0, channels: Index = 0, times: int = 1
    ) -> list[Reg]:
        return [
            b.offset(b.offset(pointer, pixels, array.pixel * times), channels, array.channel * times)
            for pointer, array in zip(pointers, self.arrays, strict=True)
        ]

    def store(self, b: Vectors, pointers: Sequence[Reg], totals: Iterable[Total]) -> None:
        # Kept only where loading again would take a shuffle: registers are short in an epilogue.
        periodic: dict[tuple[Reg, int, int], Reg] = {}

        def load(pointer: Reg, array: Access, total: Total) -> Reg:
            start = total.pixel * array.pixel + total.channel * array.channel
            if not sizes.is_fixed(total.length, self.channels) or total.channel + total.length <= self.channels:
                return (
                    b.load(pointer, array.kind, start, total.length)
                    if array.channel
                    else b.broadcast(pointer, array.kind, start)
                )
            places = (divmod(total.channel + lane, self.channels) for lane in range(total.length))
            offsets = [(total.pixel + pixel) * array.pixel + channel * array.channel for pixel, channel in places]
            key = pointer, start, total.length
            return periodic.get(key) or periodic.setdefault(key, b.load_each(pointer, array.kind, offsets, b.lanes))

        def operands(total: Total) -> list[Reg]:
            return [total.value, *(load(*source, total) for source in zip(pointers[1:], self.arrays[1:], strict=True))]

        output = self.arrays[0]
        pieces = [
            Piece(t.pixel * output.pixel + t.channel * output.channel, t.length, partial(operands, t)) for t in totals
        ]
        store_results(b, self.formula, pointers[0], pieces, float_operands=self.float_operands)


def vector_spans(count: int, lanes: int) -> list[tuple[int, int]]:
    """The start and length of each vector that covers `count` elements. A free count fits in one."""
    if not sizes.is_fixed(count):
        return [(0, count)]
    return [(start, min(lanes, count - start)) for start in range(0, count, lanes)]
