"""Finding plugins. One that fails is recorded by name and stops no other."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import TYPE_CHECKING, Any

import pluggy

from neurun.errors import BackendError
from neurun.hooks import INTERFACE_VERSION, CustomOperator, Hooks, VectorReader

if TYPE_CHECKING:
    from neurun.backend import Backend
    from neurun.compiler.rewriting import Rewrite
    from neurun.compiler.validator import Rule
    from neurun.conformance import Case
    from neurun.ir.operation import Operation
    from neurun.loading import Loader

GROUPS = ("neurun.backends", "neurun.plugins")


class Registry:
    def __init__(self, points: Iterable[EntryPoint] = ()) -> None:
        self.backends: dict[str, type[Backend]] = {}
        self.operations: dict[str, type[Operation]] = {}
        self.loaders: dict[str, Loader] = {}
        self.tflite_operators: dict[str, CustomOperator] = {}
        self.commands: dict[str, Callable[..., Any]] = {}
        self.vector_readers: dict[str, VectorReader] = {}
        self.case_sources: list[Callable[[], list[Iterable[Case]]]] = []
        self.rules: list[Rule] = []
        self.rewrites: list[Rewrite] = []
        self.failures: dict[str, str] = {}
        for point in points:
            try:
                self.add(point.load())
            except (Exception, SystemExit) as error:
                self.failures[f"{point.name} ({point.value})"] = f"{type(error).__name__}: {error}"

    def add(self, plugin: object) -> None:
        """Take all that a module or object offers, or raise and take nothing."""
        version = getattr(plugin, "NEURUN_INTERFACE", None)
        if version != INTERFACE_VERSION:
            raise BackendError(
                f"it has NEURUN_INTERFACE = {version}, but this neurun has interface {INTERFACE_VERSION}",
                remedy="install matching versions",
            )
        manager = pluggy.PluginManager("neurun")
        manager.add_hookspecs(Hooks)
        manager.register(plugin)
        manager.check_pending()

        def offered(hook: str) -> Any:
            return next(iter(getattr(manager.hook, f"neurun_{hook}")()), ())

        named: list[tuple[dict[str, Any], Mapping[str, Any]]] = [
            (self.backends, {backend.name: backend for backend in offered("backends")}),
            (self.operations, {op.__name__: op for op in offered("operations")}),
            (self.loaders, {loader.name: loader for loader in offered("loaders")}),
            (self.tflite_operators, dict(offered("tflite_operators"))),
            (self.commands, dict(offered("commands"))),
            (self.vector_readers, dict(offered("vector_readers"))),
        ]
        rules, rewrites = list(offered("rules")), list(offered("rewrites"))
        if taken := [name for known, new in named for name in new if name in known]:
            raise BackendError(f"the name {taken[0]!r} is already taken", remedy="rename or uninstall one")
        for known, new in named:
            known.update(new)
        self.rules += rules
        self.rewrites += rewrites
        self.case_sources.append(manager.hook.neurun_cases)

    def backend(self, name: str) -> type[Backend]:
        if name not in self.backends:
            failed = "".join(f"; the plugin {plugin} failed with {why}" for plugin, why in self.failures.items())
            raise BackendError(f"there is no backend {name!r}{failed}", f"choose from {', '.join(self.backends)}")
        return self.backends[name]


@cache
def installed() -> Registry:
    """The plugins of this environment. Ours come first, so that none can take their names."""
    everything = entry_points()
    points = [point for group in GROUPS for point in everything.select(group=group)]
    return Registry(sorted(points, key=lambda point: point.dist is None or point.dist.name != "neurun"))
