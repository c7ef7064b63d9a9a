"""Running a chain of jobs depth-first: each row is computed just before it is needed, and kept only that long."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from neurun.plugin import plan_memory
from neurun_acl_neon.jobs import Invocation, Job
from neurun_acl_neon.views import Buffer, Ref

Block = tuple[Buffer, int]

# Pieces of a buffer that has no natural rows.
_DEFAULT_BLOCKS = 512


@dataclass(eq=False)
class Task:
    """Calls for one thread. The blocks in `slots` lie at those offsets in its own `pool`."""

    calls: list[tuple[Job, Invocation]]
    slots: dict[Block, int] = field(default_factory=dict)
    pool: Buffer = field(default_factory=lambda: Buffer(0))

    def locate(self, ref: Ref) -> tuple[Buffer, int]:
        buffer = ref.buffer
        if self.slots and buffer.block:
            block = ref.low // buffer.block
            if (slot := self.slots.get((buffer, block))) is not None:
                return self.pool, slot + ref.offset - block * buffer.block
        return buffer, ref.offset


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
        self._ringed = {buffer for buffer in private if buffer.block}
        self._written = {buffer for job in chain for buffer in job.writes}
        self._writers: dict[Block, list[_Unit]] = {}
        self._units = {job: self._cut(job) for job in chain}
        self._results = [job for job in chain if not private.issuperset(job.writes)]
        self.repetition, self.is_safe = 1.0, True

    def _cut(self, job: Job) -> list[_Unit]:
        assert job.grain is not None
        units, written = [], []
        for start in range(0, job.units, job.grain):
            stop = min(start + job.grain, job.units)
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
            if isinstance(word, Ref) and (buffer := word.buffer) in self._written:
                size = buffer.block or -(-buffer.size // _DEFAULT_BLOCKS)
                first, last = word.low // size, (word.high - 1) // size
                if first != last:
                    self._ringed.discard(buffer)
                blocks += [(buffer, index) for index in range(first, last + 1)]
        return blocks

    def tasks(self, count: int) -> list[Task]:
        orders = [order for part in range(count) if (order := self._order(part, count))]
        total = sum(job.cycles for job in self._units)
        self.repetition = (
            max(sum(unit.cycles for unit in order) for order in orders) * count / total if count > 1 else 1
        )
        exposed = [
            u for order in orders for u in order if not u.job.repeatable and not self._ringed.issuperset(u.job.writes)
        ]
        self.is_safe = len(exposed) == len(set(exposed))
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
        sizes = {block: block[0].block for unit in order for block in unit.blocks if block[0] in self._ringed}
        layout = plan_memory((unit.blocks for unit in order), sizes)
        return Task([(unit.job, call) for unit in order for call in unit.calls], layout.offsets, Buffer(layout.size))
