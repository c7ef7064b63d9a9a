"""Writing jobs as rounds: a task or a few for each thread, from one job or from a chain of them."""

from __future__ import annotations

from collections.abc import Sequence

from neurun.plugin import sizes
from neurun_acl_neon import program_format as op
from neurun_acl_neon.jobs import Calls, Instruction, Items, Job, each, even_ranges, when
from neurun_acl_neon.native.records import MOST_THREADS
from neurun_acl_neon.scheduling.fusion_search import Chains
from neurun_acl_neon.scheduling.program_writer import ProgramWriter
from neurun_acl_neon.scheduling.thread_split import (
    best_cut,
    choose_thread_counts,
    repeated_work,
    units_for_cutting_rows,
)
from neurun_acl_neon.targets import Target
from neurun_acl_neon.views import FLAT_GRAIN, Buffer

# Rows at the edge of a thread's band are computed by its neighbour too.
_MOST_REPEATED_WORK = 1.12
# Where sizes are free: the cycles of a whole run, and of one round alone, from which threads pay.
_RUN_WORTH_THREADS, _ROUND_WORTH_THREADS = 40_000, 100_000
# For each thread. A fast core that has finished its own tasks takes those that a slow one has not begun.
_TASKS_FOR_UNEQUAL_CORES = 3
# Pieces of a buffer that has no natural rows.
_DEFAULT_BLOCKS = 512

_TASK, _STEP = Instruction(op.TASK), Instruction(op.STEP)


def task_count(target: Target, threads: int) -> int:
    """The most in a round."""
    return (
        min(threads * _TASKS_FOR_UNEQUAL_CORES, MOST_THREADS) if target.has_unequal_cores and threads > 1 else threads
    )


def write_rounds(writer: ProgramWriter, jobs: Sequence[Job], target: Target, threads: int) -> None:
    _Rounds(writer, jobs, target, threads).write()


class _Rounds:
    def __init__(self, writer: ProgramWriter, jobs: Sequence[Job], target: Target, threads: int) -> None:
        self._writer, self._jobs, self._threads = writer, jobs, threads
        self._tasks = task_count(target, threads)
        self._chains = Chains(jobs, threads, target.cache_bytes)
        total = sum(job.cycles for job in jobs)
        self._run_pays = 1 if sizes.is_fixed(total) else sizes.within(_RUN_WORTH_THREADS, total)

    def write(self) -> None:
        spans = self._chains.cheapest()
        counts = choose_thread_counts([self._jobs[start:stop] for start, stop in spans], self._threads)
        for (start, stop), count in zip(spans, counts, strict=True):
            self._write_span(start, stop, self._tasks if count == self._threads else count)

    def _write_span(self, start: int, stop: int, count: int) -> None:
        jobs = self._jobs[start:stop]
        if jobs[0].control:
            self._writer.write([jobs[0].control])
        elif len(jobs) == 1:
            self._writer.begin_job(start, jobs[0])
            self._writer.write(self._alone(jobs[0], count))
        elif count == 1 or repeated_work(jobs, count) <= _MOST_REPEATED_WORK:
            self._write_chain(start, stop, count)
        else:
            cut = self._chains.best_cut(start, stop)
            self._write_span(start, cut, count)
            self._write_span(cut, stop, count)

    def _parts(self, cycles: int, count: int) -> int:
        """`count` was chosen for typical sizes. A run may be much smaller or much larger."""
        parts = 1 + (count - 1) * self._run_pays
        if sizes.is_fixed(cycles) or count == self._tasks:
            return parts
        return sizes.maximum(parts, self._tasks * sizes.within(_ROUND_WORTH_THREADS, cycles))

    def _alone(self, job: Job, count: int) -> Items:
        parts, slices = self._parts(job.cycles, count), 1 + job.cycles // op.CYCLES_PER_SLICE
        end = Instruction(op.END_ROUND, sizes=[job.cycles // slices])
        if sizes.is_fixed(job.units, job.cycles):
            cut = best_cut(job, count * slices)
            tasks = [[_TASK, *cut.calls(*span)] for span in even_ranges(cut.units, count * slices, cut.alignment)]
            return [
                item
                for i, task in enumerate(tasks, 1)
                for item in (task if i % count and i < len(tasks) else [*task, end])
            ]
        shared = self._tasks if count == 1 else count
        least_units = units_for_cutting_rows(job, shared) if job.split and shared > 1 else 0
        by_weights = sizes.within(job.units, least_units) * sizes.within(1, parts) if least_units else 0

        def cut_weights() -> Items:
            assert job.split is not None
            spans = even_ranges(job.split.units, shared)
            return [*(item for span in spans for item in (_TASK, *job.split.calls(*span))), end]

        def cut_rows() -> Items:
            def one_slice(index: int) -> Items:
                return [*each(0, parts, lambda thread: _share(job, thread * slices + index, parts * slices)), end]

            return each(0, slices, one_slice)

        return [*when(by_weights, cut_weights), *when(1 - by_weights, cut_rows)]

    def _write_chain(self, start: int, stop: int, count: int) -> None:
        writer, jobs, private = self._writer, self._jobs[start:stop], self._chains.private(start, stop)
        is_flat = all(job.by_pixel for job in jobs)
        for buffer in dict.fromkeys(buffer for job in jobs for buffer in job.writes):
            size, number = _block_bytes(buffer, is_flat), writer.buffer(buffer)
            writer.write([Instruction(op.BLOCKS, [number, buffer in private], [size])])
        for number, job in enumerate(jobs, start):
            assert job.grain is not None
            step = FLAT_GRAIN if is_flat else job.grain
            steps = Instruction(op.STEPS, [not private.issuperset(job.writes)], [sizes.ceil_div(job.units, step)])
            writer.begin_job(number, job)
            writer.write([steps, *_steps(job.calls, job.units, step)])
        cycles = sum(job.cycles for job in jobs)
        slices = 1 + cycles // op.CYCLES_PER_SLICE
        writer.write([Instruction(op.END_CHAIN, sizes=[self._parts(cycles, count), slices, cycles])])


def _share(job: Job, part: int, parts: int) -> Items:
    """Whole rows where there are enough of them, so that each thread keeps those that it has computed itself."""
    step = job.grain or 1
    steps = sizes.exact_quotient(job.units, step)
    if steps is None or sizes.estimate(steps) < 8:
        step, steps = 1, job.units
    start, stop = ((steps * edge + parts - 1) // parts * step for edge in (part, part + 1))
    return when(stop - start, lambda: [_TASK, *job.calls(start, stop)])


def _steps(calls: Calls, units: int, step: int) -> Items:
    """Where the sizes are fixed, so is the length of each step, and its kernels can be made for that."""
    if not sizes.is_fixed(units, step) and sizes.exact_quotient(units, step) is None:
        count = sizes.ceil_div(units, step)
        return each(0, count, lambda i: [_STEP, *calls(i * step, i * step + sizes.minimum(step, units - i * step))])
    whole = units // step
    items = each(0, whole, lambda index: [_STEP, *calls(index * step, (index + 1) * step)])
    return [*items, *when(units - whole * step, lambda: [_STEP, *calls(whole * step, units)])]


def _block_bytes(buffer: Buffer, is_flat: bool) -> int:
    if not buffer.pixel_bytes:
        return sizes.ceil_div(buffer.size, _DEFAULT_BLOCKS)
    return buffer.pixel_bytes * (FLAT_GRAIN if is_flat else buffer.row)
