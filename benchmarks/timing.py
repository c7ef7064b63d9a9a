"""Interleaved timing. Absolute times drift on a shared machine, so a claim is a ratio taken within one race."""

import gc
import os
import platform
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

MINIMUM_ROUNDS = 3
TURN_SECONDS = 0.03


def race(contestants: Mapping[str, Callable[[], object]], seconds: float = 1.0) -> dict[str, float]:
    """The median seconds per call of each contestant. They take short turns for about `seconds` in all."""
    samples: dict[str, list[float]] = {name: [] for name in contestants}
    order = list(contestants)
    deadline = time.perf_counter() + seconds
    rounds = 0
    gc.disable()
    try:
        while order and (rounds < MINIMUM_ROUNDS or time.perf_counter() < deadline):
            for name in order:
                wait_until_idle()
                samples[name] += turn(contestants[name])
            order.append(order.pop(0))
            rounds += 1
    finally:
        gc.enable()
    return {name: statistics.median(times) for name, times in samples.items()}


def turn(call: Callable[[], object]) -> list[float]:
    call()  # Untimed: it refills the caches and wakes the threads.
    times = []
    now = time.perf_counter()
    end = now + TURN_SECONDS
    while now < end:
        start = now
        call()
        now = time.perf_counter()
        times.append(now - start)
    return times


def wait_until_idle(patience: float = 0.5) -> None:
    """Thread pools spin for a while after a call, and would take a core from the next contestant."""
    deadline = time.perf_counter() + patience
    while _running_threads() > 1 and time.perf_counter() < deadline:
        time.sleep(0.001)


def _running_threads() -> int:
    # Linux updates another thread's CPU time only at a timer tick, so its state is the quicker witness.
    count = 0
    for status in Path("/proc/self/task").glob("*/stat"):
        try:
            count += status.read_text().rpartition(")")[2].split()[0] == "R"
        except OSError:  # The thread has just ended.
            continue
    return count


def speedups(medians: Mapping[str, float], ours: str = "neurun") -> dict[str, float]:
    """How many times as fast `ours` is as each of the others."""
    return {name: seconds / medians[ours] for name, seconds in medians.items() if name != ours}


def geometric_mean(ratios: Iterable[float]) -> float:
    ratios = list(ratios)
    return statistics.geometric_mean(ratios) if ratios else float("nan")


def milliseconds(seconds: float) -> str:
    """Three significant digits, without an exponent."""
    return f"{float(f'{seconds * 1e3:.3g}'):g}"


def markdown_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Padded, so that it reads well in a terminal too. All columns but the first are aligned to the right."""
    cells = [[str(cell) for cell in row] for row in [columns, *rows]]
    first, *others = (max(4, *map(len, column)) for column in zip(*cells, strict=True))
    cells.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in others)])
    lines = [[name.ljust(first), *map(str.rjust, figures, others)] for name, *figures in cells]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def machine() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return f"{names[0] if names else platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}"
