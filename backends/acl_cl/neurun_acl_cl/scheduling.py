"""From a partition to kernels: what is computed where it is read, what is a mere view, and what gets a launch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from neurun import ops
from neurun.plugin import Graph, Group, Operation, Value, group_nodes, sizes
from neurun_acl_cl.codegen.code import Code, Compute, Kernel, Lanes
from neurun_acl_cl.codegen.index import Index
from neurun_acl_cl.codegen.traits import Traits
from neurun_acl_cl.kernels import heads
from neurun_acl_cl.kernels.head import Head, Target, mapped
from neurun_acl_cl.kernels.movement import read_broadcast

# These bound a kernel's length and its number of arguments.
_MOST_READS = 32
_MOST_GROUPS = 16
_MOST_FOLLOWERS = 4


class Option(NamedTuple):
    cost: float
    """Estimated cycles, or measured seconds."""
    make: Callable[[], Kernel]


Chooser = Callable[[Sequence[Option]], Option]
"""Picks one of several ways to write a kernel, and gives it with its cost."""

Tracker = Callable[[Sequence[Any]], Iterable[Any]]
"""May show progress through a sequence."""


class Launch(NamedTuple):
    kernel: Kernel
    nodes: tuple[str, ...]


@dataclass(eq=False)
class _Job:
    """A group, and the groups that it computes on the spot."""

    group: Group
    head: Head
    output: Value
    inlined: list[_Job] = field(default_factory=list)
    followers: list[_Job] = field(default_factory=list)
    """Elementwise groups that it computes from its output as it stores that."""

    @property
    def operands(self) -> tuple[Value, ...]:
        """What the tail reads, apart from the head's result."""
        return self.group.operands[bool(self.group.head) :]

    @property
    def reads(self) -> int:
        own = max(self.head.reads, len(self.head.streamed)) + len(self.operands)
        return own + sum(job.reads - 1 for job in self.inlined)

    @property
    def traffic(self) -> int:
        """The bytes of the tensors that its kernel touches."""
        family = list(self.family())
        read = {value for job in family for value in job.group.inputs} - {job.output for job in family}
        return sum(sizes.estimate(value.type.nbytes) for value in (*read, self.output))

    @property
    def only_moves(self) -> bool:
        """Whether it moves whole rows of one tensor, and at most scales them."""
        if self.group.head:
            cheap = self.head.moves_rows
        else:
            cheap = len(self.group.nodes) == len(self.operands) == 1 and _is_multiplication(self.group.nodes[0].op)
        return cheap and all(job.only_moves for job in self.inlined)

    def family(self) -> Iterator[_Job]:
        for job in self.inlined:
            yield from job.family()
        yield self

    def node_names(self) -> tuple[str, ...]:
        return tuple(node.name for job in (*self.family(), *self.followers) for node in job.group.nodes)

    def compute(self, code: Code, index: Index, width: int) -> Lanes:
        assert self.head.compute is not None
        return self.tail(code, index, width, self.head.compute(code, index, width))

    def tail(self, code: Code, index: Index, width: int, results: Lanes) -> Lanes:
        if self.group.formula is None:
            return results
        operands = [read_broadcast(code, value, self.output, index, width) for value in self.operands]
        lanes = code.apply(self.group.formula, *([results] if self.group.head else []), *operands)
        return lanes * (width // len(lanes))

    def store(self, code: Code, index: Index, results: Lanes) -> None:
        lanes = self.tail(code, index, len(results), results)
        code.write(self.output, index, lanes)
        for follower in self.followers:
            assert follower.group.formula is not None
            code.write(follower.output, index, code.apply(follower.group.formula, lanes))


def _is_multiplication(op: Operation) -> bool:
    return isinstance(op, ops.Binary) and op.function == "mul"


# An elementwise group has nothing before its tail.
_NO_HEAD = Head(lambda code, index, width: [""] * width, reads=0)


class _Scheduler:
    def __init__(self, partition: Graph, traits: Traits) -> None:
        self._partition, self._traits = partition, traits
        self._jobs: dict[Value, _Job] = {}
        self._views: dict[Value, Value] = {}
        for group in group_nodes(partition, self._takes_tail):
            job = _Job(group, heads(group.head, traits) if group.head else _NO_HEAD, group.outputs[0])
            for made, head in job.head.before:
                assert group.head is not None
                self._jobs[made] = _Job(Group((group.head,), group.head), head, made)
            self._inline_into(job)
            if not self._becomes_view(job):
                self._jobs[job.output] = job
        self._narrowed = self._tensors_to_narrow() if traits.float16 else set()

    def _tensors_to_narrow(self) -> set[Value]:
        """Those that a product makes or multiplies. Others may be positions or sums of squares, which need float32.

        So does what a softmax reads, since masks hold the least float32.
        """
        near_products, kept = set(), {*self._partition.inputs, *self._partition.outputs}
        for job in self._jobs.values():
            if job.group.head and isinstance(job.group.head.op, ops.Product):
                near_products |= {job.output, *job.group.head.inputs[:2]}
        for node in self._partition.nodes:
            if isinstance(node.op, ops.Softmax):
                kept.add(node.inputs[0])
            elif isinstance(node.op, ops.Reinterpret):
                kept |= {*node.inputs, *node.outputs}
        holders = {self._views.get(v, v) for v in near_products} - {self._views.get(v, v) for v in kept}
        return {value for value in holders if value.dtype == "float32" and value.data is None}

    def _takes_tail(self, group: Group) -> bool:
        """An operation that can be inlined leaves the tail to one that cannot."""
        return group.head is None or heads(group.head, self._traits).candidates is not None

    def launches(self, choose: Chooser, track: Tracker) -> list[Launch]:
        chosen: dict[_Job, Option] = {}
        for job in track(list(self._jobs.values())):
            chosen[job] = choose(self._options(job))
            feeder = self._sole_producer(job, job.head.fed) if job.head.fed else None
            if feeder and self._traits.gpu:
                job.inlined.append(feeder)
                together = choose(self._options(job, feeder.reads))
                if together.cost < chosen[job].cost + chosen[feeder].cost:
                    chosen[job] = together
                    del chosen[feeder]
                else:
                    job.inlined.pop()
        for job in list(chosen):
            if (leader := self._leader(job)) and leader in chosen:
                leader.followers.append(job)
                del chosen[job]
        return [Launch(option.make(), job.node_names()) for job, option in chosen.items()]

    def _leader(self, job: _Job) -> _Job | None:
        """The job whose output is all that an elementwise `job` reads."""
        if job.group.head or len(job.operands) != 1 or not (leader := self._jobs.get(job.operands[0])):
            return None
        return leader if leader.output.shape == job.output.shape and len(leader.followers) < _MOST_FOLLOWERS else None

    def _sole_producer(self, job: _Job, value: Value) -> _Job | None:
        """The job that makes `value`, if it can be inlined and has no other reader."""
        producer, reads = self._jobs.get(value), sum(node.inputs.count(value) for node in job.group.nodes)
        alone = reads == self._partition.read_counts[value] and job.group.inputs.count(value) == 1
        return producer if producer and producer.head.compute and alone else None

    def _inline_into(self, job: _Job) -> None:
        whole_operands = (value for value in job.operands if value.type.size == job.output.type.size)
        for value in (*job.head.streamed, *job.head.addressed, *whole_operands):
            producer = self._sole_producer(job, value)
            if not producer or producer.head.candidates or (value in job.head.addressed and not producer.only_moves):
                continue
            if job.reads + producer.reads <= _MOST_READS and len([*job.family(), *producer.family()]) <= _MOST_GROUPS:
                job.inlined.append(self._jobs.pop(value))

    def _becomes_view(self, job: _Job) -> bool:
        (node, *others), ends = job.group.nodes, (*self._partition.inputs, *self._partition.outputs)
        if others or job.inlined or not isinstance(node.op, ops.Reshape | ops.Reinterpret):
            return False
        holder = self._views.get(node.inputs[0], node.inputs[0])
        if job.output not in ends:
            self._views[job.output] = holder
        elif holder in ends or holder.data is not None:
            return False
        else:
            # The partition's output lends its buffer to the value that it is a view of.
            self._views |= {value: job.output for value, held in self._views.items() if held is holder}
            self._views[holder] = job.output
        return True

    def _options(self, job: _Job, fed_reads: int = 0) -> list[Option]:
        target, head = Target(self._traits, job.output, job.store, job.traffic, fed_reads), job.head
        inlined: dict[Value, Compute] = {member.output: member.compute for member in job.family() if member is not job}

        def written(write: Callable[[Code], None]) -> Callable[[], Kernel]:
            return lambda: Code(self._traits, self._views, inlined, self._narrowed).kernel(write)

        if head.candidates:
            candidates = head.candidates(target)
        else:
            assert head.compute is not None
            candidates = [mapped(head.compute, target, job.reads)]
        return sorted((Option(cycles, written(write)) for cycles, write in candidates), key=lambda o: o.cost)


def best_guess(options: Sequence[Option]) -> Option:
    return options[0]


def schedule(partition: Graph, traits: Traits, choose: Chooser = best_guess, track: Tracker = iter) -> list[Launch]:
    return _Scheduler(partition, traits).launches(choose, track)
