"""Winograd's fast inner product (1968), which does two of a sum's products with one multiplication:

    x0 w0 + x1 w1 = (x0 + w1) (x1 + w0) - x0 x1 - w0 w1

The sum of the x0 x1 is one number for a pixel, and that of the w0 w1 one for a channel. The two additions are free
where a processor has adders beside its multipliers, as AMD's do. With two of each, all are busy if two thirds of the
inputs go in pairs, and the rest are multiplied as usual.

Adding an input to a weight loses the smaller one's low bits. So both are first balanced: scaled by powers of two, which
is exact, until their mean magnitudes are alike. A pixel that cannot be balanced is computed directly.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce

from neurun.plugin import sizes
from neurun_acl_neon.codegen.builder import Index, Reg, literal
from neurun_acl_neon.codegen.kernel import Kernel, Words
from neurun_acl_neon.codegen.rendering import combine
from neurun_acl_neon.codegen.vectors import Vectors
from neurun_acl_neon.kernels.epilogue import vector_spans
from neurun_acl_neon.kernels.gemm import Emitter, Fetcher, Gemm, add_neighbours

# A pixel's balanced inputs are followed by these words: the factor that undoes the balancing; less the sum of the
# x0 x1; and whether it must be computed directly.
_SCALE, _START, _IS_DIRECT = range(3)
TRAILER_WORDS = 4
# Less than the weights' 1, since inputs are often mostly zeros, and the others then far above their mean.
_MEAN_INPUT = 0.5
# Balanced inputs below this do not count as a part of the sum.
_NEGLIGIBLE_INPUT = _MEAN_INPUT / 32
# For each input. Beyond it, two outliers have met in a pair.
_LARGEST_START = 8
_LEAST_SCALE, _GREATEST_SCALE = 2.0**-100, 2.0**64
_EXPONENT_BITS, _ONE = 0x7F800000, 0x3F800000
# Pixels that are balanced together.
_TEAM = 4


def pair_count(depth: int) -> int:
    """The first inputs are the pairs: 0 and 1, 2 and 3..."""
    return depth // 3


def group_vectors(negligible_weights: int, lanes: int) -> int:
    """How many vectors hold the sums of a pixel's groups of inputs. See `Balance`."""
    return 2 * negligible_weights // lanes + 1


