"""A stateless graph with a bounded cache of plans, one for each set of input shapes."""

from __future__ import annotations

import threading
import time
from collections.abc import Hashable, Sequence

from neurun.compiler.pipeline import Compiler
from neurun.compiler.specializing import PendingLoop, Specialized
from neurun.errors import LoopTimeout
from neurun.ir.graph import Graph
from neurun.ir.types import Array, Shape
from neurun.ir.value import Value, constant
from neurun.ops.control import truth
from neurun.runtime.executors import LinearExecutor

_CACHED_PLANS = 64


class Program:
    """The inputs at the positions `needed` are compiled in as constants."""

    def __init__(self, graph: Graph, compiler: Compiler, needed: Sequence[int] = ()) -> None:
        self.graph, self._compiler, self._needed = graph, compiler, needed
        self._variants: dict[Hashable, Variant] = {}
        self._compiling = threading.Lock()

    def variant(self, shapes: Sequence[Shape], contents: Sequence[Array] = ()) -> Variant:
        key = (*shapes, *[array.tobytes() for array in contents])
        with self._compiling:
            variant = self._variants.pop(key, None) or self._compile(shapes, contents)
            self._variants[key] = variant
            if len(self._variants) > _CACHED_PLANS:
                del self._variants[next(iter(self._variants))]
        return variant

    def _compile(self, shapes: Sequence[Shape], contents: Sequence[Array]) -> Variant:
        inputs = [Value(v.type.with_shape(*shape), v.name) for v, shape in zip(self.graph.inputs, shapes, strict=True)]
        for position, array in zip(self._needed, contents, strict=True):
            inputs[position] = constant(array.copy(), inputs[position].element)
        return Variant(self._compiler.specialize(self.graph, inputs), self._compiler)

    def run(self, arrays: Sequence[Array], deadline: float | None = None) -> list[Array]:
        """`arrays` are C-contiguous, aligned, and of the inputs' dtypes."""
        program: Program | None = self
        results = list(arrays)
        while program is not None:
            needed = program._needed
            variant = program.variant([array.shape for array in results], [results[i] for i in needed])
            results = variant.run_head([array for i, array in enumerate(results) if i not in needed])
            results += variant.run_loops(results, deadline)
            program = variant.tail
        return results


class Variant:
    """A program at one set of shapes: a plan, then whatever had to wait for its results."""

    def __init__(self, specialized: Specialized, compiler: Compiler) -> None:
        self.plan = compiler.plan(specialized.head)
        self.tail = Program(specialized.tail, compiler, specialized.needed) if specialized.tail else None
        self._crossing = specialized.head.outputs
        self._loops = [_Loop(loop, compiler) for loop in specialized.loops]
        self._idle = [LinearExecutor(self.plan)]

    def run_head(self, arrays: Sequence[Array]) -> list[Array]:
        try:
            executor = self._idle.pop()
        except IndexError:
            executor = LinearExecutor(self.plan)
        try:
            return executor.run(arrays)
        finally:
            self._idle.append(executor)

    def run_loops(self, results: Sequence[Array], deadline: float | None) -> list[Array]:
        known = dict(zip(self._crossing, results, strict=True))
        return [array for loop in self._loops for array in loop.run(known, deadline)]


class _Loop:
    def __init__(self, loop: PendingLoop, compiler: Compiler) -> None:
        self._inputs, self._seconds = loop.inputs, compiler.limits.loop_seconds
        self._condition, self._body = Program(loop.op.condition, compiler), Program(loop.op.body, compiler)

    def run(self, known: dict[Value, Array], deadline: float | None) -> list[Array]:
        deadline = deadline or time.monotonic() + self._seconds
        carried = [known[value] if value.data is None else value.data for value in self._inputs]
        while truth(self._condition.run(carried, deadline)[0]):
            if time.monotonic() > deadline:
                raise LoopTimeout(
                    f"a While loop ran for more than {self._seconds:g} s",
                    remedy="pass limits=Limits(loop_seconds=...) if it is meant to",
                )
            carried = self._body.run(carried, deadline)
        return carried
