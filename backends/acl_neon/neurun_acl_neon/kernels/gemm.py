"""The register-tiled product behind every convolution and matrix multiplication."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from neurun.plugin import sizes
from neurun_acl_neon.codegen.builder import Index, Reg, literal, literals, size_of
from neurun_acl_neon.codegen.cursor import Cursor
from neurun_acl_neon.codegen.kernel import Kernel, Words
from neurun_acl_neon.codegen.vectors import Vectors
from neurun_acl_neon.kernels.epilogue import Epilogue, Total, vector_spans
from neurun_acl_neon.targets import Arithmetic, Target

Narrow = Literal["bfloat16", "float16"]

_MOST_UNROLLED_PRODUCTS = 192


@dataclass(frozen=True)
class Patch:
    """The inputs of one pixel: in each of `rows`, `runs` stretches of `length` elements. Strides are in bytes."""

    rows: int
    runs: int
    run_stride: int
    length: int
    pixel_stride: int


@dataclass(frozen=True)
class Gemm(Kernel):
    """Tiles of `pixels` by `channels`. Words: tiles, blocks of channels, weights, the rows, the epilogue's arrays.

    A block of weights is its bias, then the vectors of each step. With a `fold`, neighbouring lanes take
    different inputs of one channel and are added up at the end, which fills vectors when channels are few.
    If `flat`, the totals of neighbouring pixels are closed up into whole vectors for the epilogue.
    With a `weight_stride`, weights are instead a plain matrix of inputs by channels, and there is no bias.
    With `bytes_per_fetch`, it prefetches a cache line whenever it has read so many bytes of weights. Two last words
    give the memory to bring in, and its bytes for each step.
    `input_sum_factor` times the sum of a pixel's inputs is added to its totals: the weights' zero point.
    Packed float32 weights that fit a `narrow` type exactly are stored in it.

    Strides may be free sizes. With a `weight_stride` so may the patch's length, and `channels` that fit one vector.
    """

    arithmetic: Arithmetic
    patch: Patch
    pixels: int
    channels: int
    epilogue: Epilogue
    fold: int = 1
    flat: bool = False
    weight_stride: int | None = None
    input_sum_factor: int = 0
    bytes_per_fetch: int = 0
    narrow: Narrow | None = None

    def emit(self, b: Vectors, words: Words) -> None:
        tiles, blocks, weights = words.integer(), words.integer(), words.pointer()
        rows, arrays = words.array(self.patch.rows), self.epilogue.pointers(words)
        emitter = self.emitter(b, rows, Fetcher(b, words) if self.bytes_per_fetch else None)

        def tile(tile_index: Index) -> None:
            sums = emitter.input_sums(tile_index) if self.input_sum_factor else None
            at_tile = self.epilogue.advance(b, arrays, pixels=tile_index, times=self.pixels)

            def block(block_index: Index) -> None:
                at_block = self.epilogue.advance(b, at_tile, channels=block_index, times=self.channels)
                totals = emitter.accumulate(tile_index, b.offset(weights, block_index, emitter.block_bytes), sums)
                self.epilogue.store(b, at_block, emitter.unfold(totals))

            b.loop(blocks, block)

        b.loop(tiles, tile)

    def emitter(self, b: Vectors, rows: Reg, fetcher: Fetcher | None) -> Emitter:
        return Emitter(self, b, rows, fetcher)


def steps_per_load(target: Target, arithmetic: Arithmetic, fold: int) -> int:
    """Where multiplying by a lane is free, one load fetches a pixel's factors for several steps."""
    is_by_lane = target.multiplies_by_lane and fold == 1 and arithmetic.total != "f8"
    return target.vector_bytes // (arithmetic.depth * size_of(arithmetic.activation)) if is_by_lane else 1


def add_neighbours(b: Vectors, parts: list[Reg], count: int) -> list[Reg]:
    """The sums of every `count` neighbouring lanes, closed up into fewer vectors."""
    for _ in range(count.bit_length() - 1):
        pairs = zip(parts[::2], [*parts[1::2], parts[-1]], strict=False)
        parts = [b.add(*(b.shuffle(x, y, range(odd, 2 * b.lanes, 2)) for odd in (0, 1))) for x, y in pairs]
    return parts


