"""neurun beside ONNX Runtime and OpenVINO: each model's latency, and MiniLM on sentences of mixed lengths.

python benchmarks/onnx_race.py latency [--threads 1 2] [--only resnet]
python benchmarks/onnx_race.py sentences
"""

import argparse
import multiprocessing
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnx  # noqa: F401  Imported before any clock starts, as ONNX Runtime is.
import onnxruntime

import neurun
import peers
from onnx_models import MODELS, Feed, minilm, tokens
from timing import geometric_mean, machine, markdown_table, milliseconds, race, speedups

SENTENCES = 500
LENGTHS = [(5, 40), (8, 128)]


def open_neurun(path: Path, threads: int) -> Callable[[Feed], object]:
    return neurun.Session(path, threads=threads).run


def open_onnx_runtime(path: Path, threads: int) -> Callable[[Feed], object]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    run = onnxruntime.InferenceSession(path, options).run
    return lambda feed: run(None, feed)


RUNTIMES = {"neurun": open_neurun, "ONNX Runtime": open_onnx_runtime}


def time_model(path: Path, feed: Feed, threads: int, seconds: float) -> dict[str, float]:
    ours, theirs = (start(path, threads) for start in RUNTIMES.values())
    calls = {"neurun": lambda: ours(feed), "ONNX Runtime": lambda: theirs(feed)}
    return race(calls | {"OpenVINO": peers.openvino(path, list(feed.values()), threads)}, seconds)


def latency(threads: int, only: str, seconds: float) -> str:
    rows, ratios = [], []
    for name, model in MODELS.items():
        if only.lower() in name.lower():
            medians = time_model(model.path(), model.feeds[0], threads, seconds)
            ratios.append(min(speedups(medians).values()))
            rows.append([name, *map(milliseconds, medians.values()), f"{ratios[-1]:.2f}x"])
    rows.append(["geometric mean", "", "", "", f"{geometric_mean(ratios):.2f}x"])
    columns = [f"{threads} thread{'s' * (threads > 1)}, ms", *RUNTIMES, "OpenVINO", "vs the faster"]
    return markdown_table(columns, rows)


def embed(runtime: str, path: Path, threads: int, lengths: Sequence[int]) -> float:
    """The seconds from opening the model to the last result."""
    feeds = [tokens(1, length) for length in lengths]
    start = time.perf_counter()
    run = RUNTIMES[runtime](path, threads)
    for feed in feeds:
        run(feed)
    return time.perf_counter() - start


def sentences(threads: int, rounds: int) -> str:
    """Each turn is a new process. Other sentences, run once beforehand, warm neurun's cache of kernels."""
    path, rows = minilm(), []
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for shortest, longest in LENGTHS:
            earlier, lengths = np.random.default_rng(0).integers(shortest, longest + 1, (2, SENTENCES)).tolist()
            pool.apply(embed, ("neurun", path, threads, earlier[:100]))
            turns = [[pool.apply(embed, (name, path, threads, lengths)) for name in RUNTIMES] for _ in range(rounds)]
            ours, theirs = map(statistics.median, zip(*turns, strict=True))
            rows.append([f"{shortest} to {longest} tokens", f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.2f}x"])
    return markdown_table([f"{threads} thread{'s' * (threads > 1)}, s", *RUNTIMES, "speed-up"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("race", choices=["latency", "sentences"])
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--only", default="", help="latency: part of a model's name")
    parser.add_argument("--seconds", type=float, default=1.5, help="latency: time spent on each model")
    parser.add_argument("--rounds", type=int, default=3, help="sentences: turns of each runtime")
    given = parser.parse_args()
    print(machine())
    for threads in given.threads:
        is_latency = given.race == "latency"
        print(f"\n{latency(threads, given.only, given.seconds) if is_latency else sentences(threads, given.rounds)}")


if __name__ == "__main__":
    main()
