"""The executor that runs ready partitions on different backends at the same time."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait

from neurun.compiler.plan import Action, Partition, Plan
from neurun.runtime.executors import Watch, Workspace, linear
from neurun.runtime.forking import Workers
from neurun.runtime.launch import Execute


def dataflow(plan: Plan, watch: Watch | None, workers: Workers) -> Execute:
    """`plan` must be concurrent."""
    in_a_row = all(before in after.needs for before, after in itertools.pairwise(plan.partitions))
    return linear(plan, watch) if in_a_row else _Dataflow(plan, watch, workers)


class _Dataflow(Workspace):
    def __init__(self, plan: Plan, watch: Watch | None, workers: Workers) -> None:
        super().__init__(plan, watch)
        self._workers = workers

    def run_actions(self, actions: Sequence[Action]) -> None:
        run = super().run_actions
        waiting = list(self.plan.partitions)
        done: set[Partition] = set()
        running: dict[Future[None], Partition] = {}
        try:
            while waiting or running:
                busy = {partition.backend for partition in running.values()}
                ready = {p.backend: p for p in reversed(waiting) if p.backend not in busy and p.needs <= done}
                waiting = [partition for partition in waiting if ready.get(partition.backend) is not partition]
                if len(ready) == 1 and not running:
                    # Nothing else can start before it ends, so it is not worth waking a thread.
                    _, partition = ready.popitem()
                    run(partition.actions)
                    done.add(partition)
                    continue
                for partition in ready.values():
                    running[self._workers.submit(run, partition.actions)] = partition
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    done.add(running.pop(future))
                    future.result()
        finally:
            # After an error, other branches are still using the buffers and the backends.
            wait(running)
