"""Two threads on one fast core and one slow one, with and without acl_neon's `unequal_cores`. For Linux.

    python benchmarks/unequal_cores.py [MODEL...]

The slow core is simulated: a rival process, tied to the second core, wakes every 55 µs or so. It needs the
right to real-time priority. Above 1, two threads are faster than one on the fast core.
"""

import multiprocessing
import os
import sys
import threading
import time
from pathlib import Path

import peers
from race import MODELS, random_inputs
from timing import geometric_mean, machine, markdown_table, race

USUAL = """
    mobilenet_v2_224_fp32 mobilenet_v2_224_int8 deeplab_v3_257_fp32 ssd_mobilenet_v1_uint8 unet_prisma_int8
    hand_landmark_lite_fp16 conformer_fp32 face_landmark_fp16
"""
BUSY_SECONDS, IDLE_SECONDS = 10e-6, 45e-6
FAST, SLOW = 0, 1


def rival() -> None:
    os.sched_setaffinity(0, [SLOW])
    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    while True:
        end = time.perf_counter() + BUSY_SECONDS
        while time.perf_counter() < end:
            pass
        time.sleep(IDLE_SECONDS)


def gains(model: Path) -> list[float]:
    """Of each setting, on equal cores and then on unequal ones. Last comes the slow core's own speed."""
    os.sched_setaffinity(0, [FAST, SLOW])
    inputs = random_inputs(model)
    calls = {"alone": peers.neurun(model, inputs, 1)}
    for name in ("false", "true"):
        calls[name] = peers.neurun(model, inputs, 2, options={"acl_neon": {"unequal_cores": name}})
        calls[name]()
    for thread in threading.enumerate():
        os.sched_setaffinity(thread.native_id, [SLOW if thread.name == "neurun-acl_neon" else FAST])
    equal = race(calls)
    process = multiprocessing.get_context("spawn").Process(target=rival, daemon=True)
    process.start()
    time.sleep(1)
    if not process.is_alive():
        sys.exit("the rival could not take real-time priority")
    unequal = race(calls)
    os.sched_setaffinity(0, [SLOW])
    slow = race({"alone": calls["alone"]}, 0.3)["alone"]
    process.kill()
    ratios = [times["alone"] / times[name] for times in (equal, unequal) for name in ("false", "true")]
    return [*ratios, unequal["alone"] / slow]


def main() -> None:
    models = [Path(name) for name in sys.argv[1:]] or [MODELS / f"{name}.tflite" for name in USUAL.split()]
    found = {model.stem: gains(model) for model in models}
    found["geometric mean"] = list(map(geometric_mean, zip(*found.values(), strict=True)))
    columns = ["model", "equal cores", "with the option", "unequal cores", "with the option", "the slow core alone"]
    rows = [[name, *(f"{ratio:.2f}x" for ratio in ratios)] for name, ratios in found.items()]
    print(machine(), markdown_table(columns, rows), sep="\n\n")


if __name__ == "__main__":
    main()
