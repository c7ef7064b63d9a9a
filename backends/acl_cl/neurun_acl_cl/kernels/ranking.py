"""A guess at each tiling's time, so that a good one is chosen without timing any.

The terms are what bounds a kernel on a GPU. Their weights, in clock cycles, are fitted to timings of many tilings of
about 800 layers on an NVIDIA H100, and for floats on tensor cores, of 280 on an H200. On other devices they are a start
for the autotuner.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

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


class _Prices(NamedTuple):
    """The fitted weights. The defaults serve a float32 multiply-add, and 8-bit factors on either kind of core."""

    # Instructions of one work-item: for each vector of its tile in one turn, and for each of the other things named.
    product: float = 16
    operand: float = 0
    address: float = 18
    window_address: float = 36
    output: float = 27
    barrier: float = 54
    # Cycles of the memory pipeline for one warp.
    input_read: float = 2
    narrow_input_read: float = 7.8
    weight_read: float = 0
    narrow_weight_read: float = 25
    narrow_output: float = 5
    local_read: float = 3.1
    slice_write: float = 5.2
    group: float = 117
    cached_bytes_per_cycle: float = 38
    # Cycles spent waiting.
    staged_step: float = 260
    direct_step: float = 530
    input_wait: float = 20
    weight_wait: float = 52
    slice_wait: float = 5.3
    # Ratios.
    gathered: float = 1
    """Of a read of weights that are not constant to one of weights that are."""
    operand_registers: float = 1
    crowding: float = 0.023
    """What each warp of a group adds to its time."""


_USUAL = _Prices()
_HALVES = _Prices(product=50)
_HALVES_ON_TENSOR_CORES = _Prices(
    product=12, operand=6.6, address=11, window_address=22, output=39, barrier=45,
    input_read=3.9, narrow_input_read=3.6, weight_read=13, narrow_weight_read=1.4, narrow_output=4.6,
    local_read=2.3, slice_write=9.5, group=38, cached_bytes_per_cycle=55,
    staged_step=95, direct_step=400, input_wait=31, weight_wait=40, slice_wait=3.9,
    gathered=1.1, operand_registers=0.5, crowding=0.018,
)  # fmt: skip
_SPLIT_ON_TENSOR_CORES = _Prices(
    product=49, operand=15, address=17, window_address=19, output=88, barrier=2.5,
    weight_read=1, narrow_weight_read=29, group=140, cached_bytes_per_cycle=45,
    staged_step=11, direct_step=230, input_wait=15, weight_wait=45, slice_wait=7.4,
    gathered=1.4, operand_registers=2, crowding=0.017,
)  # fmt: skip


def _group_cycles(p: Problem, t: Tiling, c: _Prices) -> tuple[Array, Array]:
    """How long a work-group keeps its compute unit busy, and how long it would take if it only waited for reads."""
    steps, warps, tile, bytewise = up(p.chunks, t.depth), up(t.items, _WARP), t.rows * t.vectors, p.factors == 4
    turns, outputs, weight_vectors = steps * t.unroll, tile / t.slices, 4 * t.vectors / (1 + t.tensor)

    input_reads = np.where(t.staged, steps * t.input_copies, turns * t.rows) * p.chunk_reads
    weight_reads = np.where(t.staged > 1, steps * t.weight_copies, turns * weight_vectors)
    weight_reads = weight_reads * (c.gathered if p.gathered else 1)
    local_reads = turns * ((t.staged > 0) * t.rows + (t.staged > 1) * weight_vectors)

    # A work-item whose copies lie at different depths cannot share their addresses.
    ragged = (t.staged > 0) & (t.items % t.depth > 0)
    addressing = c.address + c.window_address * p.windowed + 12 * (bytewise and p.fed_reads > 0)
    instructions = turns * (c.product * tile + c.operand * (t.rows + weight_vectors))
    instructions = instructions + addressing * np.where(ragged, 1.33, 1) * input_reads
    instructions += outputs * (c.output + 30 * bytewise) + c.barrier * steps * (t.staged > 0)

    # Narrow reads and writes waste part of each cache line.
    accesses = input_reads * (c.input_read + c.narrow_input_read / np.minimum(t.depth, 8))
    accesses += (
        c.weight_read * weight_reads + (c.narrow_weight_read * weight_reads + c.narrow_output * outputs) / t.across
    )
    accesses += c.local_read * local_reads + c.slice_write * tile * (t.slices > 1)
    from_cache = (t.height + 4 * t.width) * (p.chunks * 16 / c.cached_bytes_per_cycle)

    busy = np.maximum.reduce([warps * instructions / _SCHEDULERS, c.group + warps * accesses, from_cache])
    waiting = steps * np.where(t.staged > 1, c.staged_step, c.direct_step) + c.slice_wait * t.slices
    return busy, waiting + c.input_wait * input_reads + c.weight_wait * weight_reads + instructions


def _cycles(p: Problem, t: Tiling, traits: Traits, c: _Prices) -> Array:
    (busy, waiting), warps = _group_cycles(p, t, c), up(t.items, _WARP)
    operands = c.operand_registers * (t.rows + 2 * t.vectors)
    registers = 32 + 4 * (t.rows * t.vectors + operands + t.input_copies + t.weight_copies)
    by_registers = _SCHEDULERS * (_REGISTERS_PER_LANE // np.minimum(registers, 255)) // warps
    by_local_memory = _LOCAL_VECTORS // (t.local_vectors(up(p.chunks, t.depth)) + 64)
    resident = np.clip(np.minimum(by_registers, by_local_memory), 1, _MOST_RESIDENT_GROUPS)

    groups = p.batches * up(np.int64(p.rows), t.height) * up(p.vectors, t.width)
    waves, rest = np.divmod(up(groups, traits.units), resident)
    computing = waves * np.hypot(resident * busy, waiting) + (rest > 0) * np.hypot(rest * busy, waiting)
    computing *= 1 + c.crowding * warps
    moving = p.traffic / traits.units / 30
    return np.asarray(LAUNCH_CYCLES + (computing**1.3 + moving**1.3) ** (1 / 1.3))


def estimate(p: Problem, t: Tiling, traits: Traits) -> Array:
    plain = _HALVES if p.factors == 2 else _USUAL
    if not np.any(t.tensor) or p.factors == 4:
        return _cycles(p, t, traits, plain)
    cycles = np.empty(len(t.tensor))
    for tensor, prices in enumerate((plain, _HALVES_ON_TENSOR_CORES if p.factors == 2 else _SPLIT_ON_TENSOR_CORES)):
        chosen = t.tensor == tensor
        cycles[chosen] = _cycles(p, Tiling(*(field[chosen] for field in t)), traits, prices)
    return cycles


@lru_cache(maxsize=1024)
def best_tilings(problem: Problem, traits: Traits) -> list[tuple[float, Tiling]]:
    """The most promising, with their estimated cycles, fastest first."""
    if traits.gpu and len((tilings := possible_tilings(problem, traits)).rows):
        cycles = estimate(problem, tilings, traits)
        shortlist = np.argsort(cycles, kind="stable")[:_SHORTLIST]
        return [(float(cycles[i]), Tiling(*(int(field[i]) for field in tilings))) for i in shortlist]
    plain = Tiling(min(problem.rows, 4), min(problem.vectors, 2), min(traits.group_limit, 8), 1, 1, 1, 0)
    return [(float(estimate(problem, plain, traits)), plain)]
