"""The transforms on either side of a Winograd convolution's products, for one row of tiles."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from neurun.formulas.winograd import Transform, matrices
from neurun_acl_neon.codegen.builder import Index, Reg, literal, size_of
from neurun_acl_neon.codegen.jit import Kernel, Words
from neurun_acl_neon.codegen.vectors import Vectors
from neurun_acl_neon.kernels.tail import Tail, Total


def _weighted(b: Vectors, weights: Sequence[float], vectors: Sequence[Reg]) -> Reg:
    terms = sorted(((w, x) for w, x in zip(weights, vectors, strict=True) if w), key=lambda term: term[0] != 1)
    prefix = "f" if vectors[0].kind == "f4" else ""
    total = terms[0][1] if terms[0][0] == 1 else b.op("fmul", terms[0][1], terms[0][0])
    for weight, x in terms[1:]:
        if abs(weight) == 1:
            total = b.op(prefix + ("add" if weight > 0 else "sub"), total, x)
        else:
            total = b.intrinsic("fmuladd", x, literal(weight, "f4", b.lanes), total)
    return total


def _spread(b: Vectors, transform: Transform, x: Sequence[Reg]) -> list[Reg]:
    """The rows for a point and its negative share their even and odd halves."""
    rows = matrices(transform).input
    results = [_weighted(b, rows[0], x)]
    for row in rows[1:-1:2]:
        even, point = _weighted(b, row[::2], x[::2]), row[1::2][np.flatnonzero(row[1::2])[-1]]
        odd = _weighted(b, row[1::2] / point, x[1::2])
        results += [_weighted(b, (1, sign * point), (even, odd)) for sign in (1, -1)]
    return [*results, _weighted(b, rows[-1], x)] if len(x) > 1 else results


def _collect(b: Vectors, transform: Transform, x: Sequence[Reg], count: int) -> list[Reg]:
    """Even powers need the sum for a point and its negative, and odd powers the difference."""
    if len(x) == 1:
        return list(x)
    pairs = list(zip(x[1:-1:2], x[2:-1:2], strict=True))
    halves = [[x[0], *(_weighted(b, (1, sign), pair) for pair in pairs), x[-1]] for sign in (1, -1)[:count]]
    rows = matrices(transform).output[:count]
    return [_weighted(b, [row[0], *row[1:-1:2], row[-1]], halves[power % 2]) for power, row in enumerate(rows)]


@dataclass(frozen=True)
class Tiles(Kernel):
    """Tiles along a row. Transformed, each is its positions by `channels`, `tile_bytes` apart."""

    down: Transform
    across: Transform
    kind: str
    channels: int
    tile_bytes: int

    def position(self, row: int, column: int) -> int:
        return size_of(self.kind) * self.channels * (row * self.across.size + column)


@dataclass(frozen=True)
class SpreadTiles(Tiles):
    """Words: the transformed tiles, the input rows."""

    count: int
    pitch: int

    def emit(self, b: Vectors, words: Words) -> None:
        output, rows, size = words.pointer(), words.pointers(self.down.size), size_of(self.kind)
        lanes = b.target.vector_bytes // size
        width = min(self.channels, lanes)

        def tile(index: Index) -> None:
            def vector(vector_index: Index) -> None:
                channel = b.overlapping(vector_index, lanes, self.channels - width)
                sources = [
                    b.offset(b.offset(row, index, self.across.outputs * self.pitch), channel, size) for row in rows
                ]
                place = b.offset(b.offset(output, index, self.tile_bytes), channel, size)
                columns = [
                    _spread(
                        b,
                        self.down,
                        [b.load(source, self.kind, column * self.pitch, width, lanes) for source in sources],
                    )
                    for column in range(self.across.size)
                ]
                for row, partial in enumerate(zip(*columns, strict=True)):
                    for column, result in enumerate(_spread(b, self.across, partial)):
                        b.store(result, place, self.position(row, column), width)

            b.loop(-(-self.channels // lanes), vector)

        b.loop(self.count, tile)


@dataclass(frozen=True)
class CollectTiles(Tiles):
    """The first `rows` by `columns` of the results. Words: the tiles' products, then each row's tail arrays."""

    rows: int
    columns: int
    tail: Tail

    def emit(self, b: Vectors, words: Words) -> None:
        source, arrays = words.pointer(), [self.tail.pointers(words) for _ in range(self.rows)]
        width = min(self.channels, b.lanes)

        def tile(index: Index, kept: int) -> None:
            def vector(vector_index: Index) -> None:
                channel = b.overlapping(vector_index, b.lanes, self.channels - width)
                place = b.offset(b.offset(source, index, self.tile_bytes), channel, 4)
                columns = []
                for column in range(self.across.size):
                    loaded = [
                        b.load(place, self.kind, self.position(row, column), width) for row in range(self.down.size)
                    ]
                    columns.append(_collect(b, self.down, loaded, self.rows))
                for pointers, partial in zip(arrays, zip(*columns, strict=True), strict=True):
                    at_tile = self.tail.advance(b, pointers, pixels=index, times=self.across.outputs)
                    totals = [Total(i, 0, width, x) for i, x in enumerate(_collect(b, self.across, partial, kept))]
                    self.tail.store(b, self.tail.advance(b, at_tile, channels=channel), totals)

            b.loop(-(-self.channels // b.lanes), vector)

        whole, rest = divmod(self.columns, self.across.outputs)
        b.loop(whole, lambda index: tile(index, self.across.outputs))
        if rest:
            tile(whole, rest)
