"""Sessions on backends that need not be installed."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

from neurun.backend import Backend
from neurun.ir.graph import Graph
from neurun.registry import Registry, installed
from neurun.runtime.session import Session

REFERENCE_BACKEND = "cpu"

Backends = Sequence[str | type[Backend]]
"""In order of preference. A class takes the place of any installed backend of its name."""


def backend_arguments(backends: Backends, registry: Registry | None = None) -> dict[str, Any]:
    """The arguments `backends` and `registry` of a Session."""
    registry = copy.copy(registry or installed())
    registry.backends = registry.backends | {kind.name: kind for kind in backends if not isinstance(kind, str)}
    names = dict.fromkeys(kind if isinstance(kind, str) else kind.name for kind in backends)
    return {"backends": list(names), "registry": registry}


def reference_session(graph: Graph, first: Backends = (), **arguments: Any) -> Session:
    """On `cpu`, but for the nodes that the backends in `first` accept."""
    backends = backend_arguments([*first, REFERENCE_BACKEND])
    return Session(graph, threads=1, optimize=False, placement={}, **backends, **arguments)
