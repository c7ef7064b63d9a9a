"""What a kernel does with its totals: a formula, its further operands, and the store."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from neurun.formulas.expression import Formula
from neurun.plugin import sizes
from neurun_acl_neon.codegen.builder import Index, Reg
from neurun_acl_neon.codegen.kernel import Words
from neurun_acl_neon.codegen.offset_totals import addend_operands
from neurun_acl_neon.codegen.storing import Piece, store_results
from neurun_acl_neon.codegen.vectors import Vectors

_MOST_KEPT = 4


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
    """The total is the formula's operand 0. `arrays` are the output, then the other operands: a word for each.

    `float_bounds` are on the absolute values of the first operands, and matter for those that are floats.
    `steps_fit_int16` says that a quantized product's totals, times their multipliers, are well within that type.
    """

    formula: Formula
    arrays: tuple[Access, ...]
    channels: int
    float_bounds: tuple[float, ...] = ()
    steps_fit_int16: bool = False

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
        # Registers are short in an epilogue. A vector is kept only where loading it again would take a shuffle, or on
        # Arm, whose arithmetic cannot read memory, where it serves every pixel.
        kept: dict[tuple[Reg, int, int], Reg] = {}
        overwritten = {pointers[position] for position in addend_operands(self.formula)}

        def load(pointer: Reg, array: Access, total: Total) -> Reg:
            start = total.pixel * array.pixel + total.channel * array.channel
            key = pointer, start, total.length
            if key in kept:
                return kept[key]
            if not sizes.is_fixed(total.length, self.channels) or total.channel + total.length <= self.channels:
                x = (
                    b.load(pointer, array.kind, start, total.length)
                    if array.channel
                    else b.broadcast(pointer, array.kind, start)
                )
                is_worth_it = b.target.family == "arm" and sizes.same(array.pixel, 0) and len(kept) < _MOST_KEPT
                return kept.setdefault(key, x) if is_worth_it and pointer not in overwritten else x
            places = (divmod(total.channel + lane, self.channels) for lane in range(total.length))
            offsets = [(total.pixel + pixel) * array.pixel + channel * array.channel for pixel, channel in places]
            return kept.setdefault(key, b.load_each(pointer, array.kind, offsets, b.lanes))

        def operands(total: Total) -> list[Reg]:
            return [total.value, *(load(*source, total) for source in zip(pointers[1:], self.arrays[1:], strict=True))]

        output = self.arrays[0]
        pieces = (
            Piece(t.pixel * output.pixel + t.channel * output.channel, t.length, partial(operands, t)) for t in totals
        )
        store_results(b, self.formula, pointers[0], pieces, b.lanes, self.float_bounds, self.steps_fit_int16)


def vector_spans(count: int, lanes: int) -> list[tuple[int, int]]:
    """The start and length of each vector that covers `count` elements. A free count fits in one."""
    if not sizes.is_fixed(count):
        return [(0, count)]
    return [(start, min(lanes, count - start)) for start in range(0, count, lanes)]
