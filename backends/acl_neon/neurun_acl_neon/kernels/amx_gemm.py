"""Gemm on AMX. A tile of up to 32 pixels by 32 channels is four registers of totals:

                 weights 6   weights 7
    inputs 4     totals 0    totals 1       the first half of the pixels
    inputs 5     totals 2    totals 3       the second half, which overlaps the first if their count is odd

The weights are packed as for vectors: a step of a block is a row of registers 6 and 7.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from neurun.plugin import sizes
from neurun_acl_neon.codegen.amx import MOST_ROWS, Amx, PortableAmx
from neurun_acl_neon.codegen.builder import Index, Reg
from neurun_acl_neon.codegen.kernel import Words
from neurun_acl_neon.codegen.vectors import Vectors
from neurun_acl_neon.kernels.epilogue import Total, vector_spans
from neurun_acl_neon.kernels.gemm import Emitter, Fetcher, Gemm

_INPUTS, _WEIGHTS = 4, 6


def steps_per_product(steps: int, lanes: int) -> int:
    """Changing a register's shape clears all of them, so the products along a run must all be of one length."""
    return max(count for count in range(1, lanes + 1) if steps % count == 0)


@dataclass(frozen=True)
class AmxGemm(Gemm):
    """Its weights are packed, with no fold. The first word counts pixels, not tiles.

    The registers take their heights from the run, so it cuts any count into equal tiles, the last of which may overlap
    the one before. `pixels` go through the epilogue together, and are the fewest that a call may have.
    """

    MOST_PIXELS: ClassVar = 2 * MOST_ROWS

    def emit(self, b: Vectors, words: Words) -> None:
        count, blocks, weights = b.size(words.integer()), words.integer(), words.pointer()
        rows, arrays = words.array(self.patch.rows), self.epilogue.pointers(words)
        tiles = _computed(b, sizes.ceil_div(count, self.MOST_PIXELS))
        pixels = _computed(b, sizes.ceil_div(count, tiles))
        emitter = _AmxEmitter(self, b, rows, Fetcher(b, words) if self.bytes_per_fetch else None, pixels)

        def tile(tile_index: Index) -> None:
            first = _computed(b, sizes.minimum(b.size(tile_index) * pixels, count - pixels))
            sums = emitter.input_sums(first) if self.input_sum_factor else None
            at_tile = self.epilogue.advance(b, arrays, pixels=first)

            def block(block_index: Index) -> None:
                emitter.multiply(first, b.offset(weights, block_index, emitter.block_bytes), sums)
                emitter.backlog.begin(self.epilogue.advance(b, at_tile, channels=block_index, times=self.channels))

            b.loop(blocks, block)

        b.loop(tiles, tile)
        emitter.amx.release()
        emitter.backlog.finish_part(1)


def _computed(b: Vectors, size: int) -> int:
    """Here and now, instead of wherever it is used."""
    return b.size(b.register(size))


class _Backlog:
    """A tile's totals in memory. They go through the epilogue a few at a time, between the next tile's products, so
    that the vector units and AMX work at once.
    """

    def __init__(self, kernel: Gemm, b: Vectors, pixels: int) -> None:
        self._kernel, self._b, self._pixels, self._spans = kernel, b, pixels, vector_spans(kernel.channels, b.lanes)
        self.row_bytes = len(self._spans) * b.target.vector_bytes
        self.totals = b.scratch(AmxGemm.MOST_PIXELS * self.row_bytes)
        self._arrays, self._done = b.scratch(8 * len(kernel.epilogue.arrays)), b.scratch(8)
        b.write(b.register(pixels), self._done)

    def begin(self, arrays: Sequence[Reg]) -> None:
        for position, array in enumerate(arrays):
            self._b.write(array, self._arrays, 8 * position)
        self._b.write(self._b.register(0), self._done)

    def finish_part(self, parts: int) -> None:
        """After so many calls, none is left."""
        b, pixels, group = self._b, self._pixels, self._kernel.pixels
        first = b.size(b.read(self._done, "i8"))
        last = sizes.minimum(first + sizes.ceil_div(pixels, parts * group) * group, pixels)

        def store(position: Reg) -> tuple[Reg, list[Reg]]:
            self._store(sizes.minimum(b.size(position), pixels - group), group)
            following = b.op("add", position, group)
            return b.less(following, last), [following]

        b.when(b.less(first, pixels), lambda: b.write(b.repeat(store, b.register(first))[0], self._done))

    def _store(self, first: int, count: int) -> None:
        b, kernel = self._b, self._kernel
        arrays = [b.read(self._arrays, "ptr", 0, 8 * position) for position in range(len(kernel.epilogue.arrays))]
        rows = b.offset(self.totals, first, self.row_bytes)
        totals = [
            Total(pixel, start, length, b.load(rows, kernel.arithmetic.total, pixel * self.row_bytes + 4 * start))
            for pixel in range(count)
            for start, length in self._spans
        ]
        kernel.epilogue.store(b, kernel.epilogue.advance(b, arrays, pixels=first), totals)


