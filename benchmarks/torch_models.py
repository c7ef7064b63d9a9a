"""Whole networks through the PyTorch frontend. It needs torchvision, timm and transformers.

python benchmarks/torch_models.py check [NAME...]   exported with dynamic sizes: the error at each size, and the plans
python benchmarks/torch_models.py race [NAME...]    torch.compile: against eager PyTorch and frozen Inductor
python benchmarks/torch_models.py cold [NAME...]    the first call, each in a new process with empty caches
"""

import argparse
import copy
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest import mock

import torch

from neurun import Session
from neurun.compiler.pipeline import Compiler
from timing import geometric_mean, machine, markdown_table, milliseconds, race

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.torch.architectures import ARCHITECTURES, relative_error


def network(name):
    torch.manual_seed(0)
    return ARCHITECTURES[name]()


def check(name, arguments):
    """The usual size has a plan of its own, and is not run here."""
    net = network(name)
    session, errors = Session(net.exported(), threads=arguments.threads), []
    with mock.patch.object(Compiler, "plan", autospec=True, side_effect=Compiler.plan) as plan:
        for batch, size in zip((3, 2, 1), net.sizes[1:] + net.sizes[:1] * 3, strict=False):
            inputs = net.inputs(batch, size)
            errors.append(relative_error(session.run(inputs)["output_0"], net.module(*inputs)))
    return {"error": f"{max(errors):.1e}", "plans": plan.call_count}


def compiled(module, backend):
    return torch.compile(module, backend=backend, options={"freezing": True} if backend == "inductor" else None)


def race_in_cpu_time(contestants, seconds):
    """For one thread on a busy machine, where the wall clock would count other processes."""
    samples, deadline = {name: [] for name in contestants}, time.process_time() + seconds
    while time.process_time() < deadline:
        for name, call in contestants.items():
            call()
            start = time.process_time()
            call()
            samples[name].append(time.process_time() - start)
    return {name: statistics.median(times) for name, times in samples.items()}


def speed(name, arguments):
    net = network(name)
    inputs = net.inputs(1, net.sizes[0])
    modules = {backend: compiled(copy.deepcopy(net.module), backend) for backend in ("inductor", "neurun")}
    modules = {"eager": net.module} | modules
    with torch._inductor.config.patch(freezing=True):
        results = {runner: module(*inputs) for runner, module in modules.items()}
        contestants = {runner: partial(module, *inputs) for runner, module in modules.items()}
        times = (race_in_cpu_time if arguments.cpu_time else race)(contestants, 3)
    row = {f"{runner}, ms": milliseconds(seconds) for runner, seconds in times.items()}
    ratio = min(times["eager"], times["inductor"]) / times["neurun"]
    return row | {"error": f"{relative_error(results['neurun'], results['eager']):.1e}", "ratio": round(ratio, 2)}


def first_call(name, arguments):
    net = network(name)
    inputs, module = net.inputs(1, net.sizes[0]), compiled(net.module, arguments.backend)
    # The sum counts the C++ compiler's processes too.
    clock = (lambda: sum(os.times()[:4])) if arguments.cpu_time else time.perf_counter
    with torch._inductor.config.patch(freezing=True):
        start = clock()
        module(*inputs)
        print(clock() - start)


def cold(name, arguments):
    times = {}
    for backend in ("inductor", "neurun"):
        with tempfile.TemporaryDirectory() as cache:
            command = [
                sys.executable,
                __file__,
                "first",
                name,
                f"--backend={backend}",
                f"--threads={arguments.threads}",
            ]
            caches = {"TORCHINDUCTOR_CACHE_DIR": cache, "NEURUN_CACHE_DIR": cache}
            command += ["--cpu-time"] * arguments.cpu_time
            times[backend] = float(subprocess.check_output(command, env=os.environ | caches).split()[-1])
    row = {f"{backend}, s": f"{seconds:.1f}" for backend, seconds in times.items()}
    return row | {"ratio": round(times["inductor"] / times["neurun"], 2)}


def main():
    jobs = {"check": check, "race": speed, "cold": cold, "first": first_call}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("names", nargs="*", default=list(ARCHITECTURES))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--cpu-time", action="store_true")
    parser.add_argument("--backend", help=argparse.SUPPRESS)
    arguments = parser.parse_intermixed_args()
    torch.set_num_threads(arguments.threads)
    torch.set_grad_enabled(False)
    rows = {}
    for name in arguments.names:
        torch.compiler.reset()
        try:
            if row := jobs[arguments.job](name, arguments):
                rows[name] = row
                print(name, row, file=sys.stderr)
        except Exception as error:
            print(f"{name} failed: {error!r:.600}", file=sys.stderr)
    if rows:
        columns = list(next(iter(rows.values())))
        print(
            machine(), markdown_table(["", *columns], [[name, *row.values()] for name, row in rows.items()]), sep="\n"
        )
        if "ratio" in columns:
            print(f"Geometric mean: {geometric_mean(row['ratio'] for row in rows.values()):.2f}")


if __name__ == "__main__":
    main()
