"""Timing whole runs."""

from __future__ import annotations

import time
from array import array
from dataclasses import dataclass

import numpy as np

from neurun.runtime.session import Session
from neurun.runtime.tensors import Tensors

_FEWEST_RUNS = 3
_WARM_UP_SHARE = 0.1


@dataclass(frozen=True)
class Latency:
    """Seconds for one call of `Session.run`."""

    runs: int
    least: float
    p50: float
    p90: float
    p99: float
    most: float
    mean: float

    @property
    def runs_per_second(self) -> float:
        return 1 / self.mean


def benchmark(session: Session, inputs: Tensors, seconds: float = 2.0, runs: int | None = None) -> Latency:
    """After a warm-up, time `runs` calls, or else as many as fit in `seconds`. The session's state moves on."""
    _time_runs(session, inputs, 1, seconds * _WARM_UP_SHARE)
    times = _time_runs(session, inputs, runs, 0) if runs else _time_runs(session, inputs, _FEWEST_RUNS, seconds)
    least, p50, p90, p99, most = np.percentile(times, (0, 50, 90, 99, 100)).tolist()
    return Latency(len(times), least, p50, p90, p99, most, sum(times) / len(times))


def _time_runs(session: Session, inputs: Tensors, fewest: int, seconds: float) -> array[float]:
    times = array("d")
    end = time.perf_counter()
    deadline = end + seconds
    while end < deadline or len(times) < fewest:
        start = time.perf_counter()
        session.run(inputs)
        end = time.perf_counter()
        times.append(end - start)
    return times
