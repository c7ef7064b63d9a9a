"""The ways to divide a matrix product among work-items, and a guess at which are fastest."""

from __future__ import annotations

import itertools
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from neurun.plugin import Array
from neurun_acl_cl.codegen.traits import Traits
from neurun_acl_cl.kernels.head import LAUNCH_CYCLES

SHORTLIST = 24
_TENSOR_CORES = 80


class Problem(NamedTuple):
    batches: int
    rows: int
    chunks: int
    vectors: int
    word_bytes: int
    factors: int
    runs: int
    """Separate reads that make up a chunk of the input."""
    windowed: bool
    fed_reads: int


class Tiling(NamedTuple):
    """A work-item sums `rows` by `vectors` of four columns. A group is `down` by `across` of them, `slices` times.

    The fields may also be arrays, which describe many tilings at once.
    """

    rows: Any
    vectors: Any
    down: Any
    across: Any
    slices: Any
    """Parts into which the depth is split."""
    unroll: Any
    """Chunks that a slice takes in one step."""
    staged: Any
    """How many operands pass through local memory: none, the input, or the weights too."""
    tensor: Any = 0
    """Whether warps multiply on tensor cores, four chunks at a time."""

    @property
    def items(self) -> Any:
        return self.down * self.across * self.slices

    @property
    def height(self) -> Any:
        return self.rows * self.down

    @property
    def width(self) -> Any:
        return self.vectors * self.across

    @property
    def depth(self) -> Any:
        return self.slices * self.unroll * (1 + 3 * self.tensor)

    @property
    def input_pitch(self) -> Any:
        """Such that the rows that are read together lie in different banks."""
        return self.depth | (1 + 3 * self.tensor)

    @property
    def chunk_pitch(self) -> Any:
        """Likewise for the weights' chunks."""
        return 4 * self.width + 2 * self.tensor

    @property
    def slice_pitch(self) -> Any:
        return self.height * self.width + self.across % 8

    @property
    def panel_vectors(self) -> Any:
        return (self.staged > 0) * self.height * self.input_pitch + (self.staged > 1) * self.depth * self.chunk_pitch

    def local_vectors(self, steps: Any) -> Any:
        return np.maximum(np.minimum(steps, 2) * self.panel_vectors, (self.slices > 1) * self.slices * self.slice_pitch)


@cache
def _all_tilings() -> Array:
    tiles = [(1, 1), (2, 1), (4, 1), (7, 1), (8, 1), (16, 1), (2, 2), (4, 2), (7, 2), (8, 2), (16, 2)]
    tiles += [(2, 3), (4, 3), (8, 3), (2, 4), (4, 4), (8, 4)]
    powers = [1, 2, 4, 8, 16, 32, 64, 128]
    shapes = [
        (down, across, slices)
        for down, across, slices in itertools.product(powers, [1, 2, 4, 6, 8, 12, 16, 32], powers)
        if down * across * slices in (32, 64, 96, 128, 192, 256, 512)
    ]
    every = itertools.product(tiles, shapes, [1, 2, 3, 4, 6, 8], range(3), range(2))
    table = np.array([(*tile, *shape, *rest) for tile, shape, *rest in every]).T
    t = Tiling(*table)
    return table[:, (t.tensor == 0) | (t.rows % 2 + t.vectors % 2 + t.down % 8 + t.across % 4 == 0)]


def _up(a: Any, b: Any) -> Any:
    return -(-a // b)


def possible_tilings(p: Problem, traits: Traits) -> Tiling:
    t = Tiling(*_all_tilings())
    steps = _up(p.chunks, t.depth)
    copies = (t.staged > 0) * _up(t.height * t.depth, t.items) + (t.staged > 1) * _up(4 * t.depth * t.width, t.items)
    fits = (t.items <= traits.group_limit) & (t.local_vectors(steps) * 4 * p.word_bytes <= traits.local_bytes)
    snug = (
        (t.width < 2 * p.vectors + t.tensor)
        & (steps * t.depth < 2 * p.chunks + 3 * t.tensor)
        & ((t.rows == 1) | (t.height < 2 * p.rows))
    )
    shared = ((t.staged == 0) | (t.across > 1)) & ((t.staged < 2) | (t.down > 1))
    reads = np.where(t.staged > 0, _up(t.height * t.depth, t.items), t.rows * t.unroll) * max(p.runs, p.fed_reads)
    direct = t.unroll * ((t.staged == 0) * t.rows + (t.staged < 2) * 4 * t.vectors)
    compact = (copies <= 10) & (direct <= 40) & (reads * (p.factors if p.fed_reads else 1) <= 100)
    fits &= t.tensor <= (p.factors == 4 and traits.ptx >= _TENSOR_CORES)
    return Tiling(*_all_tilings()[:, fits & snug & shared & compact])


def estimate(p: Problem, t: Tiling, traits: Traits) -> Array:
    groups = p.batches * _up(p.rows, t.height) * _up(p.vectors, t.width)
    steps, warps = _up(p.chunks, t.depth), _up(t.items, 32)
    turns, each = steps * t.unroll, _up(groups, traits.units)
    reads = p.fed_reads * p.factors or p.runs
    a = np.where(t.staged > 0, steps * _up(t.height * t.depth, t.items), turns * t.rows) * reads
    b = np.where(t.staged > 1, steps * _up(4 * t.depth * t.width, t.items), turns * 4 * t.vectors / (1 + t.tensor))
    local = turns * ((t.staged > 0) * t.rows + (t.staged > 1) * 4 * t.vectors)
    tile = t.rows * t.vectors
    mine = (
        turns * np.where(t.tensor, 6, 16 * (1 + (p.factors > 1))) * tile
        + local
        + a * (8 if p.windowed or p.fed_reads else 3)
        + 2 * b
        + tile * 20
        + 60
    )
    issue = each * warps * mine / 4
    pipe = each * warps * (5 * (a + b) + 2.5 * local + tile * (4 + 8 * (t.slices > 1)))
    traffic = each * (t.height + 4 * t.width) * p.chunks * 16 / 40
    registers = 4 * tile + 3 * t.rows + 4 * t.vectors + 32
    resident = np.minimum(65536 // (registers * t.items), 14000 // (t.local_vectors(steps) + 64)).clip(1, 32)
    latency = _up(each, resident) * (steps * 500 * np.where(t.staged == 1, 1.5, 1) + mine + 600 + 5 * t.slices)
    return np.asarray(LAUNCH_CYCLES + (issue**2 + pipe**2 + traffic**2 + latency**2) ** 0.5)


@lru_cache(maxsize=1024)
def best_tilings(problem: Problem, traits: Traits) -> list[tuple[float, Tiling]]:
    """The most promising, with their estimated cycles, fastest first."""
    tilings = possible_tilings(problem, traits)
    if not traits.gpu or not len(tilings.rows):
        plain = Tiling(min(problem.rows, 4), min(problem.vectors, 2), min(traits.group_limit, 8), 1, 1, 1, 0)
        return [(float(estimate(problem, plain, traits)), plain)]
    cycles = estimate(problem, tilings, traits)
    return [(cycles[i], Tiling(*(int(field[i]) for field in tilings))) for i in np.argsort(cycles)[:SHORTLIST]]
