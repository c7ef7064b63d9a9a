"""Offsets in one arena, reusing space by liveness."""

from __future__ import annotations

import bisect
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from neurun.host import ALIGNMENT

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class MemoryPlan(Generic[Key]):
    offsets: dict[Key, int]
    size: int


def plan_memory(
    steps: Iterable[Iterable[Key]], sizes: Mapping[Key, int], alignment: int = ALIGNMENT
) -> MemoryPlan[Key]:
    """`steps` lists what each step touches; a key lives from its first step to its last. Others are ignored."""
    touched = [[key for key in dict.fromkeys(step) if key in sizes] for step in steps]
    last = {key: index for index, keys in enumerate(touched) for key in keys}
    room = {key: -(-max(sizes[key], 1) // alignment) * alignment for key in last}
    arena = _Arena()
    offsets: dict[Key, int] = {}
    for index, keys in enumerate(touched):
        for key in keys:
            if key not in offsets:
                offsets[key] = arena.take(room[key])
        for key in keys:
            if last[key] == index:
                arena.give_back(offsets[key], offsets[key] + room[key])
    return MemoryPlan(offsets, arena.size)


def side_by_side(plans: Iterable[MemoryPlan[Key]]) -> MemoryPlan[Key]:
    """One arena in which the plans share no space."""
    offsets: dict[Key, int] = {}
    size = 0
    for plan in plans:
        offsets.update({key: size + offset for key, offset in plan.offsets.items()})
        size += plan.size
    return MemoryPlan(offsets, size)


class _Arena:
    def __init__(self) -> None:
        self.size = 0
        self._gaps: list[tuple[int, int]] = []

    def take(self, size: int) -> int:
        fitting = [(end - start, i) for i, (start, end) in enumerate(self._gaps) if end - start >= size]
        if fitting:
            index = min(fitting)[1]
            start, end = self._gaps[index]
            self._gaps[index : index + 1] = [(start + size, end)] if start + size < end else []
            return start
        start = self._gaps.pop()[0] if self._gaps and self._gaps[-1][1] == self.size else self.size
        self.size = start + size
        return start

    def give_back(self, start: int, end: int) -> None:
        index = bisect.bisect(self._gaps, (start, end))
        if index < len(self._gaps) and self._gaps[index][0] == end:
            end = self._gaps.pop(index)[1]
        if index and self._gaps[index - 1][1] == start:
            index -= 1
            start = self._gaps.pop(index)[0]
        self._gaps.insert(index, (start, end))