class _AmxEmitter(Emitter):
    def __init__(self, kernel: Gemm, b: Vectors, rows: Reg, fetcher: Fetcher | None, pixels: int) -> None:
        # As its tiles may start at any pixel, they are counted in pixels.
        super().__init__(replace(kernel, pixels=1), b, rows, fetcher)
        self._pixels, self._height = pixels, _computed(b, sizes.ceil_div(pixels, sizes.ceil_div(pixels, MOST_ROWS)))
        self._length, width = steps_per_product(self.steps, b.lanes), self.vector_bytes
        shapes = [(self._height, width)] * 4 + [(self._height, 4 * self._length)] * 2 + [(self._length, width)] * 2
        self.amx = (Amx if "amx_tile" in b.target.features else PortableAmx)(b, shapes)
        self.backlog = _Backlog(kernel, b, pixels)

    def _each_half(self, body: Callable[[int, int], None]) -> None:
        """`body(half, its first pixel)`. Up to 16 pixels are all in the first."""
        body(0, 0)
        self.b.when(self.b.less(MOST_ROWS, self._pixels), lambda: body(1, self._pixels - self._height))

    def _each_total(self, move: Callable[[int, Reg, int], None], pointer: Reg, stride: int) -> None:
        def half(number: int, first: int) -> None:
            for v in range(self.vectors):
                move(2 * number + v, self.b.offset(pointer, first * stride + v * self.vector_bytes), stride)

        self._each_half(half)

    def multiply(self, tile: Index, weights: Reg, sums: Reg | None) -> None:
        """Empties the backlog, and leaves this block's totals in it."""
        b, patch, turns = self.b, self.kernel.patch, self.steps // self._length
        self._each_total(
            self.amx.load, *((self._biases_plus(sums, weights), self.bias_bytes) if sums else (weights, 0))
        )

        def run(inputs: Reg, run_weights: Reg) -> None:
            fetch = self.fetcher.reserve(turns, self._length, self._length) if self.fetcher else None

            def turn(index: Index) -> None:
                first = b.size(index) * self._length
                self._product(b.offset(inputs, first, 4), b.offset(run_weights, first, self.step_bytes))
                if fetch:
                    fetch(index)
                self.backlog.finish_part(patch.rows * patch.runs * turns)

            b.loop(turns, turn)

        self.each_run(tile, weights, run)
        self._each_total(self.amx.store, self.backlog.totals, self.backlog.row_bytes)

    def _product(self, inputs: Reg, weights: Reg) -> None:
        b, amx, stride = self.b, self.amx, self.kernel.patch.pixel_stride

        def half(number: int, first: int) -> None:
            amx.load(_INPUTS + number, b.offset(inputs, first, stride), stride)
            for v in range(self.vectors):
                if not number:
                    amx.load(_WEIGHTS + v, b.offset(weights, v, self.vector_bytes), self.step_bytes, read_once=True)
                amx.multiply_add(self.kernel.arithmetic, 2 * number + v, _INPUTS + number, _WEIGHTS + v)

        self._each_half(half)

    def input_sums(self, tile: Index) -> Reg:
        b, sums, of_one = self.b, self.b.scratch(4 * AmxGemm.MOST_PIXELS), super().input_sums
        b.loop(self._pixels, lambda i: b.write(b.read(of_one(b.size(tile) + b.size(i)), "i4"), b.offset(sums, i, 4)))
        return sums

    def _biases_plus(self, sums: Reg, biases: Reg) -> Reg:
        """A row for each pixel."""
        b, starts = self.b, self.b.scratch(AmxGemm.MOST_PIXELS * self.bias_bytes)

        def pixel(index: Index) -> None:
            own, row = b.broadcast(b.offset(sums, index, 4), "i4"), b.offset(starts, index, self.bias_bytes)
            for offset in range(0, self.bias_bytes, self.vector_bytes):
                b.store(b.add(own, b.load(biases, "i4", offset)), row, offset)

        b.loop(self._pixels, pixel)
        return starts