@dataclass(frozen=True)
class Balance(Kernel):
    """Words: a count of pixels, a count of negligible weights, the pixels' inputs, a factor for each of the `depth`
    inputs, the balanced pixels.

    The rounding error follows the inputs' mean magnitude, whatever weights they meet. That is harmless unless all the
    large inputs meet negligible weights, as when a huge value stands in for missing data and one channel ignores it.
    So a pixel's inputs are added up in groups, one for each lane of `group_vectors`, and more groups must be of some
    size than any channel has negligible weights.
    """

    depth: int
    group_vectors: int
    input_stride: int
    output_stride: int

    def emit(self, b: Vectors, words: Words) -> None:
        count, negligible = b.size(words.integer()), b.splat(b.convert("sitofp", words.integer(), "f4"), b.lanes)
        inputs, factors, outputs = words.pointers(3)

        def some_pixels(index: Index) -> None:
            # The last pixel is repeated to fill the team.
            own = [b.register(sizes.minimum(b.size(index) * _TEAM + i, count - 1)) for i in range(_TEAM)]
            sources = [b.offset(inputs, pixel, self.input_stride) for pixel in own]
            places = [b.offset(outputs, pixel, self.output_stride) for pixel in own]
            self._balance(b, sources, factors, negligible, places)

        b.loop(b.register(sizes.ceil_div(count, _TEAM)), some_pixels)

    def _balance(
        self, b: Vectors, sources: Sequence[Reg], factors: Reg, negligible: Reg, outputs: Sequence[Reg]
    ) -> None:
        """What is one number for each pixel is held in one vector, as `_team_sums` gives it."""
        zero, chains = literal(0, "f4", b.lanes), self.group_vectors

        def load(at: Index, start: int, length: int) -> list[Reg]:
            factor, *loaded = (b.load(b.offset(x, at, 4), "f4", 4 * start, length) for x in (factors, *sources))
            return [b.op("fmul", x, factor) for x in loaded]

        def add_magnitudes(at: Index, length: int, *carried: Reg) -> list[Reg]:
            sums = list(carried)
            for chain, span in enumerate(vector_spans(length, b.lanes)):
                for position, x in enumerate(load(at, *span), chain * _TEAM):
                    sums[position] = b.add(sums[position], b.intrinsic("fabs", x))
            return sums

        groups = _sweep(b, 0, self.depth, chains * b.lanes, add_magnitudes, [zero] * (chains * _TEAM))
        magnitudes = _team_sums(b, [reduce(b.add, groups[pixel::_TEAM]) for pixel in range(_TEAM)])
        # Dropping the mantissa of this gives the power of two that brings the mean nearest to its aim.
        scales = b.op(
            "and", b.bitcast(b.op("fmul", magnitudes, 2**0.5 / _MEAN_INPUT / self.depth), "i4"), _EXPONENT_BITS
        )
        for primitive, bound in (("max", _LEAST_SCALE), ("min", _GREATEST_SCALE)):
            scales = combine(b, primitive, scales, b.bitcast(literal(bound, "f4", b.lanes), "i4"))
        inverses = _each_pixel(b, b.bitcast(b.op("sub", literal(2 * _ONE, "i4", b.lanes), scales), "f4"))
        least = _NEGLIGIBLE_INPUT * -(-self.depth // (chains * b.lanes))
        is_large = [b.op("fcmp ogt", b.op("fmul", x, inverses[at % _TEAM]), least) for at, x in enumerate(groups)]
        ones = [b.convert("uitofp", mask, "f4") for mask in is_large]
        large_groups = _team_sums(b, [reduce(b.add, ones[pixel::_TEAM]) for pixel in range(_TEAM)])

        def store(in_pairs: int, at: Index, length: int, *carried: Reg) -> list[Reg]:
            """Each x0 x1 is added in two lanes."""
            sums, partners = list(carried), [i ^ 1 if i < in_pairs else b.lanes + i for i in range(b.lanes)]
            for pixel, x in enumerate(load(at, 0, length)):
                balanced = b.op("fmul", x, inverses[pixel])
                b.store(balanced, b.offset(outputs[pixel], at, 4))
                if in_pairs:
                    sums[pixel] = b.intrinsic("fmuladd", balanced, b.shuffle(balanced, None, partners), sums[pixel])
            return sums

        # Vectors with pairs alone, the one where the pairs end, and those without any.
        mixed, in_pairs = (2 * pair_count(self.depth) // b.lanes * b.lanes, 2 * pair_count(self.depth) % b.lanes)
        plain = min(mixed + b.lanes, self.depth)
        sums = _sweep(b, 0, mixed, b.lanes, partial(store, b.lanes), [zero] * _TEAM)
        sums = _sweep(b, mixed, plain, b.lanes, partial(store, in_pairs), sums)
        _sweep(b, plain, self.depth, b.lanes, partial(store, 0), ())
        starts, is_zero = b.op("fmul", _team_sums(b, sums), -0.5), b.op("fcmp oeq", magnitudes, 0)
        conditions = (
            b.op("fcmp olt", magnitudes, _GREATEST_SCALE * self.depth),
            b.op("fcmp olt", b.intrinsic("fabs", starts), _LARGEST_START * self.depth),
            b.op("fcmp ogt", large_groups, negligible),
        )
        is_balanced = b.op("or", reduce(partial(b.op, "and"), conditions), is_zero)
        is_direct = b.select(is_balanced, zero, literal(1, "f4", b.lanes))
        words = (
            _side_by_side(b, b.select(is_zero, zero, b.bitcast(scales, "f4")), starts),
            _side_by_side(b, is_direct, zero),
        )
        for pixel, output in enumerate(outputs):
            b.write(b.shuffle(*words, [2 * pixel, 2 * pixel + 1, 8 + 2 * pixel, 9 + 2 * pixel]), output, 4 * self.depth)


def _side_by_side(b: Vectors, first: Reg, second: Reg) -> Reg:
    """Each pixel's number from two of a team's vectors, side by side."""
    return b.shuffle(first, second, [at + half for at in range(0, b.lanes, b.lanes // _TEAM) for half in (0, b.lanes)])


def _sweep(
    b: Vectors, start: int, stop: int, step: int, body: Callable[..., list[Reg]], carried: Sequence[Reg]
) -> list[Reg]:
    """`body(position, length, *carried)` for each `step` of a range, and for what is left."""
    whole, rest = divmod(stop - start, step)
    result = b.loop(whole, lambda index, *carried: body(start + b.size(index) * step, step, *carried), *carried)
    return body(stop - rest, rest, *result) if rest else result


def _team_sums(b: Vectors, vectors: Sequence[Reg]) -> Reg:
    """The sum of each vector's lanes, in every lane of its own quarter of the result."""
    (sums,) = add_neighbours(b, list(vectors), _TEAM)
    for distance in (1 << level for level in range((b.lanes // _TEAM).bit_length() - 1)):
        sums = b.add(sums, b.shuffle(sums, None, [lane ^ distance for lane in range(b.lanes)]))
    return sums


def _each_pixel(b: Vectors, team: Reg) -> list[Reg]:
    return [b.shuffle(team, None, [first] * b.lanes) for first in range(0, b.lanes, b.lanes // _TEAM)]


@dataclass(frozen=True)
class FastGemm(Gemm):
    """Its patch is one run of balanced inputs.

    A block of weights has vectors for: less the sum of the w0 w1; the factor that undoes the balancing; the bias; then
    w0 and w1 of each pair, with one plain weight; and last the plain weights that are left.
    """

    def emitter(self, b: Vectors, rows: Reg, fetcher: Fetcher | None) -> Emitter:
        return _FastEmitter(self, b, rows, fetcher)


class _FastEmitter(Emitter):
    def __init__(self, kernel: Gemm, b: Vectors, rows: Reg, fetcher: Fetcher | None) -> None:
        super().__init__(kernel, b, rows, fetcher)
        self.block_bytes += 2 * self.step_bytes
        self._pairs, self._stride = pair_count(self.steps), kernel.patch.pixel_stride

    def _trailer(self, pixel: int, word: int) -> int:
        return pixel * self._stride + 4 * (self.steps + word)

    def _step(self, weights: Reg, step: int) -> list[Reg]:
        return [self.b.load(weights, "f4", step * self.step_bytes + v * self.vector_bytes) for v in range(self.vectors)]

    def accumulate(self, tile: Index, weights: Reg, sums: Reg | None) -> list[Reg]:
        b, pixels, inputs = self.b, range(self.kernel.pixels), self.row(tile, 0)
        steps, of_channels = b.offset(weights, 3 * self.step_bytes), self._step(weights, 0)
        starts = [
            b.add(b.broadcast(inputs, "f4", self._trailer(p, _START)), own) for p in pixels for own in of_channels
        ]
        totals = self._sums(inputs, steps, starts, is_direct=False)
        any_direct = literal(0, "i4")
        for pixel in pixels:
            any_direct = b.op("or", any_direct, b.read(inputs, "i4", 0, self._trailer(pixel, _IS_DIRECT)))
        totals = b.when(b.op("icmp ne", any_direct, 0), partial(self._redone, inputs, steps, totals), *totals)
        scales, biases = self._step(weights, 1), self._step(weights, 2)
        for pixel in pixels:
            own = b.broadcast(inputs, "f4", self._trailer(pixel, _SCALE))
            for at, (scale, bias) in enumerate(zip(scales, biases, strict=True), pixel * self.vectors):
                totals[at] = b.intrinsic("fmuladd", b.op("fmul", totals[at], scale), own, bias)
        return totals

    def _sums(self, inputs: Reg, weights: Reg, starts: Sequence[Reg], is_direct: bool) -> list[Reg]:
        """For as many pixels as there are `starts` for."""
        b, pixels = self.b, range(len(starts) // self.vectors)
        fetch = None if is_direct else self.prefetching(self._pairs, 3)

        def plainly(factors: Reg, vectors: Sequence[Reg], totals: Sequence[Reg]) -> list[Reg]:
            own = [b.broadcast(factors, "f4", pixel * self._stride) for pixel in pixels]
            pairs = ((x, w) for x in own for w in vectors)
            return [b.intrinsic("fmuladd", *pair, total) for pair, total in zip(pairs, totals, strict=True)]

        def in_pairs(factors: Reg, w0: Sequence[Reg], w1: Sequence[Reg], carried: Sequence[Reg]) -> list[Reg]:
            totals = list(carried)
            for pixel in pixels:
                x0, x1 = (b.broadcast(factors, "f4", pixel * self._stride + offset) for offset in (0, 4))
                for v in range(self.vectors):
                    at = pixel * self.vectors + v
                    totals[at] = b.intrinsic("fmuladd", b.add(x0, w1[v]), b.add(x1, w0[v]), totals[at])
            return totals

        def turn(index: Index, *carried: Reg) -> list[Reg]:
            if fetch:
                fetch(index)
            pair, own = b.offset(inputs, index, 8), b.offset(weights, index, 3 * self.step_bytes)
            w0, w1 = self._step(own, 0), self._step(own, 1)
            if is_direct:
                totals = plainly(b.offset(pair, 4), w1, plainly(pair, w0, carried))
            else:
                totals = in_pairs(pair, w0, w1, carried)
            return plainly(b.offset(b.offset(inputs, index, 4), 8 * self._pairs), self._step(own, 2), totals)

        totals = b.loop(self._pairs, turn, *starts)
        for step in range(3 * self._pairs, self.steps):
            totals = plainly(b.offset(inputs, step, 4), self._step(weights, step), totals)
        return totals

    def _redone(self, inputs: Reg, weights: Reg, totals: Sequence[Reg]) -> list[Reg]:
        """Only the pixels that need it change, so that no result depends on which pixels share a tile."""
        b = self.b
        held = b.scratch(len(totals) * self.vector_bytes)
        for at, total in enumerate(totals):
            b.store(total, held, at * self.vector_bytes)

        def pixel(index: Index) -> None:
            own = b.offset(inputs, index, self._stride)

            def directly() -> None:
                for v, total in enumerate(self._sums(own, weights, [literal(0, "f4", b.lanes)] * self.vectors, True)):
                    b.store(total, b.offset(held, index, self.step_bytes), v * self.vector_bytes)

            b.when(b.op("icmp ne", b.read(own, "i4", 0, self._trailer(0, _IS_DIRECT)), 0), directly)

        b.loop(self.kernel.pixels, pixel)
        return [b.load(held, "f4", at * self.vector_bytes) for at in range(len(totals))]
