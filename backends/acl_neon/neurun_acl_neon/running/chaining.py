"""Choosing which consecutive jobs run row by row together, so that large tensors never leave the cache."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from neurun_acl_neon import caches
from neurun_acl_neon.jobs import Job
from neurun_acl_neon.views import FLAT_GRAIN, Buffer, Ref

_LONGEST_CHAIN = 32
_MOST_CALLS = 200_000
_MOST_ROWS = 16
_MOST_SMALL_IN_A_ROW = 4  # jobs whose results stay in cache anyway
# Costs are in bytes fetched from beyond the second-level cache.
_COST_OF_A_CALL = 1000
_COST_OF_A_WEIGHT = 0.3  # fetched in order, and while computing
_BEYOND_ALL_CACHES = 16 << 20


class Chains:
    def __init__(self, jobs: Sequence[Job], threads: int) -> None:
        self._jobs, self._threads, self._cache = jobs, threads, caches.level_two_bytes()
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
        if buffer.size < self._threads * self._cache * 0.3:
            return 0
        return buffer.size * (5 if buffer.size > _BEYOND_ALL_CACHES else 2)

    def _spread(self, index: int) -> set[Buffer]:
        """The buffers of which a few units of the job touch far more than a few rows, as in a transposition."""
        if index not in self._spreads:
            job = self._jobs[index]
            calls = job.calls(0, min(job.grain or 1, job.units))
            refs = [word for call in calls for word in call.words if isinstance(word, Ref)]
            self._spreads[index] = {
                b for b, _, low, high in refs if high - low > _MOST_ROWS * b.row * b.pixel_bytes > 0
            }
        return self._spreads[index]

    def _chains_to(self, stop: int) -> Iterator[tuple[int, float]]:
        """Each start worth considering, with the chain's cost."""
        stored = calls = weights = refetched = held = passing = 0.0
        seen: set[Buffer] = set()
        spread: set[Buffer] = set()
        reach: dict[Buffer, int] = {}
        small, flat = 0, True
        for start in range(stop - 1, max(stop - 1 - _LONGEST_CHAIN, -1), -1):
            job, alone = self._jobs[start], start == stop - 1
            small = 0 if any(map(self._stored_cost, job.writes)) else small + 1
            if not alone:
                if not job.grain or not self._jobs[stop - 1].grain or small > _MOST_SMALL_IN_A_ROW:
                    return
                spread.update(self._spread(start), self._spread(stop - 1))
                if not spread.isdisjoint([*seen, *job.writes]):
                    return
            flat = flat and job.by_pixel
            for buffer in set(job.writes) - seen:
                seen.add(buffer)
                if self._last[buffer] >= stop or not buffer.in_arena:
                    stored += self._stored_cost(buffer)
                else:
                    # A row that is read once soon makes room for another.
                    held += buffer.pixel_bytes * (FLAT_GRAIN if flat else buffer.row) * reach.get(buffer, 0.5)
                    passing += buffer.size if buffer in reach else 0
            if job.reach > 1:
                reach[job.reads[0]] = job.reach
            steps, size = job.units / (job.grain or job.units), job.weight_bytes
            calls, weights, refetched = calls + steps, weights + size, refetched + steps * size
            if not alone and calls > _MOST_CALLS:
                return
            spilled = min(max((held + weights) / self._cache - 0.7, 0), 1)
            streaming = calls * _COST_OF_A_CALL + spilled * (refetched * _COST_OF_A_WEIGHT + passing)
            yield start, stored + (0 if alone else streaming)

    def _crossing_bytes(self, start: int, cut: int) -> int:
        """What the jobs from `start` leave for those from `cut` on."""
        written = {buffer for job in self._jobs[start:cut] for buffer in job.writes}
        return sum(buffer.size for buffer in written if self._last[buffer] >= cut)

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
