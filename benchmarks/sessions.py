"""What a session costs beyond its kernels: each call, idle time, memory over long use, and loading large graphs.

    python benchmarks/sessions.py [calls] [cpu] [memory] [loading]

Each measurement runs in a process of its own. Memory is read from /proc, so this needs Linux.
"""

import argparse
import gc
import multiprocessing
import re
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import neurun
import neurun.samples
from neurun import ops
from neurun.tools import random_inputs
from timing import machine, markdown_table

MOBILENET = Path(__file__).resolve().parents[2] / "shared" / "models" / "mobilenet_v2_224_int8.tflite"


def alone(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def mebibytes(field="VmRSS"):
    gc.collect()
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def call_costs(states):
    """The model does next to nothing, so the whole time is the cost of a call."""
    x = neurun.placeholder("x", (1, 16))
    zeros = np.zeros(x.shape, np.float32)
    held = [neurun.placeholder(None, x.shape) for _ in range(states)]
    graph = neurun.Graph([x], {"y": x * 2}, [neurun.State(value, value + x, zeros) for value in held])
    session, out, named = neurun.Session(graph, threads=1), zeros.copy(), {"x": zeros}
    forms = [lambda: session.run(zeros), lambda: session.run(named), lambda: session.run(zeros, out=out)]
    seconds = [min(timeit.repeat(call, number=5000, repeat=9)) / 5000 for call in (*forms, session.bind(zeros, out))]
    return [states, *(f"{each * 1e6:.2f}" for each in seconds)]


def calls():
    columns = ["states", "run(x), us", "run({name: x})", "run(x, out=y)", "bound"]
    return markdown_table(columns, [alone(call_costs, states) for states in (0, 7)])


def cpu_times(threads):
    """The work is the time spent inside the calls, on every thread. Caches go cold in the pauses, which adds to it."""
    session = neurun.Session(MOBILENET, threads=threads)
    inputs = random_inputs(session)

    def per_call(count, pause):
        inside, start = 0, time.process_time()
        for _ in range(count):
            called = time.perf_counter()
            session.run(inputs)
            inside += time.perf_counter() - called
            time.sleep(pause)
        return inside * threads / count, (time.process_time() - start) / count

    per_call(10, 0)
    (_, flat_out), (work, used) = per_call(100, 0), per_call(36, 1 / 12)
    start = time.process_time()
    time.sleep(1)
    idle = time.process_time() - start
    return [threads, *(f"{figure:.2f}" for figure in (work * 1e3, used * 1e3, used / work, flat_out * 1e3, idle * 1e3))]


def cpu():
    columns = [
        "threads",
        "work at 12 calls a second, ms",
        "CPU ms",
        "ratio",
        "CPU ms, flat out",
        "CPU ms, idle for 1 s",
    ]
    return markdown_table(columns, [alone(cpu_times, threads) for threads in (1, 2)])


def many_runs():
    session = neurun.Session(neurun.samples.MODEL)
    inputs = random_inputs(session)
    return lambda number: session.run(inputs)


def many_shapes():
    x = neurun.placeholder("x", (1, None, None, 8))
    session = neurun.Session(neurun.Graph([x], ops.Conv2D(clamp=ops.RELU)(x, np.ones((16, 3, 3, 8), np.float32))))
    sizes = np.random.default_rng(0).permutation([(8 + n % 50, 8 + n // 50) for n in range(2000)])
    return lambda number: session.run(np.ones((1, *sizes[number], 8), np.float32))


def many_sessions():
    def step(number):
        with neurun.Session(neurun.samples.MODEL) as session:
            session.run(random_inputs(session))

    return step


def resident(make_step, count):
    step, sizes = make_step(), []
    for number in range(count):
        step(number)
        if (number + 1) % (count // 4) == 0:
            sizes.append(f"{mebibytes():.1f}")
    return [f"{count:,} {make_step.__name__.removeprefix('many_')}", *sizes]


def memory():
    uses = {many_runs: 100_000, many_shapes: 2000, many_sessions: 500}
    columns = ["resident MiB over", "a quarter", "half", "three quarters", "all"]
    return markdown_table(columns, [alone(resident, *use) for use in uses.items()])


def deep_graph(nodes):
    generator = np.random.default_rng(0)
    x = y = neurun.placeholder("x", (1, 4, 4, 8))
    for _ in range(nodes // 4):
        weights, taps = (generator.random(shape, np.float32) for shape in ((8, 1, 1, 8), (1, 3, 3, 8)))
        mixed = ops.DepthwiseConv2D(padding=neurun.Padding.same())(ops.Conv2D()(y, weights), taps)
        y = ops.Unary(function="tanh")(mixed + y)
    return neurun.Graph([x], y)


def load_cost(backend, nodes):
    neurun.Session(deep_graph(8), [backend], 1)
    before, graph = mebibytes("VmHWM"), deep_graph(nodes)
    start = time.process_time()
    neurun.Session(graph, [backend], 1)
    return time.process_time() - start, mebibytes("VmHWM") - before


def loading():
    rows = []
    for backend in ("cpu", "acl_neon"):
        (few_s, few_mib), (many_s, many_mib) = (alone(load_cost, backend, nodes) for nodes in (1000, 10_000))
        figures = few_s, many_s, many_s / few_s, few_mib, many_mib
        rows.append([backend, *(f"{figure:.3g}" for figure in figures)])
    return markdown_table(["load", "1,000 nodes, s", "10,000", "ratio", "1,000 nodes, MiB", "10,000"], rows)


def main():
    parts = {part.__name__: part for part in (calls, cpu, memory, loading)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(parts)}; by default all")
    print(machine())
    for name in parser.parse_args().parts or parts:
        print(f"\n{parts[name]()}", flush=True)


if __name__ == "__main__":
    main()
