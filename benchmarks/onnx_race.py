"""neurun beside ONNX Runtime and OpenVINO at fixed shapes: python benchmarks/onnx_race.py [--only resnet]"""

import argparse
from collections.abc import Callable
from pathlib import Path

import onnxruntime

import neurun
import peers
from onnx_models import MODELS, Feed
from timing import geometric_mean, machine, markdown_table, milliseconds, race, speedups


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--only", default="", help="part of a model's name")
    parser.add_argument("--seconds", type=float, default=1.5, help="time spent on each model")
    given = parser.parse_args()
    print(machine())
    for threads in given.threads:
        print(f"\n{latency(threads, given.only, given.seconds)}")


if __name__ == "__main__":
    main()
