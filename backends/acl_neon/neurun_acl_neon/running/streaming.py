"""Running a chain of jobs depth-first: each row is computed just before it is needed, and kept only that long."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from neurun.plugin import plan_memory
from neurun_acl_neon.jobs import Invocation, Job
from neurun_acl_neon.views import FLAT_GRAIN, Buffer, Ref

Block = tuple[Buffer, int]

# Pieces of a buffer that has no natural rows.
_DEFAULT_BLOCKS = 512


@dataclass(eq=False)
class Task:
    """Calls for one thread. The blocks in `slots` lie at those offsets in its own `pool`."""

    calls: list[tuple[Job, Invocation]]
    slots: dict[Block, int] = field(default_factory=dict)
    pool: Buffer = field(default_factory=lambda: Buffer(0))
    block_bytes: dict[Buffer, int] = field(default_factory=dict)

    def piece(self, index: int, count: int) -> Task:
        return replace(
            self, calls=self.calls[len(self.calls) * index // count : len(self.calls) * (index + 1) // count]
        )

    @cached_property
    def touched(self) -> dict[Buffer, set[tuple[int, int]]]:
        """The stretches of bytes that the calls touch, apart from constants. Without a grain, whole buffers."""
        touched: dict[Buffer, set[tuple[int, int]]] = {self.pool: {(0, self.pool.size)}} if self.slots else {}
        for job, call in self.calls:
            for word in call.words:
                if isinstance(word, Ref) and (buffer := word.buffer).data is None and buffer not in self.block_bytes:
                    touched.setdefault(buffer, set()).add(word[2:] if job.grain else (0, buffer.size))
        return touched

    def spans(self) -> Iterator[tuple[Buffer, int, int, bool]]:
        """For each buffer: the first byte touched, the end, and whether any is written."""
        written = {buffer for job in {job for job, _ in self.calls} for buffer in job.writes}
        for buffer, stretches in self.touched.items():
            yield buffer, min(stretches)[0], max(high for _, high in stretches), buffer in written

    def pooled(self, ref: Ref) -> Ref:
        """The same reference, into the pool if its buffer is held there."""
        size = self.block_bytes.get(ref.buffer)
        if size is None:
            return ref
        block = ref.low // size
        return Ref(self.pool, self.slots[ref.buffer, block] + ref.offset - block * size, 0, self.pool.size)


@dataclass(eq=False)
class _Unit:
    job: Job
    calls: list[Invocation]
    cycles: float
    blocks: list[Block]
    needs: list[_Unit]


class Stream:
    """`private` buffers are touched by no job outside the chain."""

    def __init__(self, chain: Sequence[Job], private: set[Buffer]) -> None:
        self._ringed = set(private)
        self._flat = all(job.by_pixel for job in chain)
        self._block_bytes = {
            buffer: buffer.pixel_bytes * (FLAT_GRAIN if self._flat else buffer.row)
            or -(-buffer.size // _DEFAULT_BLOCKS)
            for job in chain
            for buffer in job.writes
        }
        self._writers: dict[Block, list[_Unit]] = {}
        self._units = {job: self._cut(job) for job in chain}
        self._results = [job for job in chain if not private.issuperset(job.writes)]

    def _cut(self, job: Job) -> list[_Unit]:
        assert job.grain is not None
        units, written, step = [], [], FLAT_GRAIN if self._flat else job.grain
        for start in range(0, job.units, step):
            stop = min(start + step, job.units)
            calls = job.calls(start, stop)
            blocks = list(dict.fromkeys(block for call in calls for block in self._blocks(call)))
            needs = [unit for block in blocks if block[0] in job.reads for unit in self._writers.get(block, ())]
            units.append(_Unit(job, calls, job.cycles * (stop - start) / job.units, blocks, needs))
            written += [(block, units[-1]) for block in blocks if block[0] in job.writes]
        for block, unit in written:
            self._writers.setdefault(block, []).append(unit)
        return units

    def _blocks(self, call: Invocation) -> list[Block]:
        blocks = []
        for word in call.words:
            if isinstance(word, Ref) and (size := self._block_bytes.get(buffer := word.buffer)):
                first, last = word.low // size, (word.high - 1) // size
                if first != last:
                    self._ringed.discard(buffer)
                blocks += [(buffer, index) for index in range(first, last + 1)]
        return blocks

    def tasks(self, count: int, most_work: float) -> list[Task] | None:
        """None if a task would do over `most_work` times its share, or if two would get in each other's way."""
        orders = [order for part in range(count) if (order := self._order(part, count))]
        if count > 1:
            share = sum(job.cycles for job in self._units) / count
            if max(sum(unit.cycles for unit in order) for order in orders) > most_work * share:
                return None
            units = [unit for order in orders for unit in order if not unit.job.repeatable]
            exposed = [unit for unit in units if not self._ringed.issuperset(unit.job.writes)]
            if len(exposed) > len(set(exposed)):
                return None
        return [self._task(order) for order in orders]

    def _order(self, part: int, count: int) -> list[_Unit]:
        """This part's band of every result, advancing through all of them at the same pace."""
        wanted: list[tuple[float, _Unit]] = []
        for job in self._results:
            units = self._units[job]
            band = range(len(units) * part // count, len(units) * (part + 1) // count)
            wanted += [((index + 1) / len(units), units[index]) for index in band]
        done: dict[_Unit, None] = {}

        def pull(unit: _Unit) -> None:
            if unit not in done:
                for need in unit.needs:
                    pull(need)
                done[unit] = None

        for _, unit in sorted(wanted, key=lambda pair: pair[0]):
            pull(unit)
        return list(done)

    def _task(self, order: Sequence[_Unit]) -> Task:
        sizes = {
            block: self._block_bytes[block[0]] for unit in order for block in unit.blocks if block[0] in self._ringed
        }
        layout = plan_memory((unit.blocks for unit in order), sizes)
        calls = [(unit.job, call) for unit in order for call in unit.calls]
        return Task(calls, layout.offsets, Buffer(layout.size), {b: self._block_bytes[b] for b in self._ringed})
