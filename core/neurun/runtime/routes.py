"""Deciding how inputs of given shapes are run: as the model stands, or as a batch of its single samples."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from neurun.backend import HOST, Backend
from neurun.compiler.batching import batch_graph, batched_shape
from neurun.compiler.costs import macs
from neurun.compiler.pipeline import Compiler
from neurun.compiler.plan import Plan, peak_bytes
from neurun.compiler.specializing import Specialized
from neurun.errors import InputError, Invalid
from neurun.ir.graph import Graph
from neurun.ir.types import Array, DType, Shape
from neurun.runtime.buckets import Buckets, PaddedRun
from neurun.runtime.cache import Cache
from neurun.runtime.interface import TensorInfo, shape_text
from neurun.runtime.program import LoopClock, Program, Toolchain, Variant, placeholders
from neurun.runtime.tensors import wrong_shape

# A batch that needs more memory than this gains nothing over running its samples in turn.
_MOST_BATCHED_BYTES = 1 << 30
# Multiply-adds in one sample, from which neither starting the threads nor fetching the weights counts for much.
_MACS_PER_THREAD = 20_000_000
_MACS_PER_WEIGHT_BYTE = 16


class SampleLoop:
    """Runs the samples one by one, and joins their results along axis 0."""

    def __init__(self, single: Route, varying: Sequence[int], count: int) -> None:
        self._single, self._varying, self._count = single, varying, count
        self.nbytes: int = single.nbytes
        self.tail: Program | None = single.tail
        self.results: list[tuple[Shape, DType]] = [
            (batched_shape(shape, count), dtype) for shape, dtype in single.results
        ]

    def execute(self, arrays: tuple[Array, ...]) -> None:
        inputs = len(arrays) - len(self.results)
        outputs = [
            array.reshape(self._count, *shape)
            for array, (shape, _) in zip(arrays[inputs:], self._single.results, strict=True)
        ]
        for row in range(self._count):
            self._single.execute((*self._sample(arrays[:inputs], row), *[array[row, ...] for array in outputs]))

    def compute(self, inputs: Sequence[Array], clock: LoopClock) -> list[Array]:
        samples = [self._single.compute(self._sample(inputs, row), clock) for row in range(self._count)]
        results = []
        for parts in zip(*samples, strict=True):
            if len(shapes := {part.shape for part in parts}) > 1:
                raise InputError(
                    f"the samples of this batch give outputs of unlike shapes, {', '.join(map(shape_text, shapes))}",
                    "run them one by one",
                )
            results.append(np.stack(parts).reshape(batched_shape(parts[0].shape, self._count)))
        return results

    def _sample(self, inputs: Sequence[Array], row: int) -> list[Array]:
        return [array[row : row + 1] if i in self._varying else array for i, array in enumerate(inputs)]

    def plans(self) -> list[Plan]:
        return self._single.plans()


Route = Variant | SampleLoop | PaddedRun


def _specialize(graph: Graph, compiler: Compiler, shapes: Sequence[Shape]) -> Specialized:
    for value in (inputs := placeholders(graph, shapes)):
        compiler.limits.check("tensor_bytes", value.type.nbytes, f"the size in bytes of input {value}")
    return compiler.specialize(graph, inputs)


def _keeps_busy(sample: Graph, backends: Iterable[Backend]) -> bool:
    """Whether one sample is work enough that a batch would run hardly any faster than a loop."""
    work = sum(map(macs, sample.nodes))
    weights = sum(value.type.nbytes for value in sample.read_counts if value.data is not None)
    on_processor = all(b.memory is HOST and work >= _MACS_PER_THREAD * b.threads for b in backends)
    return on_processor and work >= _MACS_PER_WEIGHT_BYTE * weights


class Router:
    """`graph` is stateless: the model's states follow its `inputs`, and their updates follow its `outputs`."""

    def __init__(
        self, graph: Graph, inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo], toolchain: Toolchain
    ) -> None:
        self._inputs, self._outputs, self._toolchain = inputs, outputs, toolchain
        self._specialize = partial(_specialize, graph, toolchain.compiler)
        self._varying = [position for position, info in enumerate(inputs) if info.may_be_batched]
        self._buckets = Buckets(inputs, self._specialize, toolchain)
        self._routes: Cache[Route] = Cache()
        self._has_batched = False

    def route(self, shapes: Sequence[Shape]) -> Route:
        return self._routes.get(tuple(shapes), lambda: self._new_route(shapes))

    def _new_route(self, shapes: Sequence[Shape]) -> Route:
        given = list(zip(self._inputs, shapes, strict=False))
        for info, shape in given:
            if not info.admits(shape, first_axis=int(info.may_be_batched)):
                raise wrong_shape(info, shape)
        obstacle = self._obstacle_to_batching(shapes)
        if misfits := [(info, shape) for info, shape in given if not info.admits(shape)]:
            if obstacle:
                raise InputError(wrong_shape(*misfits[0]).cause, obstacle)
            return self._batch(self._specialize(self._of_one_sample(shapes)), shapes)
        padded = self._buckets.route(shapes)
        if padded and (obstacle or self._are_declared([shape for shape, _ in padded.results])):
            return padded
        try:
            specialized = self._specialize(shapes)
        except Invalid as error:
            if not obstacle and (single := self._single_if_valid(shapes)):
                return self._batch(single, shapes)
            if not all(info.is_static for info in self._inputs):
                error.locate(f"with inputs of shape {', '.join(shape_text(shape) for _, shape in given)}")
            raise
        # A reshape to [1, -1] takes a whole batch without complaint, and runs its samples together.
        if not obstacle and self._breaks_outputs(specialized):
            single = self._single_if_valid(shapes)
            if single and not self._breaks_outputs(single):
                return self._batch(single, shapes)
        return Variant(specialized, self._toolchain)

    def _obstacle_to_batching(self, shapes: Sequence[Shape]) -> str | None:
        counts = {self._inputs[position].name: shapes[position][0] for position in self._varying}
        if len(shapes) > len(self._inputs):
            return "a model with state takes one sample at a time: use a session for each stream"
        if len(set(counts.values())) != 1:
            return f"a batch needs as many samples of each input, but has {counts}"
        return "a batch needs at least one sample" if max(counts.values()) < 2 else None

    def _of_one_sample(self, shapes: Sequence[Shape]) -> list[Shape]:
        return [(1, *shape[1:]) if i in self._varying else shape for i, shape in enumerate(shapes)]

    def _single_if_valid(self, shapes: Sequence[Shape]) -> Specialized | None:
        try:
            return self._specialize(self._of_one_sample(shapes))
        except Invalid:
            return None

    def _breaks_outputs(self, specialized: Specialized) -> bool:
        return not specialized.tail and not self._are_declared([value.shape for value in specialized.head.outputs])

    def _are_declared(self, results: Sequence[Shape]) -> bool:
        return all(info.admits(shape, first_axis=1) for info, shape in zip(self._outputs, results, strict=False))

    def _batch(self, single: Specialized, shapes: Sequence[Shape]) -> Route:
        count, compiler = shapes[self._varying[0]][0], self._toolchain.compiler
        if not single.tail:
            for info, value in zip(self._outputs, single.head.outputs, strict=True):
                compiler.limits.check("tensor_bytes", count * value.type.nbytes, f"the size in bytes of {info.name!r}")
            graph = compiler.optimize(single.head)
            room = min(_MOST_BATCHED_BYTES, compiler.limits.tensor_bytes, compiler.limits.memory_bytes)
            # Many programs only ever use one batch size, so the first has a plan even if that gains little.
            pays = not (self._has_batched and _keeps_busy(graph, compiler.backends.values()))
            if pays and count * peak_bytes(graph) <= room and (batched := batch_graph(graph, self._varying, count)):
                self._has_batched = True
                return Variant(Specialized(batched), self._toolchain)
        return SampleLoop(self.route(self._of_one_sample(shapes)), self._varying, count)
