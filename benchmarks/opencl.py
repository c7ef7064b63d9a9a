"""Times acl_cl on a GPU: beside PyTorch with cuDNN and CUDA graphs, and on the speed set's image models.

    python benchmarks/opencl.py [--autotune] [--only torch|models]

A time "on the device" runs from the first launch until the device is idle, with the input already there.
The exit status is 1 if any result is wrong.
"""

import argparse
import copy
import json
import multiprocessing
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import networks
import neurun
from neurun import ops
from neurun.plugin import installed
from neurun_acl_cl import OpenCl
from timing import markdown_table, milliseconds, race

NETWORKS = {"MobileNetV2": networks.mobilenet_v2, "ResNet-50": networks.resnet50}
BATCHES = (1, 64)
MODELS = Path(__file__).resolve().parents[2] / "shared" / "models"
TOLERANCE = 1e-3
BACKENDS = ("acl_cl", "acl_neon", "cpu")


class Ours:
    """A session on given or random inputs, whose steps on the device can also be run alone."""

    def __init__(self, model, autotune: bool = False, inputs=None, precision: str = "float32") -> None:
        self.steps = steps = []

        class Spied(OpenCl):
            def fuse(self, partition):
                stage = super().fuse(partition)

                def bind(buffers):
                    steps.append((stage(buffers), self.memory.queue))
                    return steps[-1][0]

                return bind

        registry = copy.copy(installed())
        registry.backends = registry.backends | {"acl_cl": Spied}
        options = {"acl_cl": {"autotune": autotune}}
        self.session = neurun.Session(model, BACKENDS, options=options, precision=precision, registry=registry)
        self.inputs = inputs or [_random_input(info) for info in self.session.inputs]
        self.outputs = self.from_host()

    def from_host(self):
        return self.session.run(self.inputs)

    def on_device(self) -> None:
        for step, queue in self.steps:
            step()
            queue.finish()

    def profile(self) -> list:
        return [kernel for step, _ in self.steps for kernel in step.profile()]


def _random_input(info) -> np.ndarray:
    random = np.random.default_rng(0)
    numbers = random.uniform(-1, 1, info.shape) if info.dtype.kind == "f" else random.integers(0, 256, info.shape)
    return numbers.astype(info.dtype)


def torch_function(graph: neurun.Graph, layout, device: str = "cuda") -> Callable:
    """The calls that torchvision's model makes once batch norm is folded, on the graph's own weights."""
    import torch
    from torch.nn import functional

    def parameter(node, value):
        tensor = torch.tensor(value.data, device=device)
        if tensor.ndim < 4:
            return tensor
        order = (3, 0, 1, 2) if isinstance(node.op, ops.DepthwiseConv2D) else (0, 3, 1, 2)
        return tensor.permute(order).clone(memory_format=layout)

    def call(op, x, *others):
        match op:
            case ops.Conv2D() | ops.DepthwiseConv2D():
                groups = x.shape[1] // others[0].shape[1]
                return functional.conv2d(x, *others, op.stride, op.padding.value.top, groups=groups)
            case ops.MaxPool2D():
                return functional.max_pool2d(x, op.kernel, op.stride, op.padding.value.top)
            case ops.Reduce():
                return x.mean((2, 3))
            case ops.FullyConnected():
                return functional.linear(x, *others)
        return x + others[0]

    constants = {v: parameter(node, v) for node in graph.nodes for v in node.inputs if v.data is not None}

    def run(image):
        tensors = constants | {graph.inputs[0]: image}
        for node in graph.nodes:
            y = call(node.op, *(tensors[value] for value in node.inputs))
            if clamp := getattr(node.op, "clamp", None):
                y = y.relu_() if clamp == ops.RELU else y.clamp_(*clamp)
            tensors[node.outputs[0]] = y
        return y

    return run


class Theirs:
    """A captured CUDA graph."""

    def __init__(self, function: Callable, given, tf32: bool) -> None:
        import torch

        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = tf32
        self._synchronize, self._function = torch.cuda.synchronize, function
        self._host = given
        self._input, self._graph = self._host.cuda(), torch.cuda.CUDAGraph()
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(3):
                self._function(self._input)
        torch.cuda.synchronize()
        with torch.cuda.graph(self._graph):
            self._output = self._function(self._input)

    def on_device(self) -> None:
        self._graph.replay()
        self._synchronize()

    def from_host(self) -> np.ndarray:
        self._input.copy_(self._host)
        self._graph.replay()
        return self._output.cpu().numpy()


