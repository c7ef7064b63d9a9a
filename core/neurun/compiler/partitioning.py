"""Dividing placed nodes into runs that one backend can take whole. The runs come in a valid running order."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from graphlib import TopologicalSorter

from neurun.compiler.placement import Placement


def consecutive_runs(placements: Sequence[Placement]) -> list[list[Placement]]:
    return [list(run) for _, run in itertools.groupby(placements, key=lambda placement: placement.backend)]


def independent_runs(placements: Sequence[Placement]) -> list[list[Placement]]:
    """Nodes stay together if the same nodes of other backends come before them, and the same after.

    So no run waits for, or holds up, anything that each of its nodes would not.
    """
    makers = {value: i for i, placement in enumerate(placements) for value in placement.node.outputs}
    sources = {i: [makers[v] for v in p.node.inputs if v in makers] for i, p in enumerate(placements)}
    readers: dict[int, list[int]] = {i: [] for i in sources}
    members: dict[str, int] = defaultdict(int)
    for i, placement in enumerate(placements):
        members[placement.backend] |= 1 << i
        for source in sources[i]:
            readers[source].append(i)
    before, after = _reachable(sources, sources), _reachable(readers, reversed(readers))
    keys = [
        (p.backend, before[i] & ~members[p.backend], after[i] & ~members[p.backend]) for i, p in enumerate(placements)
    ]
    runs: dict[Hashable, list[Placement]] = defaultdict(list)
    order: TopologicalSorter[Hashable] = TopologicalSorter()
    for i, key in enumerate(keys):
        runs[key].append(placements[i])
        order.add(key, *(keys[source] for source in sources[i] if keys[source] != key))
    return [runs[key] for key in order.static_order()]


def _reachable(edges: Mapping[int, Sequence[int]], order: Iterable[int]) -> dict[int, int]:
    """For each node, a bit for every node that its edges lead to."""
    reached: dict[int, int] = {}
    for node in order:
        reached[node] = 0
        for other in edges[node]:
            reached[node] |= reached[other] | 1 << other
    return reached
