"""All that an open session holds: the model, the backends and the compiled code."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from neurun.backend import Backend
from neurun.compiler.pipeline import Compiler
from neurun.compiler.placement import Pins
from neurun.errors import InputError
from neurun.ir.graph import Graph
from neurun.limits import Limits
from neurun.loading import load_graph, loader_for
from neurun.model_file import ModelFile
from neurun.registry import Registry, installed
from neurun.runtime import settings
from neurun.runtime.backends import Options, close_backends, open_backends
from neurun.runtime.cache import Cache
from neurun.runtime.entry import Entry
from neurun.runtime.executable import Toolchain
from neurun.runtime.executors import Watch, linear
from neurun.runtime.forking import CompileLock, Workers
from neurun.runtime.interface import Dimensions
from neurun.runtime.pinning import require_targets
from neurun.runtime.state import SessionState

if TYPE_CHECKING:
    from neurun.runtime.schedule import Schedule


@dataclass(frozen=True)
class Recipe:
    """A session's arguments, as a pickle holds them. What is None is decided anew where it is opened."""

    model: Graph | ModelFile
    signature: str | None
    backends: Sequence[str] | None
    threads: int | None
    outputs: tuple[str, ...] | None
    shapes: Mapping[str, Dimensions | None]
    options: Options
    precision: str | None
    placement: Pins | Schedule
    executor: str | None
    limits: Limits
    optimize: bool
    registry: Registry | None


class Engine:
    """The backends close when the last reference to it goes. A run holds one, so nothing closes under it."""

    def __init__(self, recipe: Recipe, lock: CompileLock) -> None:
        self.recipe, self.lock = recipe, lock
        self.registry = recipe.registry or installed()
        self.threads = settings.thread_count(recipe.threads)
        self.precision = settings.precision_name(recipe.precision)
        pins, names, executor = _placing(recipe)
        self.executor = settings.executor_name(executor)
        self.graph = self._load(recipe.signature)
        self.backends = open_backends(names, pins.backend_names, recipe.options, self.threads, self.registry)
        for backend in self.backends:
            backend.precision = self.precision
        self._branch_workers = Workers(self.threads * len(self.backends))
        weakref.finalize(self, _release, self.backends, self._branch_workers).atexit = False
        self.toolchain = self.toolchain_for(pins)
        self.state = SessionState()
        self.main = Entry(self.graph, recipe.outputs, recipe.shapes, self.toolchain, self.state)
        self._graphs: dict[str | None, Graph] = {None: self.graph}
        self._entries: Cache[Entry] = Cache(self.lock)
        # Where more than the batch size is free, the usual shapes are seldom the ones that will come.
        if all(info.signature is not None and None not in info.signature[1:] for info in self.main.inputs):
            self.main.prepare_usual()
        if pins.backends and pins.binding:
            placed = [node for plan in self.main.plans() for node in plan.graph.nodes]
            require_targets(pins, self.graph, placed, self.registry.operations)

    def toolchain_for(self, pins: Pins, watch: Watch | None = None) -> Toolchain:
        recipe, concurrent = self.recipe, self.executor == "dataflow"
        compiler = Compiler(self.backends, self.registry, recipe.limits, recipe.optimize, pins, concurrent)
        if not concurrent:
            return Toolchain(compiler, partial(linear, watch=watch), self.lock, watch)
        from neurun.runtime.dataflow import dataflow

        return Toolchain(compiler, partial(dataflow, watch=watch, workers=self._branch_workers), self.lock, watch)

    def _load(self, signature: str | None) -> Graph:
        model = self.recipe.model
        if isinstance(model, ModelFile):
            return load_graph(replace(model, signature=signature), list(self.registry.loaders.values()))
        if signature is not None:
            raise InputError(f"there is no signature {signature!r}", "only a model file has signatures")
        _check_nesting(model, self.recipe.limits)
        return model

    def entry(self, signature: str | None, outputs: str | Sequence[str] | None) -> Entry:
        if signature is None and outputs is None:
            return self.main
        signature, names = settings.of_kind(signature, str, "signature"), settings.output_names(outputs)
        return self._entries.get((signature, names), lambda: self._new_entry(signature, names))

    def _new_entry(self, signature: str | None, outputs: Sequence[str] | None) -> Entry:
        if signature not in self._graphs:
            self._graphs[signature] = self._load(signature)
        shapes = self.recipe.shapes if signature is None else {}
        return Entry(self._graphs[signature], outputs, shapes, self.toolchain, self.state)

    def signatures(self) -> tuple[str, ...]:
        model = self.recipe.model
        if isinstance(model, Graph):
            return ()
        loader = loader_for(model, list(self.registry.loaders.values()))
        return tuple(loader.signatures(model)) if hasattr(loader, "signatures") else ()

    def properties(self) -> dict[str, str]:
        model = self.recipe.model
        if isinstance(model, Graph):
            return {}
        loader = loader_for(model, list(self.registry.loaders.values()))
        return dict(loader.metadata(model).get("properties", {})) if hasattr(loader, "metadata") else {}

    @property
    def signatures_used(self) -> list[str | None]:
        return list(self._graphs)

    def trial(self, toolchain: Toolchain) -> Entry:
        """Another compilation of the model, which starts from the session's state and leaves it alone."""
        state = SessionState()
        entry = Entry(self.graph, self.recipe.outputs, self.recipe.shapes, toolchain, state)
        state.update({name: self.state[name] for name in state})
        return entry


def _placing(recipe: Recipe) -> tuple[Pins, list[str] | None, str | None]:
    """The pins, the backends' names and the executor. A schedule has its own defaults for the last two."""
    placement = recipe.placement
    if isinstance(placement, Pins):
        return placement, settings.backend_names(recipe.backends), recipe.executor
    placement.require_model(recipe.model)
    names = settings.backend_names(recipe.backends or placement.backends)
    return Pins(placement.nodes, binding=False), names, recipe.executor or placement.executor


def _check_nesting(graph: Graph, limits: Limits) -> None:
    """Loaders do this for model files, as they read them."""
    level, depth = {graph}, 0
    while level := {subgraph for outer in level for subgraph in outer.subgraphs}:
        depth += 1
        limits.check("nesting", depth, "the depth of subgraphs")


def _release(backends: Sequence[Backend], workers: Workers) -> None:
    workers.close()
    close_backends(backends)
