"""How many threads take a job, and how it is cut up between them.

Data is slow to move between cores, so the best cut leaves each thread with the rows that it has computed itself.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from neurun_acl_neon.jobs import Calls, Invocation, Job, even_ranges

_CYCLES_TO_START = 7000  # waking the pool, and the inputs and outputs crossing over
_CYCLES_TO_MEET = 2000  # for two threads; more take longer
_CYCLES_PER_MOVED_BYTE = 0.07
_CYCLES_PER_WEIGHT_BYTE = 0.06  # fetched ahead, while computing


class _Cut(NamedTuple):
    cycles: float
    units: int
    alignment: int
    calls: Calls
    keeps_rows: bool


def _traffic(job: Job) -> tuple[int, int]:
    """The bytes of activations read and written, taking a buffer to be touched no more often than it has elements."""
    most = int(64 * job.cycles)
    return min(sum(b.size for b in job.reads if b.data is None), most), min(sum(b.size for b in job.writes), most)


def _best_cut(job: Job, count: int) -> _Cut:
    read, written = _traffic(job)

    def cut(units: int, alignment: int, calls: Calls, by_weights: bool) -> _Cut:
        share = min(math.ceil(math.ceil(units / alignment) / count) * alignment / units, 1)
        fetching = job.weight_bytes * (share if by_weights else 1) * _CYCLES_PER_WEIGHT_BYTE
        keeps_rows = not by_weights and alignment == job.grain
        moved = 0 if keeps_rows or count == 1 else read * (1 if by_weights else share) + 2 * written * share
        cycles = math.hypot(job.cycles * share, fetching) + moved * _CYCLES_PER_MOVED_BYTE
        return _Cut(cycles, units, alignment, calls, keeps_rows)

    cuts = [cut(job.units, alignment, job.calls, False) for alignment in (job.grain or 1, 1)]
    if job.split:
        cuts.append(cut(job.split.units, 1, job.split.calls, True))
    return min(cuts, key=lambda cut: cut.cycles)


def share(job: Job, count: int) -> list[list[Invocation]]:
    """The whole job, in at most `count` parts."""
    if count == 1:
        return [job.calls(0, job.units)]
    cut = _best_cut(job, count)
    return [cut.calls(start, stop) for start, stop in even_ranges(cut.units, count, cut.alignment)]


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
    cuts = [_best_cut(job, count) for job in chain]
    waits = not cuts[0].keeps_rows or any(job.reach > 1 for job in chain)
    return sum(cut.cycles for cut in cuts) + waits * _meeting(count)
