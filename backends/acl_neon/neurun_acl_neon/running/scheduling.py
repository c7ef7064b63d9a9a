"""Ordering jobs into phases of parallel tasks. Layers with large tensors between them run row by row together."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from neurun_acl_neon import caches
from neurun_acl_neon.jobs import Job, even_ranges
from neurun_acl_neon.running.streaming import Stream, Task
from neurun_acl_neon.views import FLAT_GRAIN, Buffer

Phase = list[Task]

# A run returns to Python about this often, so that Ctrl-C can stop it.
CYCLES_PER_SLICE = 1e9
# Handing work to another thread costs about this much, counting the data that must follow it.
_CYCLES_PER_TASK = 5000
# Rows at the edge of a thread's band are computed by its neighbour too.
_MOST_REPEATED_WORK = 1.06
_LONGEST_CHAIN = 32
# Costs are in bytes fetched from beyond the second-level cache.
_COST_OF_A_CALL = 1000
_COST_OF_A_WEIGHT = 0.3  # fetched in order, and while computing
_BEYOND_ALL_CACHES = 16 << 20


def schedule(jobs: Sequence[Job], threads: int) -> list[Phase]:
    scheduler = _Scheduler(jobs, threads)
    phases = [phase for start, stop in scheduler.chains() for phase in scheduler.phases(start, stop)]
    for thread in range(threads):
        _fetch_ahead([phase[thread] for phase in phases if thread < len(phase)])
    return phases


def _fetch_ahead(tasks: Sequence[Task]) -> None:
    """While one thread's calls work through a panel of weights, they bring the next panel into cache."""
    readers = [(task, at, call.weights) for task in tasks for at, (_, call) in enumerate(task.calls) if call.weights]
    runs = [(panel, list(run)) for panel, run in itertools.groupby(readers, key=lambda reader: reader[2][0])]
    for (_, run), (following, _) in itertools.pairwise(runs):
        size = min(following.high - following.low, caches.level_two_bytes() // 3)
        stride, done = min(-(-size // sum(steps for _, _, (_, steps) in run)), 64), 0
        for task, at, (_, steps) in run:
            job, call = task.calls[at]
            task.calls[at] = job, call._replace(words=(*call.words[:-2], following.moved(done), stride))
            done += steps * stride


class _Scheduler:
    def __init__(self, jobs: Sequence[Job], threads: int) -> None:
        self._jobs, self._threads, self._cache = jobs, threads, caches.level_two_bytes()
        self._first: dict[Buffer, int] = {}
        self._last: dict[Buffer, int] = {}
        for index, job in enumerate(jobs):
            for buffer in (*job.reads, *job.writes):
                self._first.setdefault(buffer, index)
                self._last[buffer] = index

    def chains(self) -> list[tuple[int, int]]:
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

    def _chains_to(self, stop: int) -> Iterator[tuple[int, float]]:
        """Each start worth considering, with the chain's cost."""
        stored = calls = weights = refetched = held = passing = 0.0
        seen: set[Buffer] = set()
        reach: dict[Buffer, int] = {}
        small, flat = 0, True
        for start in range(stop - 1, max(stop - 1 - _LONGEST_CHAIN, -1), -1):
            job, alone = self._jobs[start], start == stop - 1
            small = 0 if any(map(self._stored_cost, job.writes)) else small + 1
            if not alone and (not job.grain or not self._jobs[stop - 1].grain or small > 4):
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
            steps, size = job.units / (job.grain or job.units), sum(b.size for b in job.reads if b.data is not None)
            calls, weights, refetched = calls + steps, weights + size, refetched + steps * size
            spilled = min(max((held + weights) / self._cache - 0.7, 0), 1)
            streaming = calls * _COST_OF_A_CALL + spilled * (refetched * _COST_OF_A_WEIGHT + passing)
            yield start, stored + (0 if alone else streaming)

    def _crossing_bytes(self, start: int, cut: int) -> int:
        """What the jobs from `start` leave for those from `cut` on."""
        written = {buffer for job in self._jobs[start:cut] for buffer in job.writes}
        return sum(buffer.size for buffer in written if self._last[buffer] >= cut)

    def phases(self, start: int, stop: int) -> list[Phase]:
        """One phase, unless it is very long. A chain that threads cannot share is cut where the least data crosses."""
        chain = self._jobs[start:stop]
        cycles = sum(job.cycles for job in chain)
        count, rounds = max(1, min(self._threads, int(cycles / _CYCLES_PER_TASK))), 1 + int(cycles / CYCLES_PER_SLICE)
        if len(chain) == 1:
            parts = [Task([(chain[0], call) for call in calls]) for calls in chain[0].tasks(count * rounds)]
            return [parts[first : first + count] for first in range(0, len(parts), count)]
        written = {buffer for job in chain for buffer in job.writes}
        stream = Stream(chain, {b for b in written if b.in_arena and self._first[b] >= start and self._last[b] < stop})
        if tasks := stream.tasks(count, _MOST_REPEATED_WORK):
            pieces = [[replace(t, calls=t.calls[a:b]) for a, b in even_ranges(len(t.calls), rounds)] for t in tasks]
            return [[task for task in phase if task] for phase in itertools.zip_longest(*pieces)]
        middle = (start + stop) / 2
        cut = min(
            range(start + 1, stop), key=lambda at: self._crossing_bytes(start, at) * (1 + abs(at - middle) / len(chain))
        )
        return self.phases(start, cut) + self.phases(cut, stop)
