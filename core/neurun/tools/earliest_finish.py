"""Choosing a backend for each node from measured costs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from neurun.ir.graph import Node
from neurun.ir.value import Value

HOST_SIDE = ""
"""Stands in a backend's place for the caller, who gives the inputs and takes the outputs."""


class CopyTime(NamedTuple):
    fixed: float = 0
    per_byte: float = 0

    def of(self, value: Value) -> float:
        return self.fixed + self.per_byte * value.type.nbytes


@dataclass
class Costs:
    """One backend's measurements. `nodes` has the seconds of those it accepts, and `kernels` numbers those it fused."""

    nodes: dict[str, float] = field(default_factory=dict)
    kernels: dict[str, int] = field(default_factory=dict)
    transfer: CopyTime = field(default_factory=CopyTime)


class _Made(NamedTuple):
    node: str
    backend: str
    time: float


class _Choice(NamedTuple):
    backend: str
    earlier: _Choice | None


@dataclass
class _Draft:
    """A placement of the nodes so far: when each backend falls idle, and where and when each live value is made."""

    idle: dict[str, float]
    made: dict[Value, _Made]
    choice: _Choice | None = None

    @property
    def rank(self) -> tuple[float, float]:
        return max(self.idle.values()), sum(self.idle.values())


class Planner:
    """`store` is the time to write a tensor to memory or to read it back, which fusing its two nodes saves."""

    def __init__(self, costs: Mapping[str, Costs], store: CopyTime, concurrent: bool) -> None:
        self._costs, self._store, self._concurrent = {**costs, HOST_SIDE: Costs()}, store, concurrent

    def place(self, nodes: Sequence[Node], outputs: Sequence[Value]) -> dict[str, str]:
        """For each node and backend, only the draft that has it there and finishes earliest is carried on."""
        # A node goes unmeasured if data took each backend that accepts it down another branch.
        nodes = [node for node in nodes if any(node.name in costs.nodes for costs in self._costs.values())]
        last_read = {value: node for node in nodes for value in node.inputs if value not in outputs}
        drafts = [_Draft(dict.fromkeys(self._costs, 0.0), {})]
        for node in nodes:
            willing = [backend for backend, costs in self._costs.items() if node.name in costs.nodes]
            drafts = [min((self._add(d, node, backend) for d in drafts), key=lambda d: d.rank) for backend in willing]
            for draft in drafts:
                draft.made = {value: made for value, made in draft.made.items() if last_read.get(value) is not node}
        choice = min(drafts, key=lambda draft: self._start(draft, "", outputs, HOST_SIDE)).choice
        placed = {}
        for node in reversed(nodes):
            assert choice is not None
            placed[node.name], choice = choice
        return dict(reversed(placed.items()))

    def _add(self, draft: _Draft, node: Node, backend: str) -> _Draft:
        end = self._start(draft, node.name, node.inputs, backend) + self._costs[backend].nodes[node.name]
        made = dict.fromkeys(node.outputs, _Made(node.name, backend, end))
        return _Draft(draft.idle | {backend: end}, draft.made | made, _Choice(backend, draft.choice))

    def _start(self, draft: _Draft, node: str, inputs: Sequence[Value], backend: str) -> float:
        start = draft.idle[backend] if self._concurrent else max(draft.idle.values())
        moving = 0.0
        for value in inputs:
            if value.data is None:
                made = draft.made.get(value, _Made("", HOST_SIDE, 0))
                start = max(start, made.time)
                moving += self._crossing(value, made, node, backend) if made.backend != backend else 0
        return start + moving

    def _crossing(self, value: Value, made: _Made, node: str, backend: str) -> float:
        """The transfers out of one memory and into the other, and the fusion that either backend loses."""
        seconds = 0.0
        for costs in (self._costs[made.backend], self._costs[backend]):
            seconds += costs.transfer.of(value)
            if node in costs.kernels and costs.kernels[node] == costs.kernels.get(made.node):
                seconds += 2 * self._store.of(value)
        return seconds
