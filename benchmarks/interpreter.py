"""Times neurun_tflite.Interpreter beside Session.run and LiteRT's Interpreter, on one thread.

python benchmarks/interpreter.py [MODEL...]
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter as LiteRT

import neurun
from neurun_tflite import Interpreter
from timing import machine, markdown_table, milliseconds, race

MODELS = Path(__file__).resolve().parents[2] / "shared" / "models"
USUAL = (
    "microwakeword_okay_nabu_int8", "tiny_autoencoder_int8", "tiny_kws_dscnn_int8", "mobilenet_v2_224_int8",
    "mobilenet_v2_224_fp32", "ssd_mobilenet_v1_uint8",
)  # fmt: skip


def whole_call(interpreter: Any, arrays: list[np.ndarray]) -> Callable[[], object]:
    """What a program does for each sample: set the inputs, invoke, get the outputs."""
    interpreter.allocate_tensors()
    inputs = [(detail["index"], array) for detail, array in zip(interpreter.get_input_details(), arrays, strict=True)]
    outputs = [detail["index"] for detail in interpreter.get_output_details()]

    def call() -> object:
        for index, array in inputs:
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in outputs]

    call()
    return call


def measure(path: Path) -> list[str]:
    session, ours = neurun.Session(path, threads=1), Interpreter(path, num_threads=1)
    generator = np.random.default_rng(0)
    arrays = [generator.uniform(0, 99, d["shape"]).astype(d["dtype"]) for d in ours.get_input_details()]
    times = race(
        {
            "run": lambda: session.run(arrays),
            "whole": whole_call(ours, arrays),
            "invoke": ours.invoke,
            "litert": whole_call(LiteRT(str(path), num_threads=1), arrays),
        }
    )
    ratios = times["invoke"] / times["run"], times["whole"] / times["run"], times["litert"] / times["whole"]
    return [path.stem, milliseconds(times["run"]), *(f"{ratio:.2f}" for ratio in ratios)]


def main() -> None:
    paths = [Path(name) for name in sys.argv[1:]] or [MODELS / f"{name}.tflite" for name in USUAL]
    columns = ["model", "Session.run, ms", "invoke / run", "set, invoke, get / run", "LiteRT / set, invoke, get"]
    print(machine(), markdown_table(columns, map(measure, paths)), sep="\n\n")


if __name__ == "__main__":
    main()