def relative_error(got: np.ndarray, wanted: np.ndarray) -> float:
    return float(np.linalg.norm(got.astype(np.float64) - wanted) / (np.linalg.norm(wanted.astype(np.float64)) or 1))


def beside_torch(name: str, batch: int, arguments: argparse.Namespace) -> dict:
    import torch

    graph = NETWORKS[name](batch)
    ours, int8 = Ours(graph, arguments.autotune), Ours(NETWORKS[name](batch, int8=True), arguments.autotune)
    contestants = {"ours": ours.on_device, "ours, host": ours.from_host, "ours int8": int8.on_device}
    error = 0.0
    for layout in (torch.contiguous_format, torch.channels_last):
        image = torch.from_numpy(ours.inputs[0]).permute(0, 3, 1, 2).contiguous(memory_format=layout)
        exact, tf32 = (Theirs(torch_function(graph, layout), image, tf32) for tf32 in (False, True))
        contestants[f"PyTorch/{layout}"], contestants[f"PyTorch, host/{layout}"] = exact.on_device, exact.from_host
        contestants[f"PyTorch TF32/{layout}"] = tf32.on_device
        error = max(error, relative_error(ours.outputs["logits"], exact.from_host()))
    times: dict[str, float] = {}
    for label, seconds in race(contestants, arguments.seconds * 3).items():
        # PyTorch gets the better of its two memory formats.
        label = label.partition("/")[0]
        times[label] = min(seconds, times.get(label, seconds))
    profiles = {"profile": ours.profile(), "int8 profile": int8.profile()}
    return {"model": f"{name}, batch {batch}", "times": times, "error": error, "right": error <= TOLERANCE, **profiles}


def alone(path: Path, arguments: argparse.Namespace) -> dict:
    ours = Ours(path, arguments.autotune)
    wanted = neurun.Session(path, ["cpu"]).run(ours.inputs)
    error = max(relative_error(ours.outputs[name], array) for name, array in wanted.items())
    exact = all(np.array_equal(ours.outputs[name], y) for name, y in wanted.items() if y.dtype.kind != "f")
    return {
        "model": path.stem,
        "times": race({"on device": ours.on_device, "host to host": ours.from_host}, arguments.seconds / 2),
        "error": error,
        "right": exact and error <= TOLERANCE,
        "profile": ours.profile(),
    }


def compile_only(make_model: Callable) -> None:
    neurun.Session(make_model(), BACKENDS)


def report(results: list[dict], extra: dict[str, Callable[[dict], object]]) -> None:
    labels = list(results[0]["times"])
    rows = [
        [r["model"], *(milliseconds(r["times"][label]) for label in labels), *(cell(r) for cell in extra.values())]
        for r in results
    ]
    print(markdown_table(["ms", *labels, *extra], rows), end="\n\n", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=["torch", "models"])
    parser.add_argument("--autotune", action="store_true")
    parser.add_argument("--models", type=Path, default=MODELS, help="the folder of .tflite files")
    parser.add_argument("--seconds", type=float, default=0.6, help="about how long to time each model")
    parser.add_argument("--json", type=Path, help="write the results, with each kernel's time, here")
    arguments = parser.parse_args()
    races = [(name, batch) for name in NETWORKS for batch in BATCHES if arguments.only != "models"]
    names = networks.IMAGE_MODELS.split() if arguments.only != "torch" else []
    paths = [arguments.models / f"{name}.tflite" for name in names]

    # Drivers compile on one core, so other processes fill the cache first.
    makers = [partial(NETWORKS[name], batch, int8) for name, batch in races for int8 in (False, True)]
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        list(pool.map(compile_only, [*makers, *(partial(Path, path) for path in paths)]))

    columns = {"launches": lambda r: len(r["profile"]), "error": lambda r: f"{r['error']:.0e}"}
    if raced := [beside_torch(name, batch, arguments) for name, batch in races]:
        report(raced, {"speed-up": lambda r: f"{r['times']['PyTorch'] / r['times']['ours']:.2f}x", **columns})
    if timed := [alone(path, arguments) for path in paths]:
        report(timed, columns)
    if arguments.json:
        arguments.json.write_text(json.dumps([*raced, *timed]))
    return int(not all(result["right"] for result in (*raced, *timed)))


if __name__ == "__main__":
    sys.exit(main())
