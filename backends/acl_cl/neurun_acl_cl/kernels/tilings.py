"""The ways to divide a matrix product among work-items."""

from __future__ import annotations

import itertools
import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from neurun.plugin import Array
from neurun_acl_cl.codegen.traits import Traits

_TILES = ((1, 1), (2, 1), (4, 1), (7, 1), (8, 1), (16, 1), (2, 2), (4, 2), (7, 2), (8, 2), (2, 3), (4, 3))
_TENSOR_TILES = ((2, 2), (4, 2), (8, 2), (4, 4), (8, 4))
_ACROSS = (1, 2, 4, 6, 8, 12, 16, 32)
_UNROLLS = (1, 2, 3, 4, 6, 8)
_GROUP_SIZES = (32, 64, 96, 128, 192, 256)
# For one work-item in one step.
_MOST_COPIES = 10
_MOST_DIRECT_READS = 40
_MOST_INPUT_READS = 100


class Problem(NamedTuple):
    """All that the choice of a tiling depends on."""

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
    traffic: int
    tensor: bool = False
    """Whether tensor cores can take its factors."""
    gathered: bool = False
    """Whether the weights are not constant, and so not laid out for the kernel."""

    @property
    def chunk_reads(self) -> int:
        """The reads that a chunk of the input takes."""
        return self.fed_reads * self.factors or self.runs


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

    @property
    def input_copies(self) -> Any:
        """The vectors of the input that a work-item brings into local memory in one step."""
        return (self.staged > 0) * up(self.height * self.depth, self.items)

    @property
    def weight_copies(self) -> Any:
        return (self.staged > 1) * up(4 * self.depth * self.width, self.items)

    def local_vectors(self, steps: Any) -> Any:
        return np.maximum(np.minimum(steps, 2) * self.panel_vectors, (self.slices > 1) * self.slices * self.slice_pitch)


def up(a: Any, b: Any) -> Any:
    """Division that rounds up, for arrays too."""
    return -(-a // b)


@cache
def _all_tilings(group_limit: int, tensor_cores: bool) -> Array:
    """One column for each tiling that has its registers and shares what it stages."""
    tiles = [(*tile, 0) for tile in _TILES] + [(*tile, 1) for tile in _TENSOR_TILES if tensor_cores]
    powers = [1 << n for n in range(8)]
    shapes = [shape for shape in itertools.product(powers, _ACROSS, powers) if math.prod(shape) in _GROUP_SIZES]
    tile, shape, unroll, staged = np.indices((len(tiles), len(shapes), len(_UNROLLS), 3)).reshape(4, -1)
    (rows, vectors, tensor), counts = np.array(tiles)[tile].T, np.array(shapes)[shape].T
    table = np.array([rows, vectors, *counts, np.array(_UNROLLS)[unroll], staged, tensor], np.int32)
    t = Tiling(*table)
    whole_warps = (t.tensor == 0) | ((t.down % 8 == 0) & (t.across % 4 == 0))
    shared = ((t.staged == 0) | (t.across > 1)) & ((t.staged < 2) | (t.down > 1))
    direct = t.unroll * ((t.staged == 0) * t.rows + (t.staged < 2) * 4 * t.vectors)
    compact = (t.input_copies + t.weight_copies <= _MOST_COPIES) & (direct <= _MOST_DIRECT_READS)
    return table[:, whole_warps & shared & compact & (t.items <= group_limit)]


def possible_tilings(p: Problem, traits: Traits) -> Tiling:
    """Those that the device allows, and that do not mostly overhang the problem."""
    table = _all_tilings(traits.group_limit, p.tensor and traits.tensor_cores)
    t = Tiling(*table)
    snug = (t.width < 2 * p.vectors + t.tensor) & (t.depth < 2 * p.chunks + 3 * t.tensor)
    # A split float takes three registers.
    snug &= (t.tensor == 0) | (p.factors > 1) | (t.rows * t.vectors <= 16)
    table = table[:, snug & ((t.rows == 1) | (t.height < 2 * p.rows))]
    t = Tiling(*table)
    fits = t.local_vectors(up(p.chunks, t.depth)) * 4 * p.word_bytes <= traits.local_bytes
    reads = np.where(t.staged, t.input_copies, t.rows * t.unroll) * p.chunk_reads
    return Tiling(*table[:, fits & (reads <= _MOST_INPUT_READS)])
