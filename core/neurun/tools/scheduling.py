"""Measuring a model on each backend, and choosing the placement that finishes first."""

from __future__ import annotations

import statistics
import time
import timeit
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from neurun.backend import HOST, Backend, Memory
from neurun.compiler.costs import macs
from neurun.compiler.pipeline import REFERENCE_BACKEND
from neurun.compiler.placement import Pins
from neurun.ir.types import TensorType
from neurun.runtime.entry import Entry
from neurun.runtime.schedule import Schedule, model_hash
from neurun.runtime.session import Session
from neurun.runtime.tensors import Tensors
from neurun.tools.earliest_finish import CopyTime, Costs, Planner
from neurun.tools.profiling import Profile, profile_placement

MIXED = "mixed"

_PROFILED_RUNS = 3
_FEWEST_ROUNDS = 5
_PROBE_BYTES = 1 << 20
# Mixing must win by more than timings wander, and a placement this far behind cannot catch up.
_WORTH_MIXING = 1.03
_HOPELESS = 3.0


def schedule(session: Session, inputs: Tensors, seconds: float = 1.0) -> Schedule:
    """The quickest placement over the session's backends, with its executor and threads, for inputs of this shape.

    The placement that the measurements predict races each single backend for `seconds`, and the winner is kept.
    """
    engine = session.engine
    profiles = {
        name: profile_placement(engine, Pins.preferring(name), inputs, _PROFILED_RUNS) for name in session.backends
    }
    costs = {backend.name: _costs(backend, profiles[backend.name]) for backend in engine.model.backends}
    graphs = [plan.graph for plan in profiles[session.backends[0]].plans]
    planner = Planner(costs, _copy_time(HOST), engine.model.executor == "dataflow")
    mixed = {name: to for graph in graphs for name, to in planner.place(graph.nodes, graph.outputs).items()}
    candidates = {name: _alone(name, mixed, costs) for name in costs}
    if mixed not in candidates.values():
        candidates[MIXED] = mixed
    pins = {name: Pins(placed, binding=False) for name, placed in candidates.items()}
    times = _race(
        {name: engine.model.trial(engine.model.toolchain_for(pins[name]), engine.state) for name in pins},
        inputs,
        seconds,
    )
    winner = min(times, key=lambda name: times[name] * (_WORTH_MIXING if name == MIXED else 1))
    return Schedule(
        model=model_hash(engine.recipe.model),
        backends=session.backends,
        executor=engine.model.executor,
        seconds=times,
        nodes=candidates[winner],
    )


def _costs(backend: Backend, profile: Profile) -> Costs:
    """Nodes are timed in place, fused as they would be. A kernel's time is shared out by multiply-adds."""
    accepted = {p.node.name: p.node for plan in profile.plans for p in plan.placements if p.backend == backend.name}
    memory = backend.memory
    costs = Costs(dict.fromkeys(accepted, 0.0), transfer=CopyTime() if memory is HOST else _copy_time(memory))
    for number, row in enumerate(profile.rows):
        shares = {name: macs(accepted[name]) + 1 for name in row.nodes if name in accepted}
        for name, share in shares.items():
            costs.nodes[name] += row.seconds / max(row.calls, 1) * share / sum(shares.values())
            costs.kernels[name] = number
    return costs


def _copy_time(memory: Memory[Any]) -> CopyTime:
    def one_way(size: int) -> float:
        array, buffer = np.zeros(size, np.uint8), memory.allocate(TensorType("uint8", (size,)))

        def there_and_back() -> None:
            memory.upload(array, buffer)
            memory.download(buffer, array)

        return statistics.median(timeit.repeat(there_and_back, repeat=_FEWEST_ROUNDS, number=1)) / 2

    fixed = one_way(1)
    return CopyTime(fixed, max(one_way(_PROBE_BYTES) - fixed, 0) / _PROBE_BYTES)


def _alone(backend: str, nodes: Iterable[str], costs: Mapping[str, Costs]) -> dict[str, str]:
    """All that a backend accepts, with the reference as its first fallback."""
    order = [name for name in (backend, REFERENCE_BACKEND, *costs) if name in costs]
    return {node: next(name for name in order if node in costs[name].nodes) for node in nodes}


def _race(entries: Mapping[str, Entry], inputs: Tensors, seconds: float) -> dict[str, float]:
    """The median time of each. They take turns, so that the machine's drift touches all alike."""
    samples: dict[str, list[float]] = {name: [] for name in entries}
    running = list(entries)
    for entry in entries.values():
        entry.run(inputs)
    deadline = time.perf_counter() + seconds
    while len(samples[running[0]]) < _FEWEST_ROUNDS or (len(running) > 1 and time.perf_counter() < deadline):
        for name in running:
            # The first of the two refills the caches and wakes the threads.
            samples[name].append(timeit.repeat(partial(entries[name].run, inputs), repeat=2, number=1)[1])
        best = min(min(samples[name]) for name in running)
        running = [name for name in running if len(samples[name]) < 2 or min(samples[name]) < _HOPELESS * best]
    return {name: statistics.median(times) for name, times in samples.items()}
