"""Choosing a backend for each node."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from neurun.backend import Backend, Declined
from neurun.errors import Unsupported
from neurun.ir.graph import Graph, Node


@dataclass(frozen=True)
class Placement:
    node: Node
    backend: str
    declined: Mapping[str, Declined]
    claim: Any = field(repr=False, compare=False)


class UnsupportedNodes(Unsupported):
    def __init__(self, refusals: Mapping[Node, Mapping[str, Declined]]) -> None:
        self.refusals = refusals
        alike: dict[tuple[str, ...], list[Node]] = {}
        for node, reasons in refusals.items():
            alike.setdefault((node.op.kind, *(f"  {name}: {no}" for name, no in reasons.items())), []).append(node)
        lines = []
        for (_, *reasons_given), (first, *others) in alike.items():
            more = f" and {len(others)} more like it" if others else ""
            lines += [f"no selected backend can run {first}{more}", *reasons_given]
        super().__init__("\n".join(lines))

    def __reduce__(self) -> tuple[Any, ...]:
        return Unsupported, (self.cause,)


def place(graph: Graph, backends: Sequence[Backend]) -> list[Placement]:
    """The first backend that accepts a node gets it."""
    placements, refusals = [], {}
    for node in graph.nodes:
        declined: dict[str, Declined] = {}
        for backend in backends:
            claim = backend.claim(node)
            if not isinstance(claim, Declined):
                placements.append(Placement(node, backend.name, declined, claim))
                break
            declined[backend.name] = claim
        else:
            refusals[node] = declined
    if refusals:
        raise UnsupportedNodes(refusals)
    return placements
