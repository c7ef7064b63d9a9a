"""The hooks that a plugin may implement."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import pluggy

from neurun.backend import Backend
from neurun.ir.graph import Node
from neurun.ir.operation import Operation, Results
from neurun.ir.types import TensorType
from neurun.ir.value import Value
from neurun.model_file import Loader
from neurun.passes.rewrite import Rewrite

INTERFACE_VERSION = 1

hookspec = pluggy.HookspecMarker("neurun")
hookimpl = pluggy.HookimplMarker("neurun")

Rule = Callable[[Any, Node], None]
"""`rule(op, node)` raises Invalid to refuse a node. The annotation of `op` says which operations it checks."""

CustomOperator = Callable[[bytes, Sequence[Value | None], Sequence[TensorType]], Results]
"""From a custom operator's options, inputs and declared output types to its results."""

VectorReader = Callable[[Path], Sequence[Any]]
"""From a folder of test vectors to a `neurun.conformance.Check` for each."""


class Hooks(Protocol):
    @hookspec
    def neurun_backends(self) -> Sequence[type[Backend]]:
        """Backends."""

    @hookspec
    def neurun_operations(self) -> Sequence[type[Operation]]:
        """Operations of the plugin's own."""

    @hookspec
    def neurun_rules(self) -> Sequence[Rule]:
        """Further checks for the OperationValidator."""

    @hookspec
    def neurun_rewrites(self) -> Sequence[Rewrite]:
        """Graph passes."""

    @hookspec
    def neurun_loaders(self, registry: Any) -> Sequence[Loader]:
        """Model formats. A loader may keep the Registry, to see later what other plugins offer."""

    @hookspec
    def neurun_tflite_operators(self) -> Mapping[str, CustomOperator]:
        """The meaning of custom .tflite operators, by name."""

    @hookspec
    def neurun_commands(self) -> Mapping[str, Callable[..., Any]]:
        """Typer functions to offer as `neurun NAME`."""

    @hookspec
    def neurun_cases(self) -> Iterable[Any]:
        """Each is a `neurun.conformance.Case`. Called only when the suite is collected."""

    @hookspec
    def neurun_vector_readers(self) -> Mapping[str, VectorReader]:
        """Formats of test vectors. The one named "cts" serves `neurun conformance --cts`."""
