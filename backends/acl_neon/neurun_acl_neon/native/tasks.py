"""Writing calls into the table, as tasks, and gathering tasks into phases.

A round is one layer, or one chain of layers, cut into a task for each thread. Threads need not wait for each other
between two rounds unless one touches bytes that another writes, so rounds join the current phase for as long as that
does not happen. For cores of unequal speed the work is cut up for more threads than there are; see `dispatch`.
"""

from __future__ import annotations

from typing import cast

from neurun_acl_neon.native.language import NULL, Words, address, size_of
from neurun_acl_neon.native.memory import extend_table, take, zeroed
from neurun_acl_neon.native.records import Argument, Buffer, Call, Link, Notes, Phase, Reader, Span, Task, Use
from neurun_acl_neon.program_format import ARENA, CYCLES_PER_SLICE, SCRATCH, THREAD_COUNT

# A kernel prefetches at most a cache line in each step.
_LINE = 64
# Loops return to the caller this many times as often, since their time limit may be short.
_LOOP_URGENCY = 32
_CYCLES_PER_PHASE = 50


def new_buffer(notes: Notes, size: int) -> Buffer:
    buffer = cast(Buffer, take(notes, size_of(Buffer)))
    buffer.kind = ARENA
    buffer.size = size
    return buffer


def end_task(notes: Notes) -> None:
    if notes.task and not notes.task.link:
        notes.task.link = cast(Words, zeroed(extend_table(notes, 16), 16) + 8)


def begin_task(notes: Notes) -> None:
    """A task without calls is used again."""
    if notes.task and notes.task.start == notes.table_end:
        return
    end_task(notes)
    task = cast(Task, take(notes, size_of(Task)))
    task.round = notes.round
    task.start = notes.table_end
    if notes.task:
        task.thread = notes.task.thread + 1
        notes.task.next = task
    else:
        notes.tasks = task
    notes.task = task


def _begin_span(notes: Notes, buffer: Buffer, low: int) -> None:
    if not buffer.spans:
        buffer.next_used = notes.used_buffers
        notes.used_buffers = buffer
    span = cast(Span, take(notes, size_of(Span)))
    span.task = notes.task
    span.low = low
    span.earlier = buffer.spans
    span.next_in_round = notes.spans
    buffer.spans = span
    notes.spans = span


def _note_use(notes: Notes, word: Words, buffer: Buffer, low: int, high: int, writes: int) -> None:
    if not buffer.spans or buffer.spans.task != notes.task:
        _begin_span(notes, buffer, low)
    span = buffer.spans
    span.low = min(span.low, low)
    span.high = max(span.high, high)
    span.writes |= writes
    use = span.use
    # Only where threads share a buffer is it cut into pieces, and only there do the bytes of each word matter.
    if not use or (notes.thread_count > 1 and (low != use.low or high != use.high)):
        use = cast(Use, take(notes, size_of(Use)))
        use.buffer = buffer
        use.low = low
        use.high = high
        use.task = notes.task
        use.next = notes.uses
        notes.uses = use
        span.use = use
    link = cast(Link, take(notes, size_of(Link)))
    link.word = word
    link.next = use.words
    use.words = link


def _write_argument(notes: Notes, word: Words, argument: Argument) -> None:
    buffer = argument.buffer
    if buffer.kind == SCRATCH:
        if not notes.task.scratch:
            notes.task.scratch = new_buffer(notes, 0)
        notes.task.scratch.size = max(notes.task.scratch.size, buffer.size)
        _note_use(notes, word, notes.task.scratch, 0, 0, 0)
    elif buffer.is_ring:
        block = argument.low // buffer.block_bytes
        word[0] += buffer.blocks[block].slot.offset - block * buffer.block_bytes
        _note_use(notes, word, notes.ring, 0, 0, 0)
    else:
        _note_use(notes, word, buffer, argument.low, argument.high, argument.writes)


def _note_weights(notes: Notes, call: Call, last_words: Words) -> None:
    """While one thread's calls work through a panel of weights, they bring the next panel into the cache."""
    thread = notes.threads[notes.task.thread]
    panel = call.weights
    if panel != thread.panel:
        reader = thread.readers
        size = min(call.weight_bytes, notes.prefetch_bytes)
        stride = min((size + thread.steps - 1) // max(thread.steps, 1), _LINE)
        ahead = panel
        while reader:
            reader.words[0] = ahead
            reader.words[1] = stride
            ahead += reader.steps * stride
            reader = reader.next
        thread.panel = panel
        thread.steps = 0
        thread.readers = NULL
    reader = cast(Reader, take(notes, size_of(Reader)))
    reader.words = last_words
    reader.steps = call.steps
    if thread.readers:
        thread.last_reader.next = reader
    else:
        thread.readers = reader
    thread.last_reader = reader
    thread.steps += call.steps


def write_call(notes: Notes, call: Call) -> None:
    made = call.words
    count = (made[1] & 0xFFFFFFFF) >> 3
    words = cast(Words, extend_table(notes, 8 * count))
    for index in range(count):
        words[index] = made[index]
    argument = call.arguments
    while argument:
        _write_argument(notes, cast(Words, address(words[argument.index])), argument)
        argument = argument.next
    if call.steps:
        _note_weights(notes, call, cast(Words, address(words[count - 2])))


def begin_phase(notes: Notes) -> Phase:
    size = size_of(Phase) + 8 * notes.thread_count
    phase = cast(Phase, zeroed(extend_table(notes, size), size))
    phase.tasks = cast(Words, cast(int, phase) + size_of(Phase))
    phase.first_round = notes.round
    phase.last_round = notes.round
    phase.loop = notes.loop_number
    phase.cycles = _CYCLES_PER_PHASE * _LOOP_URGENCY
    if notes.phase:
        notes.phase.following = phase
    else:
        notes.context.first_phase = phase
    notes.phase = phase
    return phase


def _must_wait(notes: Notes) -> int:
    """Whether a task of the new round clashes with another thread's task in the current phase."""
    span = notes.spans
    while span:
        other = span.earlier
        while other and other.task.round >= notes.phase.first_round:
            is_others = other.task.round < notes.round and other.task.thread != span.task.thread
            if is_others and span.writes | other.writes and span.low < other.high and other.low < span.high:
                return 1
            other = other.earlier
        span = span.next_in_round
    return 0


def _joins_phase(notes: Notes, count: int, cycles: int) -> int:
    phase = notes.phase
    if not phase or phase.jump or phase.loop != notes.loop_number or phase.cycles + cycles > CYCLES_PER_SLICE:
        return 0
    return not phase.count or ((count > 1) == (phase.count > 1) and (count == 1 or not _must_wait(notes)))


def end_round(notes: Notes, cycles: int) -> None:
    count = 0
    if notes.task:
        count = notes.task.thread + (notes.task.start != notes.table_end)
    if count:
        end_task(notes)
        if notes.loop_number:
            cycles *= _LOOP_URGENCY
        if not _joins_phase(notes, count, cycles):
            begin_phase(notes)
        phase = notes.phase
        task = notes.tasks
        for index in range(count):
            if index < phase.count:
                notes.threads[index].link[0] = task.start
            else:
                phase.tasks[index] = task.start
            notes.threads[index].link = task.link
            task.phase = phase
            task = task.next
        phase.count = max(phase.count, count)
        phase.cycles += cycles
        phase.last_round = notes.round
        notes.context.threads = max(notes.context.threads, min(count, notes.context.program[THREAD_COUNT]))
        notes.round += 1
    notes.task = NULL
    notes.spans = NULL
