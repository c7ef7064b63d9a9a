"""Ordering jobs into phases of parallel tasks. Layers with large tensors between them run row by row together."""

from __future__ import annotations

from collections.abc import Sequence

from neurun_acl_neon.caches import level_two_bytes
from neurun_acl_neon.jobs import Job
from neurun_acl_neon.running.streaming import Stream, Task
from neurun_acl_neon.views import Buffer

Phase = list[Task]

# Handing work to another thread costs about this much, counting the data that must follow it.
_CYCLES_PER_TASK = 6000
_MOST_STREAMED_JOBS = 48
# Rows at the edge of a thread's band are computed by its neighbour too.
_MOST_REPEATED_WORK = 1.08


def schedule(jobs: Sequence[Job], threads: int) -> list[Phase]:
    return _Scheduler(jobs, threads).phases()


class _Scheduler:
    def __init__(self, jobs: Sequence[Job], threads: int) -> None:
        self._jobs, self._threads, self._cache = jobs, threads, level_two_bytes()
        self._first: dict[Buffer, int] = {}
        self._last: dict[Buffer, int] = {}
        for index, job in enumerate(jobs):
            for buffer in (*job.reads, *job.writes):
                self._first.setdefault(buffer, index)
                self._last[buffer] = index

    def phases(self) -> list[Phase]:
        phases, start = [], 0
        while start < len(self._jobs):
            stop = start + 1
            while stop < len(self._jobs) and self._worth_joining(start, stop):
                stop += 1
            phases += self._fitted(start, stop)
            start = stop
        return phases

    def _crossing_bytes(self, start: int, cut: int) -> int:
        """What the jobs from `start` leave for those from `cut` on."""
        written = {buffer for job in self._jobs[start:cut] for buffer in job.writes}
        return sum(buffer.size for buffer in written if self._last[buffer] >= cut)

    def _worth_joining(self, start: int, index: int) -> bool:
        chain = self._jobs[start : index + 1]
        if len(chain) > _MOST_STREAMED_JOBS or not (chain[0].grain and chain[-1].grain):
            return False
        if self._crossing_bytes(start, index) < self._threads * self._cache * 0.3:
            return False
        return sum(b.size for b in {b for job in chain for b in job.reads if b.data is not None}) < self._cache * 0.6

    def _task_count(self, cycles: float) -> int:
        return max(1, min(self._threads, int(cycles / _CYCLES_PER_TASK)))

    def _fitted(self, start: int, stop: int) -> list[Phase]:
        """One phase if the chain streams well, else cut where the least data crosses."""
        chain = self._jobs[start:stop]
        count = self._task_count(sum(job.cycles for job in chain))
        if len(chain) == 1:
            return [[Task([(chain[0], call) for call in calls]) for calls in chain[0].tasks(count)]]
        written = {buffer for job in chain for buffer in job.writes}
        private = {b for b in written if b.in_arena and self._first[b] >= start and self._last[b] < stop}
        stream = Stream(chain, private)
        tasks = stream.tasks(count)
        held = max(task.pool.size for task in tasks)
        if stream.is_safe and stream.repetition <= _MOST_REPEATED_WORK and held < self._cache * 0.75:
            return [tasks]
        middle = (start + stop) / 2
        cut = min(
            range(start + 1, stop),
            key=lambda cut: self._crossing_bytes(start, cut) * (1 + abs(cut - middle) / len(chain)),
        )
        return self._fitted(start, cut) + self._fitted(cut, stop)
