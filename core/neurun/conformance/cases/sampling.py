"""Fingerprint and RandomWords."""

from __future__ import annotations

from collections.abc import Iterator

from neurun import ops
from neurun.conformance.case import Case, family
from neurun.conformance.data import Draw, given


@family
def fingerprint(draw: Draw) -> Iterator[Case]:
    # FarmHash defines the fingerprint of no bytes as its constant k2.
    yield Case("no_bytes", ops.Fingerprint()(draw.input((1, 0), "uint8")), [[0x9AE16A3B2F90404F - (1 << 64)]])
    for length in (3, 12, 30, 60, 200):
        yield Case(f"{length}_bytes", ops.Fingerprint()(draw.input((2, 3, length), "uint8")))


@family
def random_words(draw: Draw) -> Iterator[Case]:
    # The known answers that Random123 publishes for Philox 4x32-10, with no bit set and with every bit set.
    op = ops.RandomWords(count=4)
    yield Case("zeros", op(given([0, 0, 0], "int64")), [[0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]])
    yield Case("ones", op(given([-1, -1, -1], "int64")), [[0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]])
    yield Case("part_of_a_block", ops.RandomWords(count=37)(given([5, (1 << 32) - 3, -8], "int64")))
