"""Stateless graphs compiled for concrete shapes, and what they leave until the run has computed its values."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from neurun.compiler.blame import blame
from neurun.compiler.pipeline import Compiler
from neurun.compiler.plan import Plan
from neurun.compiler.specializing import PendingLoop, Specialized
from neurun.errors import LoopTimeout
from neurun.ir.graph import Graph
from neurun.ir.types import Array, DType, Shape
from neurun.ir.value import Value, constant
from neurun.ops.control import truth
from neurun.runtime.cache import Cache
from neurun.runtime.executors import Executor
from neurun.runtime.forking import COMPILING


class Toolchain(NamedTuple):
    compiler: Compiler
    executor: Executor


class LoopClock(NamedTuple):
    """Each outermost loop may take `seconds`; the loops inside it share its `deadline`."""

    seconds: float
    deadline: float | None = None


def placeholders(graph: Graph, shapes: Sequence[Shape]) -> list[Value]:
    return [Value(v.type.with_shape(*shape), v.name) for v, shape in zip(graph.inputs, shapes, strict=True)]


class Variant:
    """A graph at one set of shapes: a plan, then whatever had to wait for its results.

    Arrays given to it are C-contiguous, aligned, and of the inputs' types.
    """

    def __init__(self, specialized: Specialized, toolchain: Toolchain, rewrite: bool = True) -> None:
        head = specialized.head
        # What goes straight from the inputs to the tail needs no copy.
        computed = [value for value in head.outputs if value not in head.inputs] if specialized.tail else head.outputs
        self.plan = toolchain.compiler.plan(Graph(head.inputs, computed) if specialized.tail else head, rewrite)
        self.nbytes = self.plan.nbytes
        self.results: list[tuple[Shape, DType]] = [(value.shape, value.dtype) for value in self.plan.graph.outputs]
        self.tail = Program(specialized.tail, toolchain, specialized.needed) if specialized.tail else None
        positions = {value: position for position, value in enumerate((*head.inputs, *computed))}
        self._crossing = [positions[value] for value in head.outputs]
        self._loops = [_Loop(loop, positions, toolchain) for loop in specialized.loops]
        self._executor = toolchain.executor
        self._idle = [self._executor(self.plan)]

    def execute(self, arrays: tuple[Array, ...]) -> None:
        """Run the plan alone, from its inputs into its outputs. Any number of threads may do so at once."""
        try:
            execute = self._idle.pop()
        except IndexError:
            with COMPILING:
                execute = self._executor(self.plan)
        try:
            execute(arrays)
        except Exception as error:
            blame([partition.backend for partition in self.plan.partitions], "run the model", error)
        finally:
            self._idle.append(execute)

    def compute(self, inputs: Sequence[Array], clock: LoopClock) -> list[Array]:
        """The graph's outputs, as new arrays."""
        variant, results = self, self._advance(inputs, clock)
        while variant.tail:
            variant, inputs = variant.tail.select(results)
            results = variant._advance(inputs, clock)
        return results

    def _advance(self, inputs: Sequence[Array], clock: LoopClock) -> list[Array]:
        results = [np.empty(shape, dtype) for shape, dtype in self.results]
        arrays = (*inputs, *results)
        if results:
            self.execute(arrays)
        if self.tail:
            results = [arrays[position] for position in self._crossing]
            for loop in self._loops:
                results += loop.run(arrays, clock)
        return results

    def plans(self) -> list[Plan]:
        """Its own, and those that ran after it most recently."""
        plans, pending = [], [self]
        while pending:
            variant = pending.pop()
            plans.append(variant.plan)
            later = [*(program for loop in variant._loops for program in (loop.entry, loop.turn)), variant.tail]
            pending += [program.recent for program in reversed(later) if program and program.recent]
        return plans


class Program:
    """A graph whose shapes the run decides. The inputs at the positions `needed` are compiled in as constants."""

    def __init__(self, graph: Graph, toolchain: Toolchain, needed: Sequence[int] = ()) -> None:
        self._graph, self._toolchain, self._needed = graph, toolchain, needed
        self._fed = [position for position in range(len(graph.inputs)) if position not in needed]
        self._variants: Cache[Variant] = Cache()
        self.recent: Variant | None = None

    def select(self, arrays: Sequence[Array]) -> tuple[Variant, list[Array]]:
        """The variant for these arrays, and those of them that it takes."""
        key = (*[array.shape for array in arrays], *[arrays[position].tobytes() for position in self._needed])
        self.recent = variant = self._variants.get(key, lambda: self._compile(arrays))
        return variant, [arrays[position] for position in self._fed]

    def _compile(self, arrays: Sequence[Array]) -> Variant:
        inputs = placeholders(self._graph, [array.shape for array in arrays])
        for position in self._needed:
            inputs[position] = constant(arrays[position], inputs[position].element)
        return Variant(self._toolchain.compiler.specialize(self._graph, inputs), self._toolchain)

    def compute(self, arrays: Sequence[Array], clock: LoopClock) -> list[Array]:
        variant, inputs = self.select(arrays)
        return variant.compute(inputs, clock)


class _Loop:
    """A While that the host drives. Each turn is one program: the body, then the condition on what it gives.

    What the body hands on unchanged is never copied, and stays a constant if it came as one.
    """

    def __init__(self, loop: PendingLoop, positions: Mapping[Value, int], toolchain: Toolchain) -> None:
        condition, body = loop.op.condition, loop.op.body
        self._inputs, self._positions = loop.inputs, positions
        self._changing = [i for i, value in enumerate(body.inputs) if body.outputs[i] is not value]
        self._fed = [i for i, value in enumerate(loop.inputs) if value.data is None or i in self._changing]
        before = [Value(body.inputs[i].type) if i in self._fed else value for i, value in enumerate(loop.inputs)]
        after, fed = body.apply(*before), [before[i] for i in self._fed]
        self.entry = Program(Graph(fed, condition.apply(*before)), toolchain)
        self.turn = Program(Graph(fed, [*condition.apply(*after), *(after[i] for i in self._changing)]), toolchain)

    def run(self, known: Sequence[Array], clock: LoopClock) -> list[Array]:
        carried = [known[self._positions[value]] if value.data is None else value.data for value in self._inputs]
        (going,) = self.entry.compute([carried[i] for i in self._fed], clock)
        while truth(going):
            if clock.deadline and time.monotonic() > clock.deadline:
                raise LoopTimeout(
                    f"a While loop ran for more than {clock.seconds:g} s",
                    remedy="pass limits=Limits(loop_seconds=...) if it is meant to",
                )
            going, *changed = self.turn.compute([carried[i] for i in self._fed], clock)
            for position, array in zip(self._changing, changed, strict=True):
                carried[position] = array
            if clock.deadline is None:
                # Only now, since the first turn may have had to compile.
                clock = LoopClock(clock.seconds, time.monotonic() + clock.seconds)
        return carried
