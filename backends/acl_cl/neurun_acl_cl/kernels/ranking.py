"""A guess at each tiling's time, so that a good one is chosen without timing any.

The terms are what bounds a kernel on a GPU. Their weights, in clock cycles, are fitted to timings of many tilings of
about 800 layers on an NVIDIA H100. On other devices they are a start for the autotuner.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from neurun.plugin import Array
from neurun_acl_cl.codegen.traits import Traits
from neurun_acl_cl.kernels.head import LAUNCH_CYCLES
from neurun_acl_cl.kernels.tilings import Problem, Tiling, possible_tilings, up

_SHORTLIST = 12

# One compute unit has so much.
_SCHEDULERS = 4
_REGISTERS_PER_LANE = 512
_LOCAL_VECTORS = 14000
_MOST_RESIDENT_GROUPS = 32
_WARP = 32


def _group_cycles(p: Problem, t: Tiling) -> tuple[Array, Array]:
    """How long a work-group keeps its compute unit busy, and how long it would take if it only waited for reads."""
    steps, warps, tile, bytewise = up(p.chunks, t.depth), up(t.items, _WARP), t.rows * t.vectors, p.factors > 1
    turns, outputs, weight_vectors = steps * t.unroll, tile / t.slices, 4 * t.vectors / (1 + t.tensor)

    input_reads = np.where(t.staged, steps * t.input_copies, turns * t.rows) * p.chunk_reads
    weight_reads = np.where(t.staged > 1, steps * t.weight_copies, turns * weight_vectors)
    local_reads = turns * ((t.staged > 0) * t.rows + (t.staged > 1) * weight_vectors)

    # A work-item whose copies lie at different depths cannot share their addresses.
    ragged = (t.staged > 0) & (t.items % t.depth > 0)
    addressing = (18 + 36 * p.windowed + 12 * (bytewise and p.fed_reads > 0)) * np.where(ragged, 1.33, 1)
    instructions = 16 * turns * tile + addressing * input_reads + outputs * (27 + 30 * bytewise)
    instructions += 54 * steps * (t.staged > 0)

    # Narrow reads and writes waste part of each cache line.
    accesses = input_reads * (2 + 7.8 / np.minimum(t.depth, 8)) + (25 * weight_reads + 5 * outputs) / t.across
    accesses += 3.1 * local_reads + 5.2 * tile * (t.slices > 1)
    from_cache = (t.height + 4 * t.width) * (p.chunks * 16 / 38)

    busy = np.maximum.reduce([warps * instructions / _SCHEDULERS, 117 + warps * accesses, from_cache])
    waiting = steps * np.where(t.staged > 1, 260, 530) + 20 * input_reads + 52 * weight_reads + 5.3 * t.slices
    return busy, waiting + instructions


def estimate(p: Problem, t: Tiling, traits: Traits) -> Array:
    (busy, waiting), warps = _group_cycles(p, t), up(t.items, _WARP)
    registers = 32 + 4 * (t.rows * t.vectors + t.rows + 2 * t.vectors + t.input_copies + t.weight_copies)
    by_registers = _SCHEDULERS * (_REGISTERS_PER_LANE // np.minimum(registers, 255)) // warps
    by_local_memory = _LOCAL_VECTORS // (t.local_vectors(up(p.chunks, t.depth)) + 64)
    resident = np.clip(np.minimum(by_registers, by_local_memory), 1, _MOST_RESIDENT_GROUPS)

    groups = p.batches * up(np.int64(p.rows), t.height) * up(p.vectors, t.width)
    waves, rest = np.divmod(up(groups, traits.units), resident)
    computing = waves * np.hypot(resident * busy, waiting) + (rest > 0) * np.hypot(rest * busy, waiting)
    computing *= 1 + 0.023 * warps
    moving = p.traffic / traits.units / 30
    return np.asarray(LAUNCH_CYCLES + (computing**1.3 + moving**1.3) ** (1 / 1.3))


@lru_cache(maxsize=1024)
def best_tilings(problem: Problem, traits: Traits) -> list[tuple[float, Tiling]]:
    """The most promising, with their estimated cycles, fastest first."""
    if traits.gpu and len((tilings := possible_tilings(problem, traits)).rows):
        cycles = estimate(problem, tilings, traits)
        shortlist = np.argsort(cycles, kind="stable")[:_SHORTLIST]
        return [(float(cycles[i]), Tiling(*(int(field[i]) for field in tilings))) for i in shortlist]
    plain = Tiling(min(problem.rows, 4), min(problem.vectors, 2), min(traits.group_limit, 8), 1, 1, 1, 0)
    return [(float(estimate(problem, plain, traits)), plain)]
