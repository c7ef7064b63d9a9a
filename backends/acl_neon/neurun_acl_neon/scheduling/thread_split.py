"""How many threads take a job, and how it is cut up between them.

Data is slow to move between cores, so the best cut leaves each thread with the rows that it has computed itself.
Free sizes count as their estimates.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from neurun.plugin import sizes
from neurun_acl_neon.jobs import Calls, Job
from neurun_acl_neon.views import Buffer

_CYCLES_TO_START = 7000  # waking the pool, and the inputs and outputs crossing over
_CYCLES_TO_MEET = 2000  # for two threads; more take longer
_CYCLES_PER_MOVED_BYTE = 0.07
_CYCLES_PER_WEIGHT_BYTE = 0.06  # fetched ahead, while computing


class Cut(NamedTuple):
    cycles: float
    units: int
    alignment: int
    calls: Calls
    keeps_rows: bool


def _traffic(job: Job) -> tuple[int, int]:
    """The bytes of activations read and written, taking a buffer to be touched no more often than it has elements."""
    most = 64 * sizes.estimate(job.cycles)
    read = sum(buffer.typical_size for buffer in job.reads if buffer.data is None)
    return min(read, most), min(sum(buffer.typical_size for buffer in job.writes), most)


def best_cut(job: Job, count: int, scale: float = 1) -> Cut:
    """For `scale` times the job's typical number of units."""
    read, written = (scale * size for size in _traffic(job))
    cycles, grain = scale * sizes.estimate(job.cycles), sizes.estimate(job.grain or 1)

    def cut(units: int, alignment: int, calls: Calls, by_weights: bool) -> Cut:
        share = min(math.ceil(math.ceil(units / alignment) / count) * alignment / units, 1)
        keeps_rows = not by_weights and alignment == grain and job.grain is not None
        fetching = job.weight_bytes * (share if by_weights else 1) * _CYCLES_PER_WEIGHT_BYTE
        moved_bytes = 0 if keeps_rows or count == 1 else read * (1 if by_weights else share) + 2 * written * share
        total = math.hypot(cycles * share, fetching) + moved_bytes * _CYCLES_PER_MOVED_BYTE
        return Cut(total, units, alignment, calls, keeps_rows)

    units = max(round(scale * sizes.estimate(job.units)), 1)
    cuts = [cut(units, alignment, job.calls, False) for alignment in (grain, 1)]
    if job.split and count > 1:
        cuts.append(cut(job.split.units, 1, job.split.calls, True))
    return min(cuts, key=lambda cut: cut.cycles)


def units_for_cutting_rows(job: Job, count: int) -> int:
    """With fewer units than this, threads had better share the job by its weights."""
    typical = sizes.estimate(job.units)
    for units in (count << doublings for doublings in range(16)):
        if best_cut(job, count, units / typical).calls is job.calls:
            break
    return units


def repeated_work(chain: Sequence[Job], count: int) -> float:
    """The work of the busiest of `count` threads in a chain, as a multiple of an even share."""
    # For each buffer, the share of it that the threads on both sides of a cut need.
    overlaps: dict[Buffer, float] = {}
    repeated = 0.0
    is_flat = all(job.by_pixel for job in chain)
    for job in reversed(chain):
        steps = job.typical_steps
        overlap = math.ceil(max(overlaps.get(buffer, 0) for buffer in job.writes) * steps - 0.01) / steps
        if steps < count and not is_flat:
            overlap = max(overlap, 1 / steps)
        repeated += overlap * sizes.estimate(job.cycles)
        for buffer in job.reads:
            rows = buffer.typical_size / (buffer.typical_row_bytes or math.inf)
            halo = max(job.reach - max(rows / steps, 1), 0) / rows if rows and buffer is job.reads[0] else 0
            overlaps[buffer] = max(overlaps.get(buffer, 0), overlap + halo)
    steps = math.ceil(chain[-1].typical_steps)
    imbalance = math.ceil(steps / count) * count / steps
    # Of two threads, each has only one neighbour.
    sides = 0.55 if count == 2 else 1
    return imbalance + sides * count * repeated / max(sum(sizes.estimate(job.cycles) for job in chain), 1)


def choose_thread_counts(chains: Sequence[Sequence[Job]], threads: int) -> list[int]:
    """A count for each chain, with the least time in all. A change of count moves most rows to another core."""
    counts = sorted({threads, *(threads >> shift for shift in range(threads.bit_length()))})
    if len(counts) == 1:
        return [1] * len(chains)
    totals = {count: 0.0 if count == 1 else math.inf for count in counts}
    origins: list[dict[int, int]] = []
    serial = 0.0
    for chain in chains:
        cycles = {count: _cycles(chain, count) for count in counts}
        serial += cycles[1]
        choices = {
            count: min((totals[before] + _change(chain[0], before, count), before) for before in counts)
            for count in counts
        }
        totals = {count: total + cycles[count] for count, (total, _) in choices.items()}
        origins.append({count: before for count, (_, before) in choices.items()})
    chosen = [min(counts, key=lambda count: totals[count] + _meeting(count))]
    if totals[chosen[0]] + _CYCLES_TO_START > serial:
        return [1] * len(chains)
    for origin in reversed(origins[1:]):
        chosen.append(origin[chosen[-1]])
    return chosen[::-1][: len(chains)]


def _meeting(count: int) -> float:
    return _CYCLES_TO_MEET * math.sqrt(count - 1)


def _change(job: Job, before: int, count: int) -> float:
    if before == count:
        return 0
    return _meeting(max(before, count)) + _traffic(job)[0] / count * _CYCLES_PER_MOVED_BYTE


def _cycles(chain: Sequence[Job], count: int) -> float:
    if chain[0].control:
        return 0
    cuts = [best_cut(job, count) for job in chain]
    waits = not cuts[0].keeps_rows or any(job.reach > 1 for job in chain)
    return sum(cut.cycles for cut in cuts) + waits * _meeting(count)
