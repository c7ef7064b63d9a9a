"""Ordering jobs into phases. Threads meet only where one needs what another has computed."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from neurun_acl_neon import caches
from neurun_acl_neon.jobs import Job
from neurun_acl_neon.running.chaining import Chains
from neurun_acl_neon.running.sharing import choose_thread_counts, share
from neurun_acl_neon.running.streaming import Stream, Task
from neurun_acl_neon.views import Buffer

# A run returns to Python about this often, so that Ctrl-C can stop it.
CYCLES_PER_SLICE = 1e9
# Rows at the edge of a thread's band are computed by its neighbour too.
_MOST_REPEATED_WORK = 1.12

Round = list[Task]
"""A task for each thread, starting with the caller's."""


@dataclass(eq=False)
class Phase:
    """Each thread runs its tasks of all the rounds without waiting for another."""

    rounds: list[Round] = field(default_factory=list)
    cycles: float = 0
    # The bytes that each thread touches in a buffer, and whether it writes there.
    _spans: dict[Buffer, list[tuple[int, int, int, bool]]] = field(default_factory=dict)

    @property
    def threads(self) -> int:
        return max(map(len, self.rounds))

    def add(self, tasks: Round, cycles: float) -> bool:
        """False, and nothing is added, if the round must wait for this phase to end."""
        if self.rounds and ((len(tasks) > 1) != (self.threads > 1) or self.cycles + cycles > CYCLES_PER_SLICE):
            return False
        spans = [(thread, *span) for thread, task in enumerate(tasks) if len(tasks) > 1 for span in task.spans()]
        for thread, buffer, low, high, writes in spans:
            for other, other_low, other_high, other_writes in self._spans.get(buffer, ()):
                if other != thread and (writes or other_writes) and low < other_high and other_low < high:
                    return False
        for thread, buffer, low, high, writes in spans:
            self._spans.setdefault(buffer, []).append((thread, low, high, writes))
        self.rounds.append(tasks)
        self.cycles += cycles
        return True

    def tasks(self, thread: int) -> list[Task]:
        return [tasks[thread] for tasks in self.rounds if thread < len(tasks)]


def schedule(jobs: Sequence[Job], threads: int) -> list[Phase]:
    chains = Chains(jobs, threads)
    phases: list[Phase] = []
    spans = chains.cheapest()
    counts = choose_thread_counts([jobs[start:stop] for start, stop in spans], threads)
    for (start, stop), count in zip(spans, counts, strict=True):
        for tasks, cycles in _rounds(jobs, chains, start, stop, count):
            if not (phases and phases[-1].add(tasks, cycles)):
                phases.append(Phase())
                phases[-1].add(tasks, cycles)
    for thread in range(threads):
        _fetch_ahead([task for phase in phases for task in phase.tasks(thread)])
    return phases


def _rounds(jobs: Sequence[Job], chains: Chains, start: int, stop: int, count: int) -> Iterator[tuple[Round, float]]:
    """One round with its cycles, unless it would be very long, or the threads cannot share the whole chain."""
    chain = jobs[start:stop]
    cycles = sum(job.cycles for job in chain)
    slices = 1 + int(cycles / CYCLES_PER_SLICE)
    if len(chain) == 1:
        parts = [Task([(chain[0], call) for call in calls]) for calls in share(chain[0], count * slices)]
        yield from ((parts[first : first + count], cycles / slices) for first in range(0, len(parts), count))
    elif tasks := Stream(chain, chains.private(start, stop)).tasks(count, _MOST_REPEATED_WORK):
        yield from (([task.piece(index, slices) for task in tasks], cycles / slices) for index in range(slices))
    else:
        cut = chains.best_cut(start, stop)
        yield from _rounds(jobs, chains, start, cut, count)
        yield from _rounds(jobs, chains, cut, stop, count)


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
