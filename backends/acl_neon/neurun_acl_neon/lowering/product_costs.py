"""What a product's register tiles cost, for each of the kernels that can compute it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import ClassVar

from neurun_acl_neon.codegen.amx import MOST_ROWS
from neurun_acl_neon.codegen.builder import size_of
from neurun_acl_neon.kernels.amx_gemm import AmxGemm, steps_per_product
from neurun_acl_neon.kernels.arm_gemm import HALF_LANES, BytePairGemm, HalfGemm, MatrixGemm
from neurun_acl_neon.kernels.fast_inner_product import FastGemm
from neurun_acl_neon.kernels.gemm import Gemm, steps_per_load
from neurun_acl_neon.targets import BFLOAT16, BYTE_PAIRS, FLOAT16, Arithmetic, Target

_MOST_PIXELS = 16
# Where the distance between pixels is free, each one's address takes a register.
MOST_PIXELS_APART = 8
# Stands for any large count. Most tiles divide it.
MANY_PIXELS = 3360
# On Arm, what a loop does besides multiplying and loading; and what each such instruction, or a load, adds. Large cores
# hide them, and small ones do not.
_LOOP_INSTRUCTIONS, _CYCLES_PER_OTHER_INSTRUCTION = 4, 0.3
# The epilogue of so many totals fits in the processor's queue beside the next tile's products.
_MOST_OVERLAPPED = 16
_FEW_STEPS = 4
# To load a register of AMX; to start and end a tile; and to pass a vector of totals through memory.
_AMX_CYCLES_PER_LOAD, _AMX_CYCLES_PER_TILE, _AMX_CYCLES_PER_TOTAL = 20, 100, 2.0


@dataclass(frozen=True)
class Problem:
    """A product, with what it costs on `kernel`. Each subclass stands for another kernel.

    `pixels` is the usual number in one call; each has `stretches` of `length` inputs.
    """

    kernel: ClassVar[type[Gemm]] = Gemm

    target: Target
    arithmetic: Arithmetic
    pixels: int
    channels: int
    stretches: int
    length: int
    epilogue_cycles: float
    may_flatten: bool
    pixel_limit: int = _MOST_PIXELS
    sums_inputs: bool = False
    is_balanced: bool = False  # for the fast inner product

    @property
    def lanes(self) -> int:
        return self.target.lanes

    def vectors(self, channels: int, fold: int) -> int:
        return -(-channels * fold // self.lanes)

    def steps(self, fold: int) -> int:
        return self.stretches * -(-self.length // (self.arithmetic.depth * fold))

    def blocks(self, is_packed: bool) -> Iterator[tuple[int, int]]:
        """The channels and the fold of each kind of block that is worth a look."""
        if self.arithmetic not in (FLOAT16, BYTE_PAIRS) and not self.is_balanced:
            yield from self.whole_vectors(1)
            folds = (2, 4, 8, 16) if is_packed and self.arithmetic.total != "f8" else ()
            yield from ((self.channels, n) for n in folds if n <= self.lanes and self.channels * n <= 6 * self.lanes)

    def whole_vectors(self, fold: int) -> Iterator[tuple[int, int]]:
        # Threads can share the work on very few pixels only by blocks of channels, so there must be several.
        most = 8 if self.pixels > 5 or self.channels >= 16 * self.lanes else 4
        yield from dict.fromkeys((min(n * self.lanes, self.channels), fold) for n in range(1, most + 1))

    def most_pixels(self, channels: int, fold: int) -> int:
        target, vectors = self.target, self.vectors(channels, fold)
        registers = target.registers * 4 // size_of(self.arithmetic.total)
        if steps_per_load(target, self.arithmetic, fold) > 1:
            # A register for each pixel's factors, and two for the weights. With few steps, spilling the epilogue's
            # constants costs more than a smaller tile.
            spare = 4 if self.steps(fold) <= _FEW_STEPS else 2
            return min((registers - spare) // (vectors + 1), self.pixel_limit)
        # One register for the pixel's factor, and one for a product where adding it is a second instruction.
        spare = 1 if self.arithmetic.total[0] == "f" or (target.byte_dot and self.arithmetic.depth > 1) else 2
        return min(max((registers - vectors - spare) // vectors, int(vectors + 2 <= registers)), self.pixel_limit)

    def storing(self, pixels: int, channels: int, fold: int) -> tuple[float, bool]:
        """The cycles from a tile's totals to memory, and whether they are fewest when flat."""
        lanes, vectors = self.target.lanes, self.vectors(channels, fold)
        stored = pixels * self.vectors(channels, 1)
        unfolding = 1.2 * pixels * sum(-(-vectors >> level) for level in range(1, fold.bit_length()))
        choices = [(stored * self.epilogue_cycles + unfolding, False)]
        if self.may_flatten and channels == self.channels and channels % lanes:
            unfolded, whole = -(-pixels * vectors // fold), -(-pixels * channels // lanes)
            closing = 0.6 * unfolded if channels * fold % lanes else 0
            choices.append((whole * self.epilogue_cycles + 1.2 * (pixels * vectors - unfolded) + closing, True))
        return min(choices)

    def step_cycles(self, pixels: int, vectors: int, fold: int) -> float:
        """Two multiply-adds and two loads a cycle, their latency, and weights that come from further away."""
        latency = 6 if self.arithmetic == BFLOAT16 else 4
        if (together := steps_per_load(self.target, self.arithmetic, fold)) > 1:
            others = (pixels + _LOOP_INSTRUCTIONS) / together + vectors / 2
            return max(pixels * vectors / 2, latency) + others * _CYCLES_PER_OTHER_INSTRUCTION
        # The processors that have AMX take twice as long over vectors of bfloat16.
        rate = 1 if self.arithmetic == BFLOAT16 and self.target.has_amx else 2
        return max(pixels * vectors / rate, (pixels + vectors) / 2, latency) + 0.08 * pixels + 0.25 * vectors

    def tile_cycles(self, pixels: int, channels: int, fold: int) -> float:
        vectors, storing = self.vectors(channels, fold), self.storing(pixels, channels, fold)[0]
        if self.target.has_masks and pixels * vectors > _MOST_OVERLAPPED and not self.sums_inputs:
            storing *= 1.3
        return self.steps(fold) * self.step_cycles(pixels, vectors, fold) + storing + 3 * self.stretches + 8

    def cover(self, count: int, channels: int, fold: int) -> tuple[float, int, int]:
        """The cycles, the tile's pixels, and the pixels of a last tile, which overlaps if it is as large."""
        return _cover(replace(self, pixels=0), count, channels, fold)


@dataclass(frozen=True)
class AmxProblem(Problem):
    kernel = AmxGemm

    def blocks(self, is_packed: bool) -> Iterator[tuple[int, int]]:
        if is_packed and self.target.has_amx and self.arithmetic in (self.target.byte_dot, BFLOAT16):
            yield min(2 * self.target.lanes, self.channels), 1

    def most_pixels(self, channels: int, fold: int) -> int:
        return AmxGemm.MOST_PIXELS

    def storing(self, pixels: int, channels: int, fold: int) -> tuple[float, bool]:
        passes = 2 if self.sums_inputs else 1
        return pixels * self.vectors(channels, 1) * (self.epilogue_cycles + passes * _AMX_CYCLES_PER_TOTAL), False

    def tile_cycles(self, pixels: int, channels: int, fold: int) -> float:
        halves, vectors, steps = -(-pixels // MOST_ROWS), self.vectors(channels, 1), self.steps(1)
        turns = steps // steps_per_product(steps // self.stretches, self.target.lanes)
        # A product takes as long as a load from the second-level cache, and a turn has no more products than loads.
        multiplying = turns * (halves + vectors) * _AMX_CYCLES_PER_LOAD
        return multiplying + self.storing(pixels, channels, 1)[0] + _AMX_CYCLES_PER_TILE


@dataclass(frozen=True)
class MatrixProblem(Problem):
    kernel = MatrixGemm

    def blocks(self, is_packed: bool) -> Iterator[tuple[int, int]]:
        if is_packed and "i8mm" in self.target.features and self.arithmetic in (self.target.byte_dot, BFLOAT16):
            yield from self.whole_vectors(2)

    def most_pixels(self, channels: int, fold: int) -> int:
        # Two registers for each pair's factors, and three for the weights and for pairing.
        return min((self.target.registers - 3) // (self.vectors(channels, fold) + 2) * 2, self.pixel_limit)

    def storing(self, pixels: int, channels: int, fold: int) -> tuple[float, bool]:
        return pixels * self.vectors(channels, 1) * (self.epilogue_cycles + 1), False

    def step_cycles(self, pixels: int, vectors: int, fold: int) -> float:
        pairs, others = -(-pixels // 2), (pixels + vectors + _LOOP_INSTRUCTIONS) / 2
        return max(pairs * (vectors + 1) / 2, 4) + others * _CYCLES_PER_OTHER_INSTRUCTION


@dataclass(frozen=True)
class BytePairProblem(Problem):
    kernel = BytePairGemm

    def blocks(self, is_packed: bool) -> Iterator[tuple[int, int]]:
        if self.arithmetic == BYTE_PAIRS:
            yield from self.whole_vectors(1)

    def most_pixels(self, channels: int, fold: int) -> int:
        # Two steps' weights, a pixel's two factors and its products; and a register for each pixel's inputs.
        vectors = self.vectors(channels, fold)
        return min((self.target.registers - 2 * -(-vectors // 2) - 2 - vectors) // (vectors + 1), self.pixel_limit)

    def step_cycles(self, pixels: int, vectors: int, fold: int) -> float:
        """In the same measure as for 16-bit factors, of which a step has half as many."""
        others = pixels * (1 + vectors / 2) + vectors / 4 + (pixels + _LOOP_INSTRUCTIONS) / 8
        return max(pixels * vectors / 2, 4) + others * _CYCLES_PER_OTHER_INSTRUCTION


@dataclass(frozen=True)
class HalfProblem(Problem):
    kernel = HalfGemm

    @property
    def lanes(self) -> int:
        return HALF_LANES

    def blocks(self, is_packed: bool) -> Iterator[tuple[int, int]]:
        if self.arithmetic == FLOAT16:
            yield from self.whole_vectors(1)

    def storing(self, pixels: int, channels: int, fold: int) -> tuple[float, bool]:
        return pixels * self.vectors(channels, 1) * 2 * (self.epilogue_cycles + 1.5), False


@dataclass(frozen=True)
class FastProblem(Problem):
    kernel = FastGemm

    def blocks(self, is_packed: bool) -> Iterator[tuple[int, int]]:
        if self.is_balanced:
            yield from self.whole_vectors(1)

    def most_pixels(self, channels: int, fold: int) -> int:
        # A pair's weights, a pixel's two factors, and their two sums. With none to spare, it is a third slower.
        vectors = self.vectors(channels, fold)
        return min(max((self.target.registers - 2 * vectors - 5) // vectors, 0), self.pixel_limit)

    def storing(self, pixels: int, channels: int, fold: int) -> tuple[float, bool]:
        return pixels * self.vectors(channels, 1) * (self.epilogue_cycles + 1.2), False

    def step_cycles(self, pixels: int, vectors: int, fold: int) -> float:
        """Three products in the time of two, at best."""
        return max(pixels * vectors / 2.8, (pixels + vectors) / 1.9, 3) + 0.08 * pixels + 0.2 * vectors


PROBLEMS = Problem, FastProblem, AmxProblem, MatrixProblem, BytePairProblem, HalfProblem


@lru_cache(maxsize=4096)
def _cover(problem: Problem, count: int, channels: int, fold: int) -> tuple[float, int, int]:
    choices = []
    for pixels in range(1, min(problem.most_pixels(channels, fold), count) + 1):
        whole, rest = divmod(count, pixels)
        cycles = problem.tile_cycles(pixels, channels, fold)
        choices.append(((whole + bool(rest)) * cycles + 30 * bool(rest), pixels, pixels if rest else 0))
        if rest:
            # A second kernel must be compiled, so it has to earn its place.
            choices.append((1.02 * (whole * cycles + problem.tile_cycles(rest, channels, fold)) + 30, pixels, rest))
    return min(choices)
