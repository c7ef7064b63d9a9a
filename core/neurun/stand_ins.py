"""Making `import` give neurun's stand-in for another runtime."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec

from neurun.errors import NeurunError

_ORIGIN = "neurun"


def provide_modules(modules: Mapping[str, Mapping[str, object]]) -> None:
    """By dotted name, parents first, what each module holds. No other module of those packages can then be imported."""
    for name in modules:
        if sys.modules.get(name) and getattr(sys.modules[name].__spec__, "origin", None) != _ORIGIN:
            raise NeurunError(f"{name} has already been imported", "call stand_in() before importing what uses it")
    for name, contents in modules.items():
        module = sys.modules[name] = module_from_spec(ModuleSpec(name, None, origin=_ORIGIN, is_package=True))
        vars(module).update(contents)
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(sys.modules[parent], child, module)
