"""Reading a session's `placement`: pins as a mapping or as text, or a saved schedule."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from neurun.compiler.placement import Pins, stem_of
from neurun.errors import InputError
from neurun.ir.graph import Graph, Node
from neurun.runtime.messages import choose_from

if TYPE_CHECKING:
    from neurun.runtime.schedule import Schedule

    PlacementLike = Mapping[Any, str] | str | os.PathLike[str] | Schedule

# A node's name may itself hold commas and equals signs.
_PIN = re.compile(r"\s*(.+?)\s*=\s*([\w-]+)\s*(?:,|\Z)", re.DOTALL)


def read_placement(given: PlacementLike) -> Pins | Schedule:
    if isinstance(given, Mapping):
        if not all(isinstance(backend, str) for backend in given.values()):
            raise InputError(f"a placement's values must be the names of backends, got {given!r}")
        return Pins({_key(key): backend for key, backend in given.items()})
    if isinstance(given, str) and not given.endswith(".json"):
        if _PIN.sub("", given):
            raise InputError(
                f"cannot read the placement {given!r}", "write NODE=BACKEND,OPERATION=BACKEND or name a .json schedule"
            )
        return Pins(dict(_PIN.findall(given)))
    from neurun.runtime.schedule import Schedule

    if isinstance(given, str | os.PathLike):
        return Schedule.load(given)
    if not isinstance(given, Schedule):
        raise InputError(f"a placement cannot be a {type(given).__name__}", "pass a mapping, a Schedule or its path")
    return given


def _key(key: object) -> str:
    if isinstance(key, Node):
        return key.name if stem_of(key.name) != key.name else f"{key.name}#1"
    return key.__name__ if isinstance(key, type) else str(key)


def require_targets(pins: Pins, graph: Graph, placed: Iterable[Node], operations: Iterable[str]) -> None:
    """A pin that names nothing is a mistake. One on a type of operation that this model lacks is not."""
    known = dict.fromkeys([*operations, *(stem_of(node.name) for node in (*_all_nodes(graph), *placed))])
    for key in pins.backends:
        if stem_of(key) not in known:
            raise InputError(f"the pin {key!r} names no node and no type of operation", choose_from(key, known))


def _all_nodes(graph: Graph) -> Iterator[Node]:
    yield from graph.nodes
    for subgraph in graph.subgraphs:
        yield from _all_nodes(subgraph)
