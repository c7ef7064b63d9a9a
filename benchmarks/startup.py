"""Time and peak memory from process start to the first result, beside LiteRT and OpenVINO.

    python benchmarks/startup.py [MODEL]

The peers are installed as for race.py. Each figure is the median over new processes, started in turn.
"""

import argparse
import compileall
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from race import MODELS, random_inputs
from timing import machine, markdown_table

# The peak is read from /proc, because getrusage's starts from the parent's.
FIRST_RESULT = """
import time, numpy, peers
peers.{runtime}({model!r}, [numpy.ones(shape, dtype) for shape, dtype in {types!r}], {threads})()
print(time.time(), *[line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")])
"""
CONTESTANTS = {
    "neurun, warm cache": "neurun",
    "neurun, no cache": "neurun",
    "LiteRT": "litert",
    "OpenVINO": "openvino",
}


def start(program: str, cache: Path) -> tuple[float, float]:
    """Seconds to the first result, and peak MiB."""
    environment = os.environ | {"NEURUN_CACHE_DIR": str(cache)}
    began = time.time()
    child = subprocess.run(
        [sys.executable, "-c", program], cwd=Path(__file__).parent, env=environment, capture_output=True, text=True
    )
    if child.returncode:
        raise RuntimeError(child.stderr.strip().rpartition("\n")[2])
    finished, kibibytes = map(float, child.stdout.split()[-2:])
    return finished - began, kibibytes / 1024


def compile_bytecode() -> None:
    """pip does this on installation; an editable install or uv does not."""
    for package in ("neurun", "neurun_cpu", "neurun_acl_neon", "neurun_acl_cl", "neurun_tflite"):
        compileall.compile_dir(Path(importlib.util.find_spec(package).origin).parent, quiet=1)


def measure(model: Path, threads: int, rounds: int, caches: Path) -> dict[str, dict[str, float]]:
    types = [(array.shape, array.dtype.name) for array in random_inputs(model)]
    programs = {}
    for name, runtime in CONTESTANTS.items():
        program = FIRST_RESULT.format(runtime=runtime, model=str(model), types=types, threads=threads)
        try:
            start(program, caches / "warm")
            programs[name] = program
        except RuntimeError as error:
            print(f"{name} fails: {error}", file=sys.stderr)
    samples = {name: [] for name in programs}
    for turn in range(rounds):
        for name, program in programs.items():
            samples[name].append(start(program, caches / (str(turn) if "no cache" in name else "warm")))
    medians = {name: map(statistics.median, zip(*runs, strict=True)) for name, runs in samples.items()}
    return {name: {"seconds": seconds, "peak_mib": peak} for name, (seconds, peak) in medians.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?", type=Path, default=MODELS / "mobilenet_v2_224_int8.tflite")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--json", type=Path, help="write the results here")
    arguments = parser.parse_args()
    compile_bytecode()
    with tempfile.TemporaryDirectory() as caches:
        results = measure(arguments.model.resolve(), arguments.threads, arguments.rounds, Path(caches))
    rows = []
    for name, result in results.items():
        share = f"{result['seconds'] / results['OpenVINO']['seconds']:.2f}x" if "OpenVINO" in results else ""
        rows.append([name, f"{result['seconds']:.2f}", share, f"{result['peak_mib']:.0f}"])
    print(f"{arguments.model.name}; {machine()}.\n")
    print(markdown_table(["runtime", "seconds", "of OpenVINO's time", "peak MiB"], rows))
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
