"""Choosing which consecutive jobs run row by row together, as a chain, so that large tensors never leave the cache.

Costs are in bytes fetched from beyond the second-level cache. Free sizes count as their estimates.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from neurun.plugin import sizes
from neurun_acl_neon.jobs import Job, first_calls
from neurun_acl_neon.views import FLAT_GRAIN, Buffer, Ref

_LONGEST_CHAIN = 32
_MOST_CALLS = 200_000
_MOST_ROWS = 16
_MOST_SMALL_IN_A_ROW = 4  # jobs whose results stay in cache anyway

_COST_OF_A_CALL = 1000
_COST_OF_A_WEIGHT = 0.3  # fetched in order, and while computing
_BEYOND_ALL_CACHES = 16 << 20
# The share of the cache that a tensor may take and still stay there, and that a chain may fill before it spills.
_STAYS_CACHED, _SPILLS = 0.3, 0.7


@dataclass
class _Totals:
    """Of one candidate chain."""

    stored: float = 0  # the cost of the results that leave the chain
    calls: float = 0
    weight_bytes: float = 0
    reloaded_bytes: float = 0  # the weights, once for each step that reads them
    held_bytes: float = 0  # the rows that are kept at any one time
    halo_bytes: float = 0  # the tensors whose rows are read by more than one step

    def cost(self, cache_bytes: int) -> float:
        spilled = min(max((self.held_bytes + self.weight_bytes) / cache_bytes - _SPILLS, 0), 1)
        call_overhead = self.calls * _COST_OF_A_CALL
        weight_reloads = spilled * self.reloaded_bytes * _COST_OF_A_WEIGHT
        return self.stored + call_overhead + weight_reloads + spilled * self.halo_bytes


def _is_spread(ref: Ref) -> bool:
    row = ref.buffer.typical_row_bytes
    few = min(_MOST_ROWS * row, max(ref.buffer.typical_size / 2, 2 * row))
    return sizes.estimate(ref.high - ref.low) > few > 0


class Chains:
    def __init__(self, jobs: Sequence[Job], threads: int, cache_bytes: int) -> None:
        self._jobs, self._threads, self._cache = jobs, threads, cache_bytes
        self._first: dict[Buffer, int] = {}
        self._last: dict[Buffer, int] = {}
        self._spreads: dict[int, set[Buffer]] = {}
        for index, job in enumerate(jobs):
            for buffer in (*job.reads, *job.writes):
                self._first.setdefault(buffer, index)
                self._last[buffer] = index

    def cheapest(self) -> list[tuple[int, int]]:
        """The cheapest way to cut the jobs into consecutive chains."""
        costs, starts = [0.0], [0]
        for stop in range(1, len(self._jobs) + 1):
            cost, start = min((costs[start] + cost, start) for start, cost in self._chains_to(stop))
            costs.append(cost)
            starts.append(start)
        edges = [len(self._jobs)]
        while edges[-1]:
            edges.append(starts[edges[-1]])
        return list(itertools.pairwise(reversed(edges)))

    def _stored_cost(self, buffer: Buffer) -> float:
        """Of writing all of it, and then reading it."""
        size = buffer.typical_size
        if size < self._threads * self._cache * _STAYS_CACHED:
            return 0
        return size * (5 if size > _BEYOND_ALL_CACHES else 2)

    def _spread(self, index: int) -> set[Buffer]:
        """The buffers of which a few units of the job touch far more than a few rows, as in a transposition."""
        if index not in self._spreads:
            job = self._jobs[index]
            calls = first_calls(job.calls(0, sizes.minimum(job.grain or 1, job.units)))
            refs = [word for call in calls for word in call.words if isinstance(word, Ref)]
            self._spreads[index] = {ref.buffer for ref in refs if _is_spread(ref)}
        return self._spreads[index]

    def _chains_to(self, stop: int) -> Iterator[tuple[int, float]]:
        """Each start worth considering, with the chain's cost. The chain grows backwards, a job at a time."""
        totals = _Totals()
        seen: set[Buffer] = set()
        spread: set[Buffer] = set()
        reach: dict[Buffer, int] = {}
        small, is_flat = 0, True
        for start in range(stop - 1, max(stop - 1 - _LONGEST_CHAIN, -1), -1):
            job, is_alone = self._jobs[start], start == stop - 1
            small = 0 if any(map(self._stored_cost, job.writes)) else small + 1
            if not is_alone and (not job.grain or not self._jobs[stop - 1].grain or small > _MOST_SMALL_IN_A_ROW):
                return
            is_flat = is_flat and job.by_pixel
            for buffer in set(job.writes) - seen:
                if self._last[buffer] >= stop or not buffer.in_arena:
                    totals.stored += self._stored_cost(buffer)
                else:
                    # A row that is read once soon makes room for another.
                    row = sizes.estimate(buffer.pixel_bytes) * FLAT_GRAIN if is_flat else buffer.typical_row_bytes
                    totals.held_bytes += row * reach.get(buffer, 0.5)
                    totals.halo_bytes += buffer.typical_size if buffer in reach else 0
            seen.update(job.writes)
            if job.reach > 1:
                reach[job.reads[0]] = job.reach
            totals.calls += job.typical_steps
            totals.weight_bytes += job.weight_bytes
            totals.reloaded_bytes += job.typical_steps * job.weight_bytes
            if is_alone:
                yield start, totals.stored
            elif totals.calls > _MOST_CALLS:
                return
            elif any(map(self._stored_cost, seen)):
                # Looking at the calls is slow, so it waits until the chain has something to gain.
                spread.update(*map(self._spread, range(start, stop)))
                if not spread.isdisjoint(seen):
                    return
                yield start, totals.cost(self._cache)

    def _crossing_bytes(self, start: int, cut: int) -> int:
        """What the jobs from `start` leave for those from `cut` on."""
        written = {buffer for job in self._jobs[start:cut] for buffer in job.writes}
        return sum(buffer.typical_size for buffer in written if self._last[buffer] >= cut)

    def private(self, start: int, stop: int) -> set[Buffer]:
        """What no job outside the chain touches."""
        written = {buffer for job in self._jobs[start:stop] for buffer in job.writes}
        return {b for b in written if b.in_arena and self._first[b] >= start and self._last[b] < stop}

    def best_cut(self, start: int, stop: int) -> int:
        """Where little data crosses, and near the middle."""
        middle = (start + stop) / 2
        return min(
            range(start + 1, stop),
            key=lambda at: self._crossing_bytes(start, at) * (1 + abs(at - middle) / (stop - start)),
        )
