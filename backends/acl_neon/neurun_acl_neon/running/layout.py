"""Places in the arena. Each thread has a region of its own, so that reusing memory moves none between cores."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from neurun.plugin import plan_memory
from neurun_acl_neon.running.scheduling import Phase
from neurun_acl_neon.views import FAULT_RECORD, SLACK_BYTES, Buffer, Ref

_LINE = 64
_EVERYONE = -1


class Visit(NamedTuple):
    round: int
    thread: int
    phase_start: int
    phase_end: int


@dataclass(eq=False, slots=True)
class _Piece:
    """Bytes of a buffer that no call crosses the ends of."""

    low: int
    high: int
    visits: set[Visit] = field(default_factory=set)
    owner: int = _EVERYONE
    shift: int = 0

    def lifetime(self) -> tuple[int, int]:
        """In the owner's rounds. Another thread may be anywhere in its phase."""
        spans = [(v.round, v.round) if v.thread == self.owner else (v.phase_start, v.phase_end) for v in self.visits]
        return min(first for first, _ in spans), max(last for _, last in spans)


class Layout:
    def __init__(self, phases: Sequence[Phase]) -> None:
        self._pieces = {buffer: _pieces(touched) for buffer, touched in _touched(phases).items()}
        self._starts = {buffer: [piece.low for piece in pieces] for buffer, pieces in self._pieces.items()}
        regions: dict[int, list[_Piece]] = {}
        for pieces in self._pieces.values():
            for piece in pieces:
                regions.setdefault(piece.owner, []).append(piece)
        self.size = _LINE
        for pieces in regions.values():
            self._place(pieces)
        self.size += SLACK_BYTES

    def _place(self, pieces: Sequence[_Piece]) -> None:
        rounds: dict[int, list[_Piece]] = {}
        for piece in pieces:
            for at in piece.lifetime():
                rounds.setdefault(at, []).append(piece)
        # A piece keeps its position within a cache line.
        plan = plan_memory([rounds[at] for at in sorted(rounds)], {p: p.high - p.low + p.low % _LINE for p in pieces})
        for piece in pieces:
            piece.shift = self.size + plan.offsets[piece] - piece.low + piece.low % _LINE
        self.size += plan.size

    def offset(self, ref: Ref) -> int:
        if ref.buffer is FAULT_RECORD:
            return 0
        return ref.offset + self._pieces[ref.buffer][bisect.bisect(self._starts[ref.buffer], ref.low) - 1].shift


def _touched(phases: Sequence[Phase]) -> dict[Buffer, list[tuple[int, int, Visit]]]:
    touched: dict[Buffer, list[tuple[int, int, Visit]]] = {}
    first = 0
    for phase in phases:
        last = first + len(phase.rounds) - 1
        for at, tasks in enumerate(phase.rounds, first):
            for thread, task in enumerate(tasks):
                visit = Visit(at, thread, first, last)
                for buffer, stretches in task.touched.items():
                    if buffer.in_arena and buffer is not FAULT_RECORD:
                        touched.setdefault(buffer, []).extend((low, high, visit) for low, high in stretches)
        first = last + 1
    return touched


def _pieces(touched: list[tuple[int, int, Visit]]) -> list[_Piece]:
    """Stretches that overlap must stay together, and neighbours of one owner had better."""
    atoms: list[_Piece] = []
    for low, high, visit in sorted(touched):
        if not atoms or low >= atoms[-1].high:
            atoms.append(_Piece(low, high))
        atoms[-1].high = max(atoms[-1].high, high)
        atoms[-1].visits.add(visit)
    pieces = []
    for owner, run in itertools.groupby(atoms, key=_first_toucher):
        members = list(run)
        pieces.append(_Piece(members[0].low, members[-1].high, set().union(*(atom.visits for atom in members)), owner))
    return pieces


def _first_toucher(piece: _Piece) -> int:
    first, *others = sorted(piece.visits)
    return _EVERYONE if others and others[0].round == first.round else first.thread
