"""One way into a model: a signature, with a choice of outputs. It checks the caller's arrays and launches a plan."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from numbers import Real

from numpy import empty, ndarray

from neurun.compiler.plan import Plan
from neurun.compiler.specializing import Specialized
from neurun.errors import InputError, Invalid
from neurun.ir.graph import Graph
from neurun.ir.types import Array, Shape, TensorType
from neurun.ir.value import Value, constant
from neurun.limits import LOOP_SECONDS
from neurun.runtime.batches import SampleLoop, widened
from neurun.runtime.cache import Cache
from neurun.runtime.executable import Launch, Toolchain
from neurun.runtime.executors import Execute
from neurun.runtime.interface import Dimensions, TensorInfo, input_infos, named_values, output_infos, shape_text
from neurun.runtime.plan_cache import PlanCache
from neurun.runtime.shortcuts import Slot, destinations, ready_arrays, ready_outputs
from neurun.runtime.state import SessionState
from neurun.runtime.symbols import Input
from neurun.runtime.tensors import (
    READABLE,
    Tensors,
    in_order,
    readable,
    require_apart,
    require_room,
    shapes_in_order,
    writable,
    wrong_shape,
)

Outputs = dict[str, Array]

_MOST_REMEMBERED = 256

_Shortcut = tuple[Sequence[Slot], Sequence[Slot], Execute]
"""The inputs and outputs of a run whose shapes are all known beforehand, and what executes it."""


class Entry:
    """`outputs` and `shapes` are as for Session. Any number of threads may share one."""

    def __init__(
        self,
        graph: Graph,
        outputs: Sequence[str] | None,
        shapes: Mapping[str, Dimensions | None],
        toolchain: Toolchain,
        state: SessionState,
    ) -> None:
        results = named_values(graph, outputs)
        self.inputs, self.outputs = input_infos(graph, shapes), output_infos(graph, results, shapes)
        self._names = tuple(results)
        self._state, self._state_names = state, state.declare(graph)
        held = [state.value for state in graph.states]
        self._state_shapes = [value.shape for value in held] if all(v.type.is_concrete for v in held) else None
        self._graph, self._toolchain = graph, toolchain
        self._overriding: Cache[Entry] = Cache(toolchain.lock)
        self._with_inputs = partial(_with_inputs, graph, outputs, shapes, toolchain, state)
        stateless = Graph(
            [*graph.inputs, *held, *graph.defaults], [*results.values(), *(state.update for state in graph.states)]
        )
        inputs = [
            Input(value, TensorType(value.element, info.signature), _usual_shape(graph, value, info))
            for value, info in zip(graph.inputs, self.inputs, strict=True)
        ]
        inputs += [Input(state.value, state.value.type, state.initial.shape) for state in graph.states]
        self._varying = [position for position, info in enumerate(self.inputs) if info.may_be_batched]
        defaults = [constant(array, value.element) for value, array in graph.defaults.items()]
        specialize = partial(_specialize, stateless, defaults, self._varying, toolchain)
        self._plans = PlanCache(specialize, inputs, toolchain)
        self._baked_batches: set[tuple[Shape, ...]] = set()
        self._recent: Launch | None = None
        self._shortcut: _Shortcut | None = None
        self._one_to_one: tuple[Slot, Slot, Execute] | None = None

    def run(self, inputs: Tensors, out: Tensors = None, loop_seconds: float | None = None) -> Outputs:
        if loop_seconds is not None:
            return self._run_timed(inputs, out, loop_seconds)
        # One array in and one out is so common, and some models so small, that it is worth a path with no loop.
        if type(inputs) is ndarray and out is None and (pair := self._one_to_one):
            (_, shape, dtype), (name, result_shape, result_dtype), execute = pair
            if inputs.shape == shape and inputs.dtype is dtype and inputs.flags.num & READABLE == READABLE:
                result = empty(result_shape, result_dtype)
                execute((inputs, result))
                return {name: result}
        shortcut = self._shortcut
        if shortcut is None or (arrays := ready_arrays(inputs, shortcut[0], READABLE)) is None:
            return self._run_checked(inputs, out)
        _, results, execute = shortcut
        if out is None:
            outputs = {}
            for name, shape, dtype in results:
                outputs[name] = empty(shape, dtype)
        elif ready := ready_outputs(out, results, arrays):
            outputs = ready
        else:
            return self._run_checked(inputs, out)
        if self._state_names:
            self._state.step_in_place(self._state_names, execute, arrays, outputs.values())
        else:
            execute((*arrays, *outputs.values()))
        return outputs

    def _run_checked(self, inputs: Tensors, out: Tensors) -> Outputs:
        if overriding := self._overriding_entry(inputs):
            return overriding.run(inputs, out)
        arrays, targets = self._readable(inputs), self._writable(out)
        shortcut = self._find_shortcut([array.shape for array in arrays])
        if shortcut is None:
            outputs = self._compute(arrays, targets)
        else:
            _, results, execute = shortcut
            outputs = destinations(results, targets, arrays)
            self._call(execute, arrays, list(outputs.values()))()
        for name, target in targets.items():
            if outputs[name] is not target:
                target[...] = outputs[name]
        return outputs | targets

    def _run_timed(self, inputs: Tensors, out: Tensors, seconds: float) -> Outputs:
        if not isinstance(seconds, Real) or not float(seconds) >= 0:
            raise InputError(f"loop_seconds must be a time in seconds, got {seconds!r}", "math.inf lifts the limit")
        token = LOOP_SECONDS.set(seconds)
        try:
            return self.run(inputs, out)
        finally:
            LOOP_SECONDS.reset(token)

    def _overriding_entry(self, inputs: Tensors) -> Entry | None:
        """The entry that also takes those inputs with a default that are named here, if any is."""
        if not self._graph.defaults or not isinstance(inputs, Mapping):
            return None
        named = tuple(value for value in self._graph.defaults if value.name in inputs)
        return self._overriding.get(named, partial(self._with_inputs, named)) if named else None

    def bind(self, inputs: Tensors, out: Tensors) -> tuple[Callable[[], object], Outputs] | None:
        """A call that runs on the caller's own memory with no further check, if the arrays allow one."""
        if overriding := self._overriding_entry(inputs):
            return overriding.bind(inputs, out)
        targets = self._writable(out)
        shortcut = self._find_shortcut([array.shape for array in self._readable(inputs)])
        if shortcut is None:
            return None
        expected, results, execute = shortcut
        arrays = ready_arrays(inputs, expected, READABLE)
        if arrays is None or (outputs := ready_outputs(targets, results, arrays)) is None:
            return None
        # Views keep their shape and dtype whatever the caller does to the originals.
        return self._call(execute, [a.view() for a in arrays], [a.view() for a in outputs.values()]), outputs

    def _call(self, execute: Execute, inputs: Sequence[Array], outputs: Sequence[Array]) -> Callable[[], object]:
        if self._state_names:
            return partial(self._state.step_in_place, self._state_names, execute, inputs, outputs)
        return partial(execute, (*inputs, *outputs))

    def copy_inputs(self, inputs: Tensors) -> Outputs:
        if overriding := self._overriding_entry(inputs):
            return overriding.copy_inputs(inputs)
        return {info.name: array.copy() for info, array in zip(self.inputs, self._readable(inputs), strict=True)}

    def _readable(self, inputs: Tensors) -> list[Array]:
        return list(map(readable, in_order(inputs, self.inputs, "input"), self.inputs))

    def _writable(self, out: Tensors) -> Outputs:
        if out is None:
            return {}
        given = zip(self.outputs, in_order(out, self.outputs, "output", complete=False), strict=True)
        targets = {info.name: writable(array, info) for info, array in given if array is not None}
        require_apart(targets)
        return targets

    def _launch(self, shapes: Sequence[Shape]) -> Launch:
        """`shapes` are those of the inputs, then of the states."""
        misfit = None
        for info, shape in zip(self.inputs, shapes, strict=False):
            if not info.admits(shape):
                if not info.admits(shape, first_axis=int(info.may_be_batched)):
                    raise wrong_shape(info, shape)
                misfit = misfit or wrong_shape(info, shape)
        if misfit and (obstacle := self._obstacle_to_batching(shapes)):
            raise InputError(misfit.cause, obstacle)
        self._recent = launch = self._batch(shapes) if misfit else self._as_written(shapes)
        return launch

    def _as_written(self, shapes: Sequence[Shape]) -> Launch:
        key = tuple(shapes)
        if key not in self._baked_batches:
            try:
                return self._plans.launch(shapes)
            except Invalid as error:
                # Converters leave a batch free while a reshape has 1 baked in. Such a model has no other meaning.
                if self._obstacle_to_batching(shapes) or not self._is_valid(self._of_one_sample(shapes)):
                    if not all(info.is_static for info in self.inputs):
                        error.locate(f"with inputs of shape {self._described(shapes)}")
                    raise
            self._baked_batches = {*list(self._baked_batches)[:_MOST_REMEMBERED], key}
        return self._batch(shapes)

    def _is_valid(self, shapes: Sequence[Shape]) -> bool:
        with suppress(Invalid):
            return bool(self._plans.launch(shapes))
        return False

    def _described(self, shapes: Sequence[Shape]) -> str:
        pairs = list(zip(self.inputs, shapes, strict=False))
        named = {name: n for info, shape in pairs for name, n in zip(info.dimension_names, shape, strict=False) if name}
        names = ", ".join(f"{name}={size}" for name, size in named.items())
        return ", ".join(shape_text(shape) for _, shape in pairs) + (f" ({names})" if names else "")

    def _obstacle_to_batching(self, shapes: Sequence[Shape]) -> str | None:
        counts = {self.inputs[position].name: shapes[position][0] for position in self._varying}
        if len(shapes) > len(self.inputs):
            return "a model with state takes one sample at a time: use a session for each stream"
        if len(set(counts.values())) != 1:
            return f"a batch needs as many samples of each input, but has {counts}"
        return "a batch needs at least one sample" if max(counts.values()) < 2 else None

    def _of_one_sample(self, shapes: Sequence[Shape]) -> list[Shape]:
        return [(1, *shape[1:]) if i in self._varying else shape for i, shape in enumerate(shapes)]

    def _batch(self, shapes: Sequence[Shape]) -> Launch:
        """For a model that takes one sample."""
        count, single = shapes[self._varying[0]][0], self._of_one_sample(shapes)
        launch = self._plans.launch(single, further=(count,))
        if launch.executable.is_batch:
            return launch
        loop = SampleLoop(launch, self._varying, count)
        for info, (shape, dtype) in zip(self.outputs, loop.results if loop.is_direct else (), strict=False):
            size = math.prod(shape) * dtype.itemsize
            self._toolchain.compiler.limits.check("tensor_bytes", size, f"the size in bytes of {info.name!r}")
        return loop

    def _find_shortcut(self, shapes: Sequence[Shape]) -> _Shortcut | None:
        shortcut = self._shortcut
        if shortcut and [shape for _, shape, _ in shortcut[0]] == shapes:
            return shortcut
        self._shortcut = self._one_to_one = None
        if self._state_shapes is None:
            return None
        launch = self._launch([*shapes, *self._state_shapes])
        if not launch.is_direct or [shape for shape, _ in launch.results[len(self._names) :]] != self._state_shapes:
            return None
        expected = [(info.name, shape, info.dtype) for info, shape in zip(self.inputs, shapes, strict=True)]
        results = [(name, *result) for name, result in zip(self._names, launch.results, strict=False)]
        self._shortcut = shortcut = expected, results, launch.execute
        if len(expected) == len(results) == 1 and not self._state_names:
            self._one_to_one = expected[0], results[0], launch.execute
        return shortcut

    def _compute(self, arrays: Sequence[Array], targets: Outputs) -> Outputs:
        """For outputs or states whose shapes only the run can tell."""
        outputs: Outputs = {}

        def compute(states: Sequence[Array]) -> Sequence[Array]:
            fed = [*arrays, *states]
            results = self._launch([array.shape for array in fed]).compute(fed)
            outputs.update(zip(self._names, results, strict=False))
            for name, target in targets.items():
                require_room(target, name, outputs[name].shape)
            return results[len(self._names) :]

        if self._state_names:
            self._state.step(self._state_names, compute)
        else:
            compute(())
        return outputs

    def prepare(self, shapes: Tensors) -> dict[str, Shape | None]:
        given = shapes_in_order(shapes, self.inputs)
        launch = self._launch([*given, *(self._state[name].shape for name in self._state_names)])
        self._shortcut = self._one_to_one = None
        return {name: launch.results[i][0] if launch.is_direct else None for i, name in enumerate(self._names)}

    def prepare_usual(self, free_size: int | None = None) -> None:
        """Compile for the model's usual shapes, if it has any, taking `free_size` for sizes that it leaves open."""
        shapes = [info.shape and [free_size if n is None else n for n in info.shape] for info in self.inputs]
        if any(shape is None or None in shape for shape in shapes):
            return
        if all(info.is_static for info in self.inputs):
            found = {name: shape for name, shape in self.prepare(shapes).items() if shape is not None}
            self.outputs = tuple(replace(info, shape=found.get(info.name, info.shape)) for info in self.outputs)
        else:
            # Converters write 1 as the usual size of any free dimension, which not every model can take.
            with suppress(Invalid):
                self.prepare(shapes)

    @property
    def nbytes(self) -> int:
        return self._plans.recent.executable.nbytes if self._plans.recent else 0

    def plans(self) -> list[Plan]:
        """Those of the latest run."""
        if self._recent is None:
            self.prepare_usual(free_size=1)
        return self._recent.plans() if self._recent else []


