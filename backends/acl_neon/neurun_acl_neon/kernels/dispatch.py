"""The native loops that run a table of calls, on the calling thread and on the pool's.

A call is words: its kernel's address, its length in words, its arguments. A task is calls up to a zero word.
A phase is a count of tasks that may run side by side, then their addresses; a zero count ends the phases.

Whoever first raises a seat's claim to the current ticket runs that seat's task. The caller takes the tasks of
workers that are late, asleep or gone, so a run never depends on them.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from neurun_acl_neon.codegen.builder import Index, Reg, literal
from neurun_acl_neon.codegen.jit import Kernel, Words
from neurun_acl_neon.codegen.vectors import Vectors
from neurun_acl_neon.targets import Target

# Byte offsets in the pool's block. What different threads write lies on different cache lines.
TICKET, PHASE, BUSY, STOP = 0, 8, 16, 24
ACQUIRE_LOCK, RELEASE_LOCK, WORKERS = 128, 136, 144
SEATS, SEAT_BYTES = 256, 256
CLAIM, DONE, ASLEEP, LOCK = 0, 8, 128, 136
# A ticket is a serial number, with the count of tasks in its low bits.
MOST_THREADS = 256
_TICKET_STEP = 2 * MOST_THREADS

# The words of a run's header.
HEADER = ("phases", "pool", "threads", "patches", "patch_count", "fault")
FAULTED, NEEDS_WORKERS = 1, 2

# Pauses of about 20 ns after which an idle worker sleeps: soon between runs, late during one.
_IDLE_SPINS, _BUSY_SPINS = 2_000, 100_000


def _observe(b: Vectors, base: Reg, offset: int) -> Reg:
    return b.value(f"load atomic i64, {b.offset(base, offset)} seq_cst, align 8", "i8")


def _publish(b: Vectors, word: Index, base: Reg, offset: int) -> None:
    b.statement(f"store atomic {b.register(word)}, {b.offset(base, offset)} release, align 8")


def _exchange(b: Vectors, operation: str, word: Index, base: Reg, offset: int) -> Reg:
    return b.value(f"atomicrmw {operation} {b.offset(base, offset)}, {b.register(word)} seq_cst, align 8", "i8")


def _pause(b: Vectors) -> None:
    if b.target.family == "x86":
        b.call_void("llvm.x86.sse2.pause")
    elif b.target.family == "arm":
        b.call_void("llvm.aarch64.isb", literal(15, "i4"))


def _run_task(b: Vectors, phase: Reg, index: Index) -> None:
    def call(pointer: Reg) -> tuple[Reg, list[Reg]]:
        b.statement(f"call void {b.read(pointer, 'ptr').name}({b.offset(pointer, 16)})")
        following = b.offset(pointer, b.read(pointer, "i8", 0, 8), 8)
        return b.op("icmp ne", b.read(following, "i8"), 0), [following]

    b.repeat(call, b.read(b.offset(phase, index, 8), "ptr", 0, 8))


def _seat(b: Vectors, pool: Reg, index: Index) -> Reg:
    return b.offset(b.offset(pool, SEATS), index, SEAT_BYTES)


def _try_seat(b: Vectors, pool: Reg, index: Reg, ticket: Reg) -> None:
    seat = _seat(b, pool, index)

    def run() -> None:
        # The phase cannot end before this task does, so its address is safe to read now.
        _run_task(b, b.read(pool, "ptr", 0, PHASE), index)
        _publish(b, ticket, seat, DONE)

    b.when(b.op("icmp slt", _exchange(b, "max", ticket, seat, CLAIM), ticket), run)


def _from_one(b: Vectors, end: Reg, body: Callable[[Reg], None]) -> None:
    b.loop(b.op("sub", end, 1), lambda index: body(b.op("add", index, 1)))


@dataclass(frozen=True)
class Runner(Kernel):
    """`run(header, arrays)`, where `arrays` is a Python tuple of ndarrays, or null if nothing is to be patched.

    A patch is a word's address, a position in the tuple and an offset into that array's data.
    """

    tuple_items: int
    array_data: int

    def source(self, target: Target, name: str) -> str:
        b, header, arrays = Vectors(target), Reg("%header", "ptr"), Reg("%arrays", "ptr")
        words = Words(b, header)
        phases, pool, threads, patches = words.pointer(), words.pointer(), words.integer(), words.pointer()
        patch_count, fault = words.integer(), words.pointer()

        def patch(index: Index) -> None:
            entry = b.offset(patches, index, 24)
            array = b.read(b.offset(arrays, b.read(entry, "i8", 0, 8), 8), "ptr", 0, self.tuple_items)
            b.write(
                b.offset(b.read(array, "ptr", 0, self.array_data), b.read(entry, "i8", 0, 16)), b.read(entry, "ptr")
            )

        b.when(b.op("icmp ne", patch_count, 0), lambda: b.loop(patch_count, patch))
        flags = b.scratch(16)
        b.write(literal(0, "i8", 2), flags)

        def take_pool() -> None:
            b.write(b.convert("zext", b.op("icmp eq", _exchange(b, "xchg", 1, pool, BUSY), 0), "i8"), flags)
            short = b.op("icmp slt", b.op("add", b.read(pool, "i8", 0, WORKERS), 1), threads)
            b.write(b.select(short, literal(NEEDS_WORKERS, "i8"), literal(0, "i8")), flags, 8)

        b.when(b.op("icmp sgt", threads, 1), take_pool)
        has_pool = b.op("icmp ne", b.read(flags, "i8"), 0)
        b.when(has_pool, lambda: _from_one(b, threads, lambda index: _wake(b, pool, index)))

        def phase(pointer: Reg) -> tuple[Reg, list[Reg]]:
            count = b.read(pointer, "i8")
            shared = b.op("and", has_pool, b.op("icmp sgt", count, 1))
            b.when(shared, lambda: self._share(b, pool, pointer, count))
            b.when(b.op("xor", shared, -1), lambda: b.loop(count, lambda index: _run_task(b, pointer, index)))
            following = b.offset(b.offset(pointer, 8), count, 8)
            return b.op("icmp ne", b.read(following, "i8"), 0), [following]

        b.when(b.op("icmp ne", b.read(phases, "i8"), 0), lambda: b.repeat(phase, phases))
        b.when(has_pool, lambda: _publish(b, 0, pool, BUSY))
        faulted = b.convert("zext", b.op("icmp ne", b.read(fault, "i8"), 0), "i8")
        return b.module(
            name, [header, arrays], b.convert("trunc", b.op("or", faulted, b.read(flags, "i8", 0, 8)), "i4")
        )

    @staticmethod
    def _share(b: Vectors, pool: Reg, phase: Reg, count: Reg) -> None:
        serial = b.op("and", b.read(pool, "i8", 0, TICKET), -_TICKET_STEP)
        ticket = b.op("add", b.op("add", serial, _TICKET_STEP), count)
        b.write(phase, pool, PHASE)
        _publish(b, ticket, pool, TICKET)
        _run_task(b, phase, 0)

        def take_if_free(index: Reg) -> None:
            unclaimed = b.op("icmp slt", _observe(b, _seat(b, pool, index), CLAIM), ticket)

            def take() -> None:
                _wake(b, pool, index)
                _try_seat(b, pool, index, ticket)

            b.when(unclaimed, take)

        def await_done(index: Reg) -> None:
            def spin() -> tuple[Reg, list[Reg]]:
                waiting = b.op("icmp ne", _observe(b, _seat(b, pool, index), DONE), ticket)
                b.when(waiting, lambda: _pause(b))
                return waiting, []

            b.repeat(spin)

        _from_one(b, count, take_if_free)
        _from_one(b, count, await_done)


def _wake(b: Vectors, pool: Reg, index: Reg) -> None:
    seat = _seat(b, pool, index)

    def release() -> None:
        b.statement(f"call void {b.read(pool, 'ptr', 0, RELEASE_LOCK).name}({b.read(seat, 'ptr', 0, LOCK)})")

    def claim_waking() -> None:
        b.when(b.op("icmp ne", _exchange(b, "xchg", 0, seat, ASLEEP), 0), release)

    b.when(b.op("icmp ne", _observe(b, seat, ASLEEP), 0), claim_waking)


@dataclass(frozen=True)
class Worker(Kernel):
    """Serves one seat until the pool stops. Words: the pool's block, the seat."""

    def emit(self, b: Vectors, words: Words) -> None:
        pool, index = words.pointer(), words.integer()
        seat = _seat(b, pool, index)

        def sleep() -> None:
            _exchange(b, "xchg", 1, seat, ASLEEP)
            acquire = f"call i32 {b.read(pool, 'ptr', 0, ACQUIRE_LOCK).name}({b.read(seat, 'ptr', 0, LOCK)}, i32 1)"
            b.when(b.op("icmp eq", _observe(b, pool, STOP), 0), lambda: b.value(acquire, "i4"))

        def turn(seen: Reg, spins: Reg) -> tuple[Reg, list[Reg]]:
            ticket = _observe(b, pool, TICKET)
            wanted = b.op("icmp slt", index, b.op("and", ticket, _TICKET_STEP - 1))
            fresh = b.op("and", b.op("icmp ne", ticket, seen), wanted)
            b.when(fresh, lambda: _try_seat(b, pool, index, ticket))
            b.when(b.op("xor", fresh, -1), lambda: _pause(b))
            busy = b.op("icmp ne", _observe(b, pool, BUSY), 0)
            # Idle spins count for more, so that one counter serves both limits.
            spins = b.op("add", spins, b.select(busy, literal(1, "i8"), literal(_BUSY_SPINS // _IDLE_SPINS, "i8")))
            tired = b.op("and", b.op("icmp sgt", spins, _BUSY_SPINS), b.op("xor", fresh, -1))
            b.when(tired, sleep)
            spins = b.select(b.op("or", fresh, tired), literal(0, "i8"), spins)
            return b.op("icmp eq", _observe(b, pool, STOP), 0), [ticket, spins]

        b.repeat(turn, literal(0, "i8"), literal(0, "i8"))


@dataclass(frozen=True)
class Tick(Kernel):
    """Adds the cycles since the last tick to a counter. Words: the time of the last tick, the counter."""

    def emit(self, b: Vectors, words: Words) -> None:
        last, counter = words.pointers(2)
        now = b.call("llvm.readcyclecounter", "i8", 0)
        b.write(b.op("add", b.read(counter, "i8"), b.op("sub", now, b.read(last, "i8"))), counter)
        b.write(now, last)
