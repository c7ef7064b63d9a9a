"""What a kernel does with its totals: a formula, its further operands, and the store."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from neurun.formulas.expression import Formula
from neurun_acl_neon.codegen.builder import Index, Reg
from neurun_acl_neon.codegen.jit import Words
from neurun_acl_neon.codegen.storing import Piece, store_results
from neurun_acl_neon.codegen.vectors import Vectors


class Access(NamedTuple):
    """An array of pixels by channels, with strides in bytes. The channel stride is the element's size, or 0."""

    kind: str
    pixel: int
    channel: int


class Total(NamedTuple):
    """A vector of `count` channels of one pixel."""

    pixel: int
    channel: int
    count: int
    value: Reg


@dataclass(frozen=True)
class Tail:
    """The total is the formula's operand 0. `arrays` are the output, then the other operands: a word for each."""

    formula: Formula
    arrays: tuple[Access, ...]
    float_operands: float = math.inf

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
        def operands(total: Total) -> list[Reg]:
            loaded = [total.value]
            for pointer, (kind, pixel, channel) in zip(pointers[1:], self.arrays[1:], strict=True):
                offset = total.pixel * pixel + total.channel * channel
                loaded.append(
                    b.load(pointer, kind, offset, total.count) if channel else b.broadcast(pointer, kind, offset)
                )
            return loaded

        output = self.arrays[0]
        pieces = [
            Piece(t.pixel * output.pixel + t.channel * output.channel, t.count, partial(operands, t)) for t in totals
        ]
        store_results(b, self.formula, pointers[0], pieces, float_operands=self.float_operands)


def vector_spans(count: int, lanes: int) -> list[tuple[int, int]]:
    """The start and length of each vector that covers `count` elements."""
    return [(start, min(lanes, count - start)) for start in range(0, count, lanes)]