def _usual_shape(graph: Graph, value: Value, info: TensorInfo) -> Shape | None:
    """The one that the caller states in full, or else the model."""
    if info.is_static:
        return TensorType(value.element, info.signature).shape
    return graph.default_shapes.get(value, value.shape if value.type.is_fixed else None)


def _specialize(
    graph: Graph,
    defaults: Sequence[Value],
    varying: Sequence[int],
    toolchain: Toolchain,
    inputs: Sequence[Value],
    batch: Sequence[int],
) -> Specialized:
    single = toolchain.compiler.specialize(graph, [*inputs, *defaults])
    return widened(single, varying, batch[0], toolchain.compiler) if batch else single


def _with_inputs(
    graph: Graph,
    outputs: Sequence[str] | None,
    shapes: Mapping[str, Dimensions | None],
    toolchain: Toolchain,
    state: SessionState,
    fed: Sequence[Value],
) -> Entry:
    """The same entry, with some of the graph's `defaults` as further inputs."""
    extended = Graph(
        [*graph.inputs, *fed],
        named_values(graph, outputs),
        graph.states,
        default_shapes=graph.default_shapes | {value: graph.defaults[value].shape for value in fed},
        defaults={value: array for value, array in graph.defaults.items() if value not in fed},
    )
    return Entry(extended, None, shapes, toolchain, state)
