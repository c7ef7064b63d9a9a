"""Gemm with those of Arm's instructions that do not simply add to each lane of a vector of totals."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

from neurun_acl_neon.codegen.builder import Index, Reg, literal
from neurun_acl_neon.codegen.vectors import Vectors
from neurun_acl_neon.kernels.epilogue import Total, vector_spans
from neurun_acl_neon.kernels.gemm import Emitter, Fetcher, Gemm
from neurun_acl_neon.targets import BFLOAT16

HALF_LANES = 8
# How many products are added up in float16 before they join a float32 total.
HALF_SUM_LENGTH = 64


@dataclass(frozen=True)
class MatrixGemm(Gemm):
    """`smmla` and `bfmmla` multiply two channels by two pixels, and do twice the work of a dot product.

    Its fold is 2, so that a vector of weights is two channels. A vector of totals is channel 0 of pixels 0 and 1, then
    channel 1 of both. An odd last pixel is paired with itself.
    """

    def emitter(self, b: Vectors, rows: Reg, fetcher: Fetcher | None) -> Emitter:
        return _MatrixEmitter(self, b, rows, fetcher)


class _MatrixEmitter(Emitter):
    def __init__(self, kernel: Gemm, b: Vectors, rows: Reg, fetcher: Fetcher | None) -> None:
        super().__init__(kernel, b, rows, fetcher)
        self.together = 2
        self._pairs = [(pixel, min(pixel + 1, kernel.pixels - 1)) for pixel in range(0, kernel.pixels, 2)]

    def starts(self, weights: Reg, sums: Reg | None) -> list[Reg]:
        b = self.b
        biases = [b.shuffle(bias, None, (0, 0, 2, 2)) for bias in self.biases(weights)]
        if sums is None:
            return biases * len(self._pairs)
        own = [b.load_each(sums, "i4", [4 * pixel for pixel in pair * 2], b.lanes) for pair in self._pairs]
        return [b.add(start, bias) for start in own for bias in biases]

    def multiply_steps(self, inputs: Reg, weights: Reg, steps: range, carried: Sequence[Reg]) -> list[Reg]:
        b, kernel, totals = self.b, self.kernel, list(carried)
        name, kind = ("bfmmla", "B2") if kernel.arithmetic == BFLOAT16 else ("smmla.v4i32.v16i8", "i1")
        lanes_in_run = -(-kernel.patch.length // kernel.arithmetic.depth)
        streamed = self.streamed_weights(weights, steps)
        for first in steps[::2]:
            count = min(4, min(2 * steps.stop, lanes_in_run) - 2 * first)
            loaded = [
                b.load(inputs, "i4", pixel * kernel.patch.pixel_stride + 8 * first, count)
                for pixel in range(kernel.pixels)
            ]
            halves = [(0, 1, 4, 5), (2, 3, 6, 7)][: steps.stop - first]
            paired = [[b.pinned(b.shuffle(loaded[x], loaded[y], half)) for half in halves] for x, y in self._pairs]
            for half in range(len(halves)):
                for v, vector in islice(streamed, self.vectors):
                    for pair, factors in enumerate(paired):
                        total, both = totals[pair * self.vectors + v], (vector, factors[half])
                        product = b.call(
                            f"llvm.aarch64.neon.{name}", total.kind, 4, total, *(b.bitcast(x, kind) for x in both)
                        )
                        totals[pair * self.vectors + v] = b.pinned(product)
        return totals

    def unfold(self, totals: Sequence[Reg]) -> list[Total]:
        def vector(pixel: int, channel: int) -> Reg:
            own = totals[pixel // 2 * self.vectors :][: self.vectors][channel // 2 :][:2]
            return self.b.shuffle(own[0], own[-1], range(pixel % 2, 8, 2))

        spans = vector_spans(self.kernel.channels, self.lanes)
        return [Total(pixel, *span, vector(pixel, span[0])) for pixel in range(self.kernel.pixels) for span in spans]


@dataclass(frozen=True)
class BytePairGemm(Gemm):
    """Without a dot product, bytes are multiplied eight at a time into 16 bits, and added up from there in pairs.

    A lane of 16 bits has room for the products of two steps, provided that no weight is -128.
    """

    def emitter(self, b: Vectors, rows: Reg, fetcher: Fetcher | None) -> Emitter:
        return _BytePairEmitter(self, b, rows, fetcher)


class _BytePairEmitter(Emitter):
    def multiply_steps(self, inputs: Reg, weights: Reg, steps: range, carried: Sequence[Reg]) -> list[Reg]:
        b, kernel, totals = self.b, self.kernel, list(carried)

        def product(factor: Reg, vectors: Sequence[Reg], v: int) -> Reg:
            own = (
                b.shuffle(b.bitcast(x, "i1"), None, range(8 * (v % 2), 8 * (v % 2 + 1)))
                for x in (factor, vectors[v // 2])
            )
            return b.call("llvm.aarch64.neon.smull.v8i16", "i2", 8, *own)

        for first in steps[:: self.together]:
            count = min(self.together, steps.stop - first)
            loaded = self.load_factors(inputs, first, count)
            for pair in (range(at, min(at + 2, count)) for at in range(0, count, 2)):
                vectors = [
                    [
                        b.load(weights, "i2", (first + step) * self.step_bytes + 2 * start, length, 8)
                        for start, length in vector_spans(4 * self.vectors, 8)
                    ]
                    for step in pair
                ]
                for pixel in range(kernel.pixels):
                    factors = [b.opaque(b.shuffle(loaded[pixel], None, [step] * 8)) for step in pair]
                    sums = [product(factors[0], vectors[0], v) for v in range(self.vectors)]
                    if len(pair) == 2:
                        sums = [b.pinned(x) for x in sums]
                        sums = [b.pinned(b.add(x, product(factors[1], vectors[1], v))) for v, x in enumerate(sums)]
                    for at, x in enumerate(sums, pixel * self.vectors):
                        totals[at] = b.pinned(
                            b.add(totals[at], b.call("llvm.aarch64.neon.saddlp.v4i32.v8i16", "i4", 4, x))
                        )
        return totals


@dataclass(frozen=True)
class HalfGemm(Gemm):
    """The quick float16 instruction also sums in float16, eight channels at a time.

    Such a sum stops growing once it is some thousand times its terms, so short ones are added up in float32.
    """

    def emitter(self, b: Vectors, rows: Reg, fetcher: Fetcher | None) -> Emitter:
        return _HalfEmitter(self, b, rows, fetcher, HALF_LANES)


class _HalfEmitter(Emitter):
    def accumulate(self, tile: Index, weights: Reg, sums: Reg | None) -> list[Reg]:
        b, kernel, patch = self.b, self.kernel, self.kernel.patch
        zeros = [literal(0, "f2", self.lanes)] * (kernel.pixels * self.vectors)

        def joined(totals: Sequence[Reg], halves: Sequence[Reg]) -> list[Reg]:
            return [b.add(total, b.convert("fpext", half, "f4")) for total, half in zip(totals, halves, strict=True)]

        def part(inputs: Reg, weights: Reg, index: Index, length: int, totals: Sequence[Reg]) -> list[Reg]:
            short = Emitter(
                replace(kernel, patch=replace(patch, length=length)), b, self.rows, self.fetcher, self.lanes
            )
            first = b.size(index) * HALF_SUM_LENGTH
            return joined(
                totals, short.run(b.offset(inputs, first, 2), b.offset(weights, first, self.step_bytes), *zeros)
            )

        def run(inputs: Reg, weights: Reg, *totals: Reg) -> list[Reg]:
            whole, rest = divmod(patch.length, HALF_SUM_LENGTH)
            result = b.loop(whole, lambda i, *totals: part(inputs, weights, i, HALF_SUM_LENGTH, totals), *totals)
            return part(inputs, weights, whole, rest, result) if rest else result

        if patch.rows * patch.runs * patch.length > HALF_SUM_LENGTH:
            return self.each_run(tile, weights, run, *self.biases(weights) * kernel.pixels)
        halves = self.each_run(tile, weights, self.run, *zeros)
        return joined(self.biases(weights) * kernel.pixels, halves)

    def unfold(self, totals: Sequence[Reg]) -> list[Total]:
        b, spans = self.b, vector_spans(self.kernel.channels, self.b.lanes)
        pixels = [totals[first : first + self.vectors] for first in range(0, len(totals), self.vectors)]
        parts = [[part for total in own for part in b.split(total)] for own in pixels]
        return [
            Total(pixel, *span, part) for pixel, own in enumerate(parts) for span, part in zip(spans, own, strict=False)
        ]
