"""Finding plugins. One that fails is recorded by name and stops no other."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, TypeVar

import pluggy

from neurun import ops
from neurun.backend import Backend, annotated_operations
from neurun.errors import BackendError
from neurun.hooks import INTERFACE_VERSION, CustomOperator, Hooks, Rule, VectorReader
from neurun.ir.operation import Operation
from neurun.model_file import Loader
from neurun.passes.rewrite import Rewrite

T = TypeVar("T")

GROUPS = ("neurun.backends", "neurun.plugins")


class Registry:
    """What plugins offer. `failures` gives the reason for each that offered nothing because it failed to load.

    `packages` hold the code of the entry points. It `is_extended` once a plugin has been added by hand.
    """

    def __init__(self, points: Iterable[EntryPoint] = ()) -> None:
        self.backends: dict[str, type[Backend]] = {}
        self.operations: dict[str, type[Operation]] = {
            name: kind for name, kind in vars(ops).items() if isinstance(kind, type) and issubclass(kind, Operation)
        }
        self.loaders: dict[str, Loader] = {}
        self.tflite_operators: dict[str, CustomOperator] = {}
        self.commands: dict[str, Callable[..., Any]] = {}
        self.vector_readers: dict[str, VectorReader] = {}
        self.case_sources: list[Callable[..., Any]] = []
        self.rules: list[Rule] = []
        self.rewrites: list[Rewrite] = []
        self.failures: dict[str, str] = {}
        self.packages = {"neurun"}
        # A module with several backends may have an entry point for each.
        for point in {point.value: point for point in points}.values():
            try:
                self.packages.add(point.module.partition(".")[0])
                self.add(point.load())
            except (Exception, SystemExit) as error:
                self.failures[f"{point.name} ({point.value})"] = f"{type(error).__name__}: {error}"
        self.is_extended = False

    def add(self, plugin: object) -> None:
        """Take all that a module or object offers, or raise and take nothing."""
        hooks, self.is_extended = _hooks_of(plugin), True

        def offered(hook: str, **arguments: object) -> Any:
            return next(iter(getattr(hooks, f"neurun_{hook}")(**arguments)), ())

        backends, operations = _subclasses(offered("backends"), Backend), _subclasses(offered("operations"), Operation)
        rules, rewrites = list(offered("rules")), list(offered("rewrites"))
        for function in (*rules, *rewrites):
            annotated_operations(function)
        self.backends, self.operations, self.loaders, self.tflite_operators, self.commands, self.vector_readers = (
            _extended(self.backends, [(backend.name, backend) for backend in backends]),
            _extended(self.operations, [(kind.__name__, kind) for kind in operations]),
            _extended(self.loaders, [(loader.name, loader) for loader in offered("loaders", registry=self)]),
            _extended(self.tflite_operators, dict(offered("tflite_operators")).items()),
            _extended(self.commands, dict(offered("commands")).items()),
            _extended(self.vector_readers, dict(offered("vector_readers")).items()),
        )
        self.rules += rules
        self.rewrites += rewrites
        self.case_sources += [hook.function for hook in hooks.neurun_cases.get_hookimpls()]

    def backend(self, name: str) -> type[Backend]:
        if name not in self.backends:
            failed = "".join(f"; the plugin {plugin} failed with {why}" for plugin, why in self.failures.items())
            raise BackendError(f"there is no backend {name!r}{failed}", f"choose from {', '.join(self.backends)}")
        return self.backends[name]


def _hooks_of(plugin: object) -> pluggy.HookRelay:
    """A manager for each plugin, so that a fault can be laid at the right door."""
    version = getattr(plugin, "NEURUN_INTERFACE", None)
    if version is None:
        raise BackendError("it does not state its interface version", f"add NEURUN_INTERFACE = {INTERFACE_VERSION}")
    if version != INTERFACE_VERSION:
        raise BackendError(
            f"it has NEURUN_INTERFACE = {version!r}, but this neurun has interface version {INTERFACE_VERSION}",
            remedy="install matching versions",
        )
    manager = pluggy.PluginManager("neurun")
    manager.add_hookspecs(Hooks)
    manager.register(plugin)
    manager.check_pending()
    return manager.hook


def _subclasses(offered: Iterable[Any], base: type[T]) -> list[type[T]]:
    kinds = list(offered)
    for kind in kinds:
        if not (isinstance(kind, type) and issubclass(kind, base)):
            raise BackendError(f"it offers {kind!r}, which is not a subclass of {base.__name__}")
    return kinds


def _extended(known: dict[str, T], new: Iterable[tuple[str, T]]) -> dict[str, T]:
    extended = dict(known)
    for name, item in new:
        if name in extended:
            raise BackendError(f"the name {name!r} is already taken", remedy="rename or uninstall one")
        extended[name] = item
    return extended


def installed_points() -> list[EntryPoint]:
    """Those of this environment's plugins. Ours come first, so that none can take their names."""
    everything = entry_points()
    points = [point for group in GROUPS for point in everything.select(group=group)]
    # Reading a distribution's name parses its whole metadata, and entry points share their distributions.
    names = {dist: dist.name for dist in {point.dist for point in points} if dist}
    return sorted(points, key=lambda point: point.dist is None or names[point.dist] != "neurun")


@cache
def installed() -> Registry:
    registry = Registry(installed_points())
    for plugin, reason in registry.failures.items():
        import logging  # Only now, since it adds milliseconds to a start.

        logging.getLogger("neurun").warning("the plugin %s failed to load: %s", plugin, reason)
    return registry
