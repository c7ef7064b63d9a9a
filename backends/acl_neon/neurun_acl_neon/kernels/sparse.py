"""A float product that skips zero weights. Vectors run along pixels, so tiles are transposed in and out."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce

from neurun_acl_neon.codegen.builder import Index, Reg, literal
from neurun_acl_neon.codegen.kernel import Kernel, Words
from neurun_acl_neon.codegen.rendering import cast
from neurun_acl_neon.codegen.vectors import Vectors
from neurun_acl_neon.kernels.epilogue import Epilogue, Total
from neurun_acl_neon.targets import FLOAT

# Channels whose sums advance together.
TEAM = 4


@dataclass(frozen=True)
class SparseProduct(Kernel):
    """Tiles of `pixels`. Words: tiles, the weights, the input, scratch for the transposed input, the epilogue's arrays.

    Weights are records of 32-bit words, a team at a time and a vector of channels at a time; the last vector may
    overlap the one before. A team is a count of steps, each member's place in the vector and bias, and for each
    step each member's input and weight. Places and inputs count in vectors' bytes.
    """

    pixels: int
    depth: int
    pixel_stride: int
    epilogue: Epilogue

    def emit(self, b: Vectors, words: Words) -> None:
        tiles, (weights, source, inputs), arrays = words.integer(), words.pointers(3), self.epilogue.pointers(words)
        lanes, size, channels = b.lanes, b.target.vector_bytes, self.epilogue.channels
        vectors = -(-self.pixels // lanes)
        # Each pixel's inputs times 0. That is NaN if one is NaN or infinite, which a pruned weight must not hide.
        totals, skipped = b.scratch(vectors * lanes * size), b.scratch(vectors * size)

        def each_vector(body: Callable[[Index, int], None]) -> None:
            whole, rest = divmod(self.pixels, lanes)
            b.loop(whole, lambda vector: body(vector, lanes))
            if rest:
                body(whole, rest)

        def turn_in(pixels: Reg, vector: Index, count: int) -> None:
            def block(index: Index, *before: Reg) -> list[Reg]:
                first = b.overlapping(index, lanes, self.depth - lanes)
                at = b.offset(b.offset(pixels, vector, lanes * self.pixel_stride), first, 4)
                rows = [b.load(at, "f4", min(i, count - 1) * self.pixel_stride) for i in range(lanes)]
                place = b.offset(b.offset(inputs, vector, self.depth * size), first, size)
                sums = list(before)
                for i, column in enumerate(b.transposed(rows)):
                    b.store(column, place, i * size)
                    sums[i % len(sums)] = b.multiply_add(FLOAT, sums[i % len(sums)], column, zero)
                return sums

            zero = literal(0, "f4", lanes)
            b.store(reduce(b.add, b.loop(-(-self.depth // lanes), block, *[zero] * 4)), b.offset(skipped, vector, size))

        def indexed(base: Reg, record: Reg, offset: int) -> Reg:
            return b.offset(base, cast(b, b.read(record, "u4", 0, offset), "i8"))

        def team(_: Index, record: Reg) -> list[Reg]:
            def step(_: Index, at: Reg, *carried: Reg) -> list[Reg]:
                sums = list(carried)
                for member in range(TEAM):
                    x, weight = indexed(inputs, at, 8 * member), b.broadcast(at, "f4", 8 * member + 4)
                    for v in range(vectors):
                        loaded = b.load(x, "f4", v * self.depth * size)
                        sums[member * vectors + v] = b.multiply_add(FLOAT, sums[member * vectors + v], loaded, weight)
                return [b.offset(at, 8 * TEAM), *sums]

            biases = [b.broadcast(record, "f4", 8 + 8 * member) for member in range(TEAM)]
            biases = [b.add(bias, b.load(skipped, "f4", v * size)) for bias in biases for v in range(vectors)]
            steps = cast(b, b.read(record, "u4"), "i8")
            following, *sums = b.loop(steps, step, b.offset(record, 4 + 8 * TEAM), *biases)
            for member in range(TEAM):
                place = indexed(totals, record, 4 + 8 * member)
                for v in range(vectors):
                    b.store(sums[member * vectors + v], place, v * lanes * size)
            return [following]

        def turn_out(pointers: list[Reg], vector: Index, count: int) -> None:
            rows = [b.load(b.offset(totals, vector, lanes * size), "f4", i * size) for i in range(lanes)]
            results = [Total(pixel, 0, lanes, total) for pixel, total in enumerate(b.transposed(rows)[:count])]
            self.epilogue.store(b, self.epilogue.advance(b, pointers, pixels=vector, times=lanes), results)

        def tile(index: Index) -> None:
            each_vector(partial(turn_in, b.offset(source, index, self.pixels * self.pixel_stride)))
            at_tile = self.epilogue.advance(b, arrays, pixels=index, times=self.pixels)

            def block(block_index: Index, record: Reg) -> list[Reg]:
                following = b.loop(lanes // TEAM, team, record)
                first = b.overlapping(block_index, lanes, channels - lanes)
                each_vector(partial(turn_out, self.epilogue.advance(b, at_tile, channels=first)))
                return following

            b.loop(-(-channels // lanes), block, weights)

        b.loop(tiles, tile)
