"""Where the time of a run goes. The model is compiled anew with timed steps, so ordinary runs pay nothing."""

from __future__ import annotations

import statistics
import time
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from neurun.backend import ProfiledStep, Step
from neurun.compiler.costs import macs, operation_name
from neurun.compiler.placement import Pins
from neurun.compiler.plan import Action, Plan, Task
from neurun.ir.graph import Node
from neurun.runtime.engine import Engine
from neurun.runtime.session import Session
from neurun.runtime.tensors import Tensors


@dataclass(frozen=True, eq=False)
class Kernel:
    """One node, several that a backend fused, or a transfer, which has no nodes."""

    backend: str
    operations: str
    nodes: tuple[Node, ...]


class Span(NamedTuple):
    kernel: Kernel
    start: float
    seconds: float


@dataclass(frozen=True)
class Row:
    """A kernel's totals for one run, in which a loop may make many `calls` of it."""

    backend: str
    operations: str
    nodes: tuple[str, ...]
    calls: int
    seconds: float
    macs: int

    @property
    def gmacs_per_second(self) -> float | None:
        return self.macs / self.seconds / 1e9 if self.macs and self.seconds > 0 else None


@dataclass(frozen=True)
class Profile:
    """`rows` are in running order, each with the median of its times over the runs."""

    rows: list[Row]
    runs: list[list[Span]] = field(repr=False)
    plans: list[Plan] = field(repr=False)

    def trace(self) -> dict[str, Any]:
        """Chrome's trace event format, with a track for each backend. Save it as JSON for Perfetto."""
        spans = [span for run in self.runs for span in run]
        tracks = {name: number for number, name in enumerate(dict.fromkeys(s.kernel.backend for s in spans), 1)}
        origin = min((span.start for span in spans), default=0)
        events: list[dict[str, Any]] = [
            {"ph": "M", "pid": 1, "tid": track, "name": "thread_name", "args": {"name": backend}}
            for backend, track in tracks.items()
        ]
        for kernel, start, seconds in spans:
            # Whole nanoseconds, or rounding would make neighbours overlap.
            begin, end = (round((moment - origin) * 1e9) for moment in (start, start + seconds))
            details = {"nodes": [node.name for node in kernel.nodes], "macs": sum(map(macs, kernel.nodes))}
            times = {"ts": begin / 1e3, "dur": max(end - begin - 1, 0) / 1e3}
            track = tracks[kernel.backend]
            events.append({"ph": "X", "pid": 1, "tid": track, "name": kernel.operations, "args": details} | times)
        return {"traceEvents": events, "displayTimeUnit": "ms"}


def profile(session: Session, inputs: Tensors, runs: int = 10) -> Profile:
    """Time each kernel, after one run to warm up. The session's state is left alone."""
    engine = session.engine
    return profile_placement(engine, engine.model.toolchain.compiler.pins, inputs, runs)


def profile_placement(engine: Engine, pins: Pins, inputs: Tensors, runs: int) -> Profile:
    recorder = _Recorder()
    entry = engine.model.trial(engine.model.toolchain_for(pins, recorder.watch), engine.state)
    entry.run(inputs)
    recorded = []
    for _ in range(runs):
        recorder.spans = []
        entry.run(inputs)
        recorded.append(recorder.spans)
    return Profile(_rows(recorded), recorded, entry.plans())


class _Recorder:
    def __init__(self) -> None:
        self.spans: list[Span] = []
        self._kernels: dict[Hashable, Kernel] = {}

    def watch(self, action: Action, step: Step) -> Step:
        def timed() -> None:
            start = time.perf_counter()
            if isinstance(step, ProfiledStep):
                parts = list(step.profile())
            else:
                step()
                nodes = action.nodes if isinstance(action, Task) else ()
                parts = [([node.name for node in nodes], time.perf_counter() - start)]
            for position, (names, seconds) in enumerate(parts):
                if (action, position) not in self._kernels:
                    self._kernels[action, position] = _kernel(action, names, named)
                self.spans.append(Span(self._kernels[action, position], start, float(seconds)))
                start += float(seconds)

        named = {node.name: node for node in action.nodes} if isinstance(action, Task) else {}
        return timed


def _kernel(action: Action, names: Iterable[str], named: dict[str, Node]) -> Kernel:
    if not isinstance(action, Task):
        return Kernel(action.backend.name, f"{'download' if action.to_host else 'upload'} {action.value.type}", ())
    # A node that takes several kernels is listed, and its work counted, with the first.
    nodes = tuple(named.pop(name) for name in names if name in named)
    return Kernel(action.backend.name, " + ".join(map(operation_name, nodes)) or "(helper)", nodes)


def _rows(runs: Sequence[Sequence[Span]]) -> list[Row]:
    times: dict[Kernel, list[list[float]]] = defaultdict(lambda: [[] for _ in runs])
    for number, run in enumerate(runs):
        for span in run:
            times[span.kernel][number].append(span.seconds)
    rows = []
    for kernel, by_run in times.items():
        calls, seconds = statistics.median_high(map(len, by_run)), statistics.median_high(map(sum, by_run))
        names = tuple(node.name for node in kernel.nodes)
        rows.append(Row(kernel.backend, kernel.operations, names, calls, seconds, calls * sum(map(macs, kernel.nodes))))
    return rows
