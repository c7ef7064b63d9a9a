"""Streams of calls whose shapes are drawn at random, in neurun, ONNX Runtime and OpenVINO.

    python benchmarks/streams.py race [--threads 1 2] [--only minilm]   each stream, timed as a whole
    python benchmarks/streams.py shapes    a new shape beside a repeated one, and beside a plan with the shape baked in

A stream is timed in an open session, after one first call. Each round draws new shapes, the same for every runtime.
"""

import argparse
import multiprocessing
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import neurun
import peers
from onnx_models import Feed
from onnx_race import open_neurun, open_onnx_runtime
from stream_models import STREAMS
from timing import geometric_mean, machine, markdown_table, milliseconds, race, wait_until_idle

Run = Callable[[Feed], object]


def open_openvino(path: Path, threads: int) -> Run:
    core = peers.import_openvino().Core()
    request = core.compile_model(path, "CPU", peers.openvino_settings(threads)).create_infer_request()
    return lambda feed: request.infer(feed, share_inputs=True)


RUNTIMES = {"neurun": open_neurun, "ONNX Runtime": open_onnx_runtime, "OpenVINO": open_openvino}


def seconds_of(run: Run, feeds: list[Feed]) -> float:
    start = time.perf_counter()
    for feed in feeds:
        run(feed)
    return time.perf_counter() - start


def race_stream(name: str, threads: int, rounds: int) -> dict[str, float]:
    """The mean seconds for a stream. Every round counts, so whatever compiles late is paid for."""
    stream, runs = STREAMS[name], {}
    for runtime, start in RUNTIMES.items():
        try:
            run = start(stream.path(), threads)
            run(*stream.feeds(0, 1))
            runs[runtime] = run
        except RuntimeError:
            if runtime == "neurun":
                raise
    seconds = dict.fromkeys(runs, 0.0)
    for seed in range(1, rounds + 1):
        feeds = stream.feeds(seed)
        for runtime, run in runs.items():
            wait_until_idle()
            seconds[runtime] += seconds_of(run, feeds) / rounds
    return seconds


def race_table(names: list[str], threads: int, rounds: int, in_child: Callable) -> str:
    rows, ratios = [], []
    for name in names:
        seconds = in_child(race_stream, (name, threads, rounds))
        ratios.append(min(time for runtime, time in seconds.items() if runtime != "neurun") / seconds["neurun"])
        times = [milliseconds(seconds[runtime]) if runtime in seconds else "fails" for runtime in RUNTIMES]
        rows.append([name, STREAMS[name].calls, *times, f"{ratios[-1]:.2f}x"])
    rows.append(["geometric mean", "", "", "", "", f"{geometric_mean(ratios):.2f}x"])
    return markdown_table([f"{threads} thread{'s' * (threads > 1)}, ms", "calls", *RUNTIMES, "vs the faster"], rows)


def time_shapes(name: str, threads: int) -> tuple[float, float, float]:
    """The seconds of a call at a new shape and of its repeat, and a free plan's time over a baked one's."""
    stream = STREAMS[name]
    free, feeds = neurun.Session(stream.path(), threads=threads), stream.feeds(1)
    free.run(*stream.feeds(0, 1))
    first, again = np.mean([[seconds_of(free.run, [feed]) for _ in range(2)] for feed in feeds], axis=0)
    ratios = []
    for feed in feeds[:2]:
        baked = neurun.Session(stream.path(), threads=threads, shapes={key: x.shape for key, x in feed.items()})
        medians = race({"free": lambda feed=feed: free.run(feed), "baked": lambda b=baked, feed=feed: b.run(feed)})
        ratios.append(medians["free"] / medians["baked"])
    return first, again, statistics.geometric_mean(ratios)


def shapes_table(names: list[str], threads: int, in_child: Callable) -> str:
    found = {name: in_child(time_shapes, (name, threads)) for name in names}
    rows = [[name, *map(milliseconds, times), f"{ratio:.2f}"] for name, (*times, ratio) in found.items()]
    rows.append(["geometric mean", "", "", f"{geometric_mean(ratio for *_, ratio in found.values()):.2f}"])
    return markdown_table([f"{threads} thread{'s' * (threads > 1)}, ms", "new shape", "repeated", "free / baked"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", choices=["race", "shapes"])
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the streams' names")
    parser.add_argument("--rounds", type=int, default=3, help="race: turns of each runtime")
    given = parser.parse_args()
    names = [name for name in STREAMS if any(part.lower() in name.lower() for part in given.only)]
    print(machine())
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for threads in given.threads:
            if given.table == "race":
                print(f"\n{race_table(names, threads, given.rounds, pool.apply)}", flush=True)
            else:
                print(f"\n{shapes_table(names, threads, pool.apply)}", flush=True)


if __name__ == "__main__":
    main()
