"""A loaded model, ready to run."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from neurun.backend import Backend
from neurun.compiler.pipeline import Compiler
from neurun.compiler.placement import Placement
from neurun.errors import BackendError, InputError
from neurun.ir.graph import Graph, unique_names
from neurun.ir.types import UNKNOWN, Array, DType, Quantization
from neurun.ir.value import Value
from neurun.limits import Limits
from neurun.loading import ModelFile, ModelLike, load_graph, read_model
from neurun.registry import Registry, installed
from neurun.runtime.program import Program

DEFAULT_BACKENDS = ("acl_neon", "cpu")


@dataclass(frozen=True)
class TensorInfo:
    """`shape` is the usual shape where the model states one; `signature` has None for every free dimension."""

    name: str
    shape: tuple[int | None, ...] | None
    signature: tuple[int | None, ...] | None
    dtype: DType
    quantization: Quantization | None


class Session:
    def __init__(
        self,
        model: ModelLike,
        backends: Sequence[str] | None = None,
        threads: int | None = None,
        *,
        outputs: Sequence[str] | None = None,
        signature: str | None = None,
        options: Mapping[str, Mapping[str, Any]] | None = None,
        limits: Limits | None = None,
        optimize: bool = True,
        registry: Registry | None = None,
    ) -> None:
        limits, registry = limits or Limits(), registry or installed()
        if not isinstance(model, Graph):
            model = load_graph(ModelFile(*read_model(model), signature, limits), list(registry.loaders.values()))
        self.graph = model
        self._backends = _open(backends, registry, options or {}, threads or os.cpu_count() or 1)
        self._names = tuple(outputs or model.output_names)
        results = [model.tensors[name] for name in self._names]
        self.inputs = tuple(map(self._info, model.input_names, model.inputs))
        self.outputs = tuple(map(self._info, self._names, results))
        states = model.states
        stateless = Graph([*model.inputs, *(s.value for s in states)], [*results, *(s.update for s in states)])
        self._program = Program(stateless, Compiler(self._backends, registry, limits, optimize))
        self._turn = threading.Lock()
        self.reset()
        self.placement: Sequence[Placement] = ()
        shapes: list[Any] = [info.shape for info in self.inputs]
        if all(shape is not None and None not in shape for shape in shapes):
            self.placement = self._program.variant([*shapes, *(s.initial.shape for s in states)]).plan.placements

    def _info(self, name: str, value: Value) -> TensorInfo:
        free = tuple(None if n == UNKNOWN else n for n in value.shape) if value.type.ranked else None
        return TensorInfo(name, self.graph.default_shapes.get(value, free), free, value.dtype, value.quantization)

    def reset(self) -> None:
        """Return the model's state to its initial values."""
        names = unique_names([state.value.name for state in self.graph.states], "state")
        self.state = {name: state.initial.copy() for name, state in zip(names, self.graph.states, strict=True)}

    def run(self, inputs: Array | Sequence[Array] | Mapping[str, Array]) -> dict[str, Array]:
        if isinstance(inputs, Mapping):
            inputs = [inputs[info.name] for info in self.inputs]
        arrays = [np.asarray(x, order="C") for x in ([inputs] if isinstance(inputs, np.ndarray) else inputs)]
        for array, info in zip(arrays, self.inputs, strict=True):
            if array.dtype != info.dtype:
                raise InputError(f"input {info.name!r} must be {info.dtype}, got {array.dtype}")
        if not self.state:
            return dict(zip(self._names, self._program.run(arrays), strict=True))
        with self._turn:
            results = self._program.run([*arrays, *self.state.values()])
            self.state = dict(zip(self.state, results[len(self._names) :], strict=True))
        return dict(zip(self._names, results, strict=False))


def _open(
    names: Sequence[str] | None, registry: Registry, options: Mapping[str, Mapping[str, Any]], threads: int
) -> list[Backend]:
    backends = []
    for name in names or [name for name in DEFAULT_BACKENDS if name in registry.backends]:
        if name not in registry.backends:
            raise BackendError(f"there is no backend {name!r}", f"choose from {', '.join(registry.backends)}")
        kind = registry.backends[name]
        backends.append(kind(kind.Options(**options.get(name, {})), threads))
    return backends
