"""Running an image's program, which leaves the table of calls for one set of sizes. `program_format` describes it."""

from __future__ import annotations

from typing import cast

from neurun_acl_neon import program_format as op
from neurun_acl_neon.native.language import NULL, Halves, Items, Words, address, scale, size_of
from neurun_acl_neon.native.layout import lay_out
from neurun_acl_neon.native.memory import drop_passing, extend_table, take, take_passing, zeroed
from neurun_acl_neon.native.records import Argument, Buffer, Call, Context, Label, Loop, Notes, Thread
from neurun_acl_neon.native.streaming import begin_step, begin_steps, collect_call, divide_into_blocks, end_chain
from neurun_acl_neon.native.tasks import begin_phase, begin_task, end_round, write_call


def _function(opcode: int, a: int, b: int) -> int:
    if opcode == op.WITHIN:
        return 0 <= a < b
    if opcode == op.MINIMUM:
        return min(a, b)
    if opcode == op.MAXIMUM:
        return max(a, b)
    if opcode == op.SCALE:
        return scale(a, b)
    quotient = 0
    if b:
        quotient = a // b
        if quotient * b != a and (a < 0) != (b < 0):
            quotient -= 1
    return quotient if opcode == op.DIVIDE else a - quotient * b


def _declare(notes: Notes, words: Halves) -> None:
    context = notes.context
    buffer = notes.buffers[words[1]]
    buffer.kind = words[2]
    buffer.size = context.registers[words[3]]
    buffer.source = words[4]
    if buffer.kind == op.CONSTANT:
        buffer.source = context.constants[words[4]]
    elif buffer.kind == op.CONTROL:
        buffer.kind = op.CONSTANT
        buffer.source = address(context.fault_node)


def _call(notes: Notes, words: Halves) -> int:
    """Gives the instruction's length.

    In the table, a call is its kernel's address, a word with its length in bytes and its job, then its arguments.
    """
    registers = notes.context.registers
    count = words[2] + 2
    call = cast(Call, take_passing(notes, size_of(Call) + 8 * count))
    made = cast(Words, cast(int, call) + size_of(Call))
    made[0] = notes.context.kernels[words[1]]
    made[1] = 8 * count | notes.job << 32
    call.words = made
    call.steps = registers[words[4]]
    call.next = NULL
    last = cast(Words, address(call.arguments))
    at = 5
    for index in range(2, count):
        if words[at] == op.PLAIN:
            made[index] = registers[words[at + 1]]
            at += 2
        else:
            is_present = registers[words[at + 5]]
            buffer = notes.buffers[words[at + 1] if is_present else words[at + 6]]
            offset = registers[words[at + 2]] if is_present else 0
            if buffer.kind == op.CONSTANT:
                offset += buffer.source
                if index == words[3] + 2:
                    call.weights = offset
                    call.weight_bytes = registers[words[at + 4]]
            else:
                argument = cast(Argument, take_passing(notes, size_of(Argument)))
                argument.index = index
                argument.buffer = buffer
                argument.low = offset + registers[words[at + 3]] if is_present else 0
                argument.high = argument.low + registers[words[at + 4]]
                argument.writes = words[at] == op.WRITES
                last[0] = cast(int, argument)
                last = cast(Words, address(argument.next))
            made[index] = offset
            at += 7
    last[0] = NULL
    if notes.step:
        collect_call(notes, call)
    else:
        write_call(notes, call)
        drop_passing(notes)
    return at


def _control(notes: Notes, words: Halves) -> int:
    """The model's own loops and branches. Gives the instruction's length."""
    if words[0] == op.LABEL:
        notes.labels[words[1]].phase = begin_phase(notes)
        return 2
    if words[0] == op.JUMP:
        if not notes.phase or notes.phase.jump:
            begin_phase(notes)
        notes.phase.jump = notes.labels[words[1]]
        notes.phase.is_conditional = words[2]
        return 3
    if words[0] == op.BEGIN_LOOP:
        loop = cast(Loop, take(notes, size_of(Loop)))
        loop.first_round = notes.round
        loop.outer = notes.open_loop
        loop.next = notes.loops
        notes.loops = loop
        notes.open_loop = loop
        notes.loop_number = words[1]
        return 2
    notes.open_loop.last_round = notes.round - 1
    notes.open_loop = notes.open_loop.outer
    notes.loop_number = words[1]
    return 2


def _schedule(notes: Notes, words: Halves) -> int:
    """Gives the instruction's length."""
    registers = notes.context.registers
    opcode = words[0]
    if opcode == op.STEP:
        begin_step(notes)
        return 1
    if opcode == op.TASK:
        begin_task(notes)
        return 1
    if opcode == op.JOB:
        notes.job = words[1]
        return 2
    if opcode == op.END_ROUND:
        end_round(notes, registers[words[1]])
        return 2
    if opcode == op.BUFFER:
        _declare(notes, words)
        return 5
    if opcode == op.BLOCKS:
        divide_into_blocks(notes, notes.buffers[words[1]], registers[words[3]], words[2])
        return 4
    if opcode == op.STEPS:
        begin_steps(notes, registers[words[2]], words[1])
        return 3
    if opcode == op.END_CHAIN:
        end_chain(notes, registers[words[1]], registers[words[2]], registers[words[3]])
        return 4
    return _control(notes, words)


def _begin(context: Context) -> Notes:
    program = context.program
    notes = cast(Notes, zeroed(context.notes, size_of(Notes)))
    notes.context = context
    notes.low = context.notes + size_of(Notes)
    drop_passing(notes)
    notes.thread_count = program[op.TASK_COUNT]
    notes.prefetch_bytes = program[op.PREFETCH_BYTES]
    notes.buffers = cast(Items[Buffer], take(notes, program[op.BUFFER_COUNT] * size_of(Buffer)))
    notes.threads = cast(Items[Thread], take(notes, notes.thread_count * size_of(Thread)))
    notes.table_end = context.table
    size = program[op.LABEL_COUNT] * size_of(Label)
    notes.labels = cast(Items[Label], zeroed(extend_table(notes, size), size))
    context.first_phase = NULL
    context.threads = 1
    return notes


def expand(context: Context) -> None:
    """The registers must hold the run's sizes. `relocate` comes next."""
    notes = _begin(context)
    registers = context.registers
    program = context.program
    at = op.HEADER_WORDS
    while program[at] != op.END:
        words = cast(Halves, address(program[at]))
        opcode = words[0]
        if opcode == op.MULTIPLY_ADD:
            registers[words[1]] = registers[words[2]] * registers[words[3]] + registers[words[4]]
            at += 5
        elif opcode <= op.SCALE:
            registers[words[1]] = _function(opcode, registers[words[2]], registers[words[3]])
            at += 4
        elif opcode == op.SKIP_UNLESS_BELOW:
            at += 4 if registers[words[1]] < registers[words[2]] else words[3]
        elif opcode == op.COUNT_AND_REPEAT:
            registers[words[1]] += 1
            at += words[2]
        elif opcode == op.CALL:
            at += _call(notes, words)
        else:
            at += _schedule(notes, words)
    lay_out(notes)