def _picked(b: Vectors, parts: Sequence[Reg], positions: Sequence[int]) -> Reg:
    """The lanes at ascending `positions` of all the parts laid end to end."""
    lanes = b.lanes
    first, *others = dict.fromkeys(position // lanes for position in positions)
    result, picks = parts[first], [position % lanes for position in positions]
    padding = [None] * (lanes - len(positions))
    for index in others:
        picks = [
            lanes + at % lanes if at // lanes == index else pick for at, pick in zip(positions, picks, strict=True)
        ]
        result, picks = b.shuffle(result, parts[index], [*picks, *padding]), list(range(len(positions)))
    return result if picks == list(range(len(positions))) else b.shuffle(result, None, [*picks, *padding])


def _single_loads(steps: range, most: int) -> Iterator[tuple[int, int]]:
    """The first step and the count of steps for each load. Only a power of two of them takes one instruction."""
    first = steps.start
    while first < steps.stop:
        count = min(most, 1 << (steps.stop - first).bit_length() - 1)
        yield first, count
        first += count


class Fetcher:
    """Brings a later call's weights into cache, a little in each step."""

    def __init__(self, b: Vectors, words: Words) -> None:
        self._b, self._next = b, b.scratch(8)
        b.write(words.pointer(), self._next)
        self._stride = words.integer()

    def reserve(self, turns: int, steps: int, fetches: int) -> Callable[[Index], None]:
        """Gives what to do in each of `turns` of a loop, which has so many `steps` and `fetches` in each."""
        b, stride = self._b, self._stride
        start = b.read(self._next, "ptr")
        b.write(b.offset(start, stride, turns * steps), self._next)

        def fetch(turn: Index) -> None:
            pointer = b.offset(start, b.op("mul", stride, b.register(turn)), steps)
            for step in range(0, steps, -(-steps // fetches)):
                b.prefetch(b.offset(pointer, stride, step))

        return fetch


class Emitter:
    """Writes the parts of one Gemm. A vector of totals has `lanes`, by default the target's."""

    def __init__(self, kernel: Gemm, b: Vectors, rows: Reg, fetcher: Fetcher | None, lanes: int = 0) -> None:
        self.kernel, self.b, self.rows, self.fetcher, self.lanes = kernel, b, rows, fetcher, lanes or b.lanes
        arithmetic, patch = kernel.arithmetic, kernel.patch
        self.vectors = len(vector_spans(kernel.channels * kernel.fold, self.lanes))
        self.steps = sizes.ceil_div(patch.length, arithmetic.depth * kernel.fold)
        self.together = steps_per_load(b.target, arithmetic, kernel.fold)
        # What one lane multiplies in a step, as a single element.
        self.factor, self.weight = arithmetic.activation, arithmetic.weight
        if arithmetic.depth > 1:
            self.factor = self.weight = f"i{arithmetic.depth * size_of(arithmetic.weight)}"
        if kernel.narrow:
            self.weight = "f2" if kernel.narrow == "float16" else "u2"
        self.vector_bytes = self.lanes * size_of(self.weight)
        if kernel.weight_stride is None:
            self.bias_bytes = self.vectors * self.lanes * size_of(arithmetic.total)
            self.step_bytes = self.vectors * self.vector_bytes
            self.block_bytes = self.bias_bytes + patch.rows * patch.runs * self.steps * self.step_bytes
        else:
            self.bias_bytes, self.step_bytes = 0, kernel.weight_stride
            self.block_bytes = kernel.channels * size_of(self.weight)

    def row(self, tile: Index, row: Index) -> Reg:
        b, kernel = self.b, self.kernel
        return b.offset(b.read(b.offset(self.rows, row, 8), "ptr"), tile, kernel.pixels * kernel.patch.pixel_stride)

    def accumulate(self, tile: Index, weights: Reg, sums: Reg | None) -> list[Reg]:
        """The totals of each vector of each pixel."""
        return self.each_run(tile, weights, self.run, *self.starts(weights, sums))

    def biases(self, weights: Reg) -> list[Reg]:
        kind = self.kernel.arithmetic.total
        if not self.bias_bytes:
            return [literal(0, kind, self.lanes)] * self.vectors
        return [self.b.read(weights, kind, self.lanes, v * self.lanes * size_of(kind)) for v in range(self.vectors)]

    def starts(self, weights: Reg, sums: Reg | None) -> list[Reg]:
        b, kernel = self.b, self.kernel
        if sums is None:
            return b.starting_totals(lambda: self.biases(weights), kernel.pixels)
        biases = self.biases(weights)
        starts = [b.broadcast(sums, "i4", 4 * pixel) for pixel in range(kernel.pixels)]
        if kernel.fold > 1:
            first_lanes = literals([-(lane % kernel.fold == 0) for lane in range(b.lanes)], "i4")
            starts = [b.op("and", start, first_lanes) for start in starts]
        return [b.add(start, bias) for start in starts for bias in biases]

    def each_run(self, tile: Index, weights: Reg, body: Callable[..., Sequence[Reg] | None], *totals: Reg) -> list[Reg]:
        """`body(inputs, weights, *totals)` for each run of the patch, with the tile's first pixel and one block."""
        b, patch, run_bytes = self.b, self.kernel.patch, self.steps * self.step_bytes

        def row(row_index: Index, *totals: Reg) -> Sequence[Reg]:
            inputs = self.row(tile, row_index)
            row_weights = b.offset(b.offset(weights, self.bias_bytes), row_index, patch.runs * run_bytes)

            def run(index: Index, *totals: Reg) -> Sequence[Reg] | None:
                return body(b.offset(inputs, index, patch.run_stride), b.offset(row_weights, index, run_bytes), *totals)

            return b.loop(patch.runs, run, *totals)

        return b.loop(patch.rows, row, *totals)

    def prefetching(self, turns: int, steps: int) -> Callable[[Index], None] | None:
        """See `Fetcher.reserve`."""
        if not self.fetcher:
            return None
        return self.fetcher.reserve(turns, steps, -(-steps * self.step_bytes // self.kernel.bytes_per_fetch))

    def run(self, inputs: Reg, weights: Reg, *carried: Reg) -> Sequence[Reg]:
        b, kernel, totals = self.b, self.kernel, list(carried)
        unrolled = max(self.together, min(28 // len(totals), 2 if len(totals) > 4 else 4))
        unrolled -= unrolled % self.together
        if self.together > 1 and sizes.is_fixed(self.steps):
            # Small Arm cores take as long over the loop's own instructions as over any others.
            unrolled *= max(min(self.steps // unrolled, _MOST_UNROLLED_PRODUCTS // (unrolled * len(totals))), 1)
        # A last step that is not full must not read on: a NaN there would survive its zero weight.
        turns = kernel.patch.length // (kernel.arithmetic.depth * kernel.fold) // unrolled
        if sizes.is_fixed(self.steps) and self.steps * len(totals) <= 96:
            turns = 0
        input_bytes = kernel.fold * size_of(self.factor)

        fetch = self.prefetching(turns, unrolled)

        # On Arm a load can leave its address in the pointer. So the pointers lag, by the size of a turn's last loads.
        lags = (b.target.vector_bytes, 2 * b.target.vector_bytes) if self.together > 1 else (0, 0)

        def turn(index: Index, at_inputs: Reg, at_weights: Reg, *totals: Reg) -> Sequence[Reg]:
            if fetch:
                fetch(index)
            added = self.multiply_steps(
                b.offset(at_inputs, lags[0]), b.offset(at_weights, lags[1]), range(unrolled), totals
            )
            moved = (b.offset(at_inputs, unrolled, input_bytes), b.offset(at_weights, unrolled, self.step_bytes))
            return [*map(b.base, moved), *added]

        def last_step(index: Index, *totals: Reg) -> Sequence[Reg]:
            step = turns * unrolled + b.size(index)
            return self.multiply_steps(
                b.offset(inputs, step, input_bytes), b.offset(weights, step, self.step_bytes), range(1), totals
            )

        weights = b.base(weights)
        totals = b.loop(turns, turn, b.offset(inputs, -lags[0]), b.offset(weights, -lags[1]), *totals)[2:]
        if sizes.is_fixed(self.steps):
            return self.multiply_steps(inputs, weights, range(turns * unrolled, self.steps), totals)
        return b.loop(self.steps - turns * unrolled, last_step, *totals)

    def multiply_steps(self, inputs: Reg, weights: Reg, steps: range, carried: Sequence[Reg]) -> list[Reg]:
        b, kernel, totals = self.b, self.kernel, list(carried)

        def multiply(pixel: int, v: int, factor: Reg, vector: Reg) -> None:
            at = pixel * self.vectors + v
            totals[at] = b.pinned(b.multiply_add(kernel.arithmetic, totals[at], factor, vector))
            if self.vectors == 1:
                totals[at] = b.outliving(totals[at], factor)

        if self.together == 1:
            # The weights stay in registers while the pixels' factors pass.
            for step in steps:
                vectors: dict[int, Reg] = {}
                for pixel in range(kernel.pixels):
                    factor = self._factor(inputs, pixel, step)
                    for v in range(self.vectors):
                        if v not in vectors:
                            vectors[v] = self._weights(weights, step, v)
                        multiply(pixel, v, factor, vectors[v])
            return totals
        # The factors stay while the weights pass.
        streamed = self.streamed_weights(weights, steps)
        for first, count in _single_loads(steps, self.together):
            loaded = self.load_factors(inputs, first, count)
            for lane in range(count):
                factors = [b.shuffle(own, None, [lane] * self.lanes) for own in loaded]
                for v, vector in islice(streamed, self.vectors):
                    for pixel, factor in enumerate(factors):
                        multiply(pixel, v, factor, vector)
        return totals

    def load_factors(self, inputs: Reg, first: int, count: int) -> list[Reg]:
        """For each pixel, those of `count` steps."""
        b, kernel, size = self.b, self.kernel, size_of(self.factor)
        offsets = [pixel * kernel.patch.pixel_stride + first * size for pixel in range(kernel.pixels)]
        if count == 1:
            return [b.first_lane(b.read(inputs, self.factor, 0, at), self.together) for at in offsets]
        return [b.load(inputs, self.factor, at, count, self.together) for at in offsets]

    def streamed_weights(self, weights: Reg, steps: range) -> Iterator[tuple[int, Reg]]:
        """Each vector of each step, with its number. They are loaded when they are asked for, a pair at a time."""
        cursor = Cursor(self.b, weights)
        places = [(step, v) for step in steps for v in range(self.vectors)]
        for pair in (places[at : at + 2] for at in range(0, len(places), 2)):
            first = pair[0][0]
            at_step = cursor.at(first * self.step_bytes)
            yield from [(v, self._weights(at_step, step - first, v)) for step, v in pair]

    def _weights(self, weights: Reg, step: int, vector: int) -> Reg:
        b = self.b
        count = self.lanes if self.bias_bytes else vector_spans(self.kernel.channels, self.lanes)[vector][1]
        stored = b.load(weights, self.weight, step * self.step_bytes + vector * self.vector_bytes, count, self.lanes)
        if self.kernel.narrow == "bfloat16":
            return b.bitcast(b.op("shl", b.convert("zext", stored, "i4"), 16), "f4")
        return b.convert("fpext", stored, "f4") if self.kernel.narrow else stored

    def _factor(self, inputs: Reg, pixel: int, step: int) -> Reg:
        b, kernel, fold = self.b, self.kernel, self.kernel.fold
        offset = pixel * kernel.patch.pixel_stride + step * fold * size_of(self.factor)
        if fold == 1:
            return b.broadcast(inputs, self.factor, offset)
        count = min(fold, -(-kernel.patch.length // kernel.arithmetic.depth) - step * fold)
        if count == fold == 2 and size_of(self.factor) == 4:
            return b.bitcast(b.broadcast(inputs, "f8", offset, b.lanes // 2), self.factor)
        return b.shuffle(b.load(inputs, self.factor, offset, count, fold), None, [i % fold for i in range(b.lanes)])

    def unfold(self, totals: Sequence[Reg]) -> list[Total]:
        b, kernel, results = self.b, self.kernel, []
        if kernel.flat:
            parts, pitch = add_neighbours(b, list(totals), kernel.fold), self.vectors * b.lanes // kernel.fold
            used = [pixel * pitch + channel for pixel in range(kernel.pixels) for channel in range(kernel.channels)]
            return [
                Total(*divmod(start, kernel.channels), count, _picked(b, parts, used[start : start + count]))
                for start, count in vector_spans(len(used), b.lanes)
            ]
        for pixel in range(kernel.pixels):
            parts = list(totals[pixel * self.vectors : (pixel + 1) * self.vectors])
            parts = add_neighbours(b, parts, kernel.fold)
            spans = vector_spans(kernel.channels, b.lanes)
            results += [Total(pixel, start, count, part) for (start, count), part in zip(spans, parts, strict=True)]
        return results

    def input_sums(self, tile: Index) -> Reg:
        """An int32 for each pixel of the tile."""
        b, kernel, patch = self.b, self.kernel, self.kernel.patch
        width, kind = b.target.vector_bytes, kernel.arithmetic.activation
        ones = literal(1, "i1", width)

        def add(inputs: Reg, count: int, sums: Sequence[Reg]) -> list[Reg]:
            loads = (b.load(inputs, kind, pixel * patch.pixel_stride, count, width) for pixel in range(kernel.pixels))
            return [b.multiply_add(kernel.arithmetic, total, x, ones) for total, x in zip(sums, loads, strict=True)]

        def run(inputs: Reg, sums: Sequence[Reg]) -> list[Reg]:
            whole, rest = divmod(patch.length, width)
            sums = b.loop(whole, lambda index, *sums: add(b.offset(inputs, index, width), width, sums), *sums)
            return add(b.offset(inputs, whole * width), rest, sums) if rest else sums

        def row(index: Index, *sums: Reg) -> list[Reg]:
            inputs = self.row(tile, index)
            return b.loop(patch.runs, lambda i, *sums: run(b.offset(inputs, i, patch.run_stride), sums), *sums)

        parts = b.loop(patch.rows, row, *[literal(0, "i4", b.lanes)] * kernel.pixels)
        parts = add_neighbours(b, parts, b.lanes)
        scratch = b.scratch(len(parts) * width)
        for index, part in enumerate(parts):
            b.store(b.op("mul", part, kernel.input_sum_factor), scratch, index * width)
        return scratch
