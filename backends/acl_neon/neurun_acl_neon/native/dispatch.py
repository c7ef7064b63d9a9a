"""Running a table of calls, on the calling thread and on the pool's workers.

The caller announces a phase with a ticket: a serial number, with the counts of threads and of tasks in its low bits. A
thread claims a task by raising that task's flag to the ticket. So the caller can take over the task of a worker that
is late, asleep or gone, and a run never depends on the workers.

A thread usually has one task. Where cores differ in speed it has several, and then workers take over others' too.
"""

from __future__ import annotations

from typing import cast

from neurun_acl_neon.native.language import (
    NULL,
    Words,
    call,
    cycle_count,
    exchange,
    float_mode,
    observe,
    pause,
    publish,
    raise_to,
    set_float_mode,
)
from neurun_acl_neon.native.records import FAULTED, MOST_THREADS, NEEDS_WORKERS, PAUSED, Context, Phase, Pool, Worker
from neurun_acl_neon.program_format import CYCLES_PER_SLICE

_COUNT_LIMIT = 2 * MOST_THREADS
_TICKET_STEP = _COUNT_LIMIT * _COUNT_LIMIT
# Pauses of about 20 ns after which an idle worker sleeps: soon between runs, late during one.
_IDLE_SPINS, _BUSY_SPINS = 2_000, 100_000


def _run_task(start: int, counters: Words) -> None:
    while start:
        words = cast(Words, start)
        if not words[0]:
            start = words[1]
        elif counters:
            before = cycle_count()
            call(words[0], start + 16)
            counters[words[1] >> 32] += cycle_count() - before
            start += words[1] & 0xFFFFFFFF
        else:
            call(words[0], start + 16)
            start += words[1] & 0xFFFFFFFF


def _try_task(pool: Pool, index: int, ticket: int) -> None:
    worker = pool.workers[index]
    if raise_to(worker.claim, ticket) < ticket:
        # The phase cannot end before this task does, so its address is safe to read now.
        _run_task(pool.phase.tasks[index], NULL)
        publish(worker.done, ticket)


def _wake(pool: Pool, worker: Worker) -> None:
    if observe(worker.asleep) and exchange(worker.asleep, 0):
        call(pool.release_lock, worker.lock)


def _threads(ticket: int) -> int:
    return (ticket & _TICKET_STEP - 1) // _COUNT_LIMIT


def _take_tasks(pool: Pool, thread: int, ticket: int) -> None:
    """Its own in order, and then others' from the end, which their owners would reach last."""
    threads = _threads(ticket)
    tasks = ticket & _COUNT_LIMIT - 1
    for index in range(max(thread * tasks // threads, 1), (thread + 1) * tasks // threads):
        _try_task(pool, index, ticket)
    index = tasks - 1 if tasks > threads or not thread else 0
    while index:
        if observe(pool.workers[index].claim) < ticket:
            _wake(pool, pool.workers[((index + 1) * threads - 1) // tasks])
            _try_task(pool, index, ticket)
        index -= 1


def _share(pool: Pool, phase: Phase, threads: int) -> None:
    ticket = (pool.ticket & -_TICKET_STEP) + _TICKET_STEP + min(threads, phase.count) * _COUNT_LIMIT + phase.count
    pool.phase = phase
    publish(pool.ticket, ticket)
    _run_task(phase.tasks[0], NULL)
    _take_tasks(pool, 0, ticket)
    for index in range(1, phase.count):
        while observe(pool.workers[index].done) != ticket:
            pause()


def _run_phases(context: Context, phase: Phase, has_pool: int) -> Phase:
    """Gives the phase to resume at, if it stops early."""
    cycles = 0
    while phase:
        if cycles and cycles + phase.cycles > CYCLES_PER_SLICE:
            return phase
        cycles += phase.cycles
        if has_pool and phase.count > 1:
            _share(context.pool, phase, context.threads)
        else:
            for index in range(phase.count):
                _run_task(phase.tasks[index], context.counters)
        jumps = phase.jump and not (phase.is_conditional and context.verdict & 1)
        phase = phase.jump.phase if jumps else phase.following
    return phase


def resume(context: Context) -> int:
    """Go on from `paused_at`. While one run has the workers, others at the same time compute on their own threads."""
    pool = context.pool
    status = 0
    has_pool = context.threads > 1 and not context.counters and not exchange(pool.busy, 1)
    if context.threads > 1 and pool.worker_count + 1 < context.threads:
        status = NEEDS_WORKERS
    for index in range(1, context.threads if has_pool else 1):
        _wake(pool, pool.workers[index])
    # Results must not depend on whether the calling program flushes subnormal numbers to zero.
    callers_mode = float_mode()
    if callers_mode:
        set_float_mode(0)
    context.paused_at = _run_phases(context, context.paused_at, has_pool)
    if callers_mode:
        set_float_mode(callers_mode)
    if has_pool:
        publish(pool.busy, 0)
    if context.paused_at:
        context.paused_loop = context.paused_at.loop
        status |= PAUSED
    return status | FAULTED if context.fault_node else status


def run(context: Context, pointers: Words) -> int:
    """`pointers` are the addresses of the inputs, then of the outputs."""
    for index in range(context.patch_count):
        patch = context.patches[index]
        patch.word[0] = pointers[patch.array] + patch.offset
    context.fault_node = 0
    context.paused_at = context.first_phase
    return resume(context)


def run_on_arrays(context: Context, arrays: int) -> int:
    """The entry for Python, which takes longer to tell an array's address than a small model takes to run."""
    items = cast(Words, arrays + context.tuple_items)
    for index in range(context.pointer_count):
        context.pointers[index] = cast(Words, items[index] + context.array_data)[0]
    return run(context, context.pointers)


def serve(pool: Pool, index: int) -> None:
    """A worker's life, until the pool stops."""
    set_float_mode(0)
    worker = pool.workers[index]
    seen = 0
    spins = 0
    while not observe(pool.stop):
        ticket = observe(pool.ticket)
        if ticket != seen and index < _threads(ticket):
            _take_tasks(pool, index, ticket)
            spins = 0
        else:
            pause()
            # Idle spins count for more, so that one counter serves both limits.
            spins += 1 if observe(pool.busy) else _BUSY_SPINS // _IDLE_SPINS
            if spins > _BUSY_SPINS:
                exchange(worker.asleep, 1)
                if not observe(pool.stop):
                    call(pool.acquire_lock, worker.lock, 1)
                spins = 0
        seen = ticket
