"""Times acl_cl on six networks beside PyTorch's CUDA graphs, in float32 and float16, from host array to host array.

    python benchmarks/opencl_networks.py [--only NAME ...]

It needs an NVIDIA GPU, torchvision and transformers. The weights are random, and neurun runs their ONNX exports.
An error is relative to PyTorch's float32 result. The exit status is 1 if acl_cl's float32 result is wrong.
"""

import argparse
import copy
import json
import multiprocessing
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path

import numpy as np

import neurun
from opencl import BACKENDS, TOLERANCE, Ours, Theirs, relative_error
from timing import geometric_mean, markdown_table, milliseconds, race

NAMES = ("mobilenet_v2", "resnet50", "efficientnet_b0", "convnext_tiny", "vit_b_16", "bert")
BATCHES = (1, 32)
PRECISIONS = ("float32", "float16")


def example(name: str, batch: int) -> np.ndarray:
    random = np.random.default_rng(0)
    if name == "bert":
        return random.integers(0, 30000, (batch, 128))
    return random.standard_normal((batch, 3, 224, 224), np.float32)


def text_encoder():
    """BERT-base with 6 layers."""
    import torch
    import transformers

    class Encoder(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.bert = transformers.BertModel(transformers.BertConfig(num_hidden_layers=6), add_pooling_layer=False)

        def forward(self, tokens):
            return self.bert.encoder(self.bert.embeddings(tokens)).last_hidden_state

    return Encoder().eval()


def network(name: str):
    import torch

    torch.manual_seed(0)
    if name == "bert":
        return text_encoder()
    import torchvision
    from torch.fx.experimental.optimization import fuse

    module = torchvision.models.get_model(name)
    if name == "vit_b_16":
        module.heads.head.reset_parameters()  # It starts as zeros.
    if norms := [layer for layer in module.modules() if isinstance(layer, torch.nn.BatchNorm2d)]:
        # With their initial statistics, activations would fade to nothing or grow without bound.
        for norm in norms:
            norm.momentum = 1
        with torch.no_grad():
            module.train()(torch.from_numpy(example(name, 4)))
        return fuse(module.eval())
    return module.eval()


def export(folder: Path, name: str, batch: int) -> None:
    import torch

    torch.set_num_threads(2)
    module, given = network(name), (torch.from_numpy(example(name, batch)),)
    torch.onnx.export(module, given, folder / f"{name}-{batch}.onnx", dynamo=False)
    if batch == BATCHES[0]:
        torch.save(module.state_dict(), folder / f"{name}.pt")


def build(folder: Path, name: str, batch: int, precision: str) -> None:
    neurun.Session(folder / f"{name}-{batch}.onnx", BACKENDS, 1, precision=precision)


def captured(module, given: np.ndarray, precision: str, layout) -> Theirs:
    import torch

    dtype = getattr(torch, precision)
    module = copy.deepcopy(module).to("cuda", dtype, memory_format=layout).requires_grad_(False)

    def run(x):
        return module(x.to(dtype, memory_format=layout) if x.is_floating_point() else x).float()

    return Theirs(run, torch.from_numpy(given), tf32=False)


def measure(folder: Path, name: str, batch: int, module, seconds: float) -> list[dict]:
    import torch

    given, results, wanted = example(name, batch), [], None
    for precision in PRECISIONS:
        ours = Ours(folder / f"{name}-{batch}.onnx", inputs=[given], precision=precision)
        layouts = (torch.contiguous_format, torch.channels_last)
        theirs = [captured(module, given, precision, layout) for layout in layouts]
        wanted = theirs[0].from_host() if wanted is None else wanted
        contestants = {"ours": ours.from_host, "device": ours.on_device}
        times = race(contestants | {layout: t.from_host for layout, t in zip(layouts, theirs, strict=True)}, seconds)
        best = min(layouts, key=times.get)
        (got,) = ours.outputs.values()
        results.append(
            {
                "model": f"{name}, batch {batch}",
                "precision": precision,
                "times": [times["ours"], times["device"], times[best]],
                "speed-up": times[best] / times["ours"],
                "errors": [relative_error(y, wanted) for y in (got, theirs[layouts.index(best)].from_host())],
                "profile": ours.profile(),
            }
        )
    return results


def report(precision: str, results: list[dict]) -> None:
    columns = [f"{precision}, ms", "acl_cl", "on the device", "PyTorch", "speed-up", "error", "PyTorch's", "launches"]
    rows = [
        [
            r["model"],
            *map(milliseconds, r["times"]),
            f"{r['speed-up']:.2f}x",
            *(f"{error:.1e}" for error in r["errors"]),
            len(r["profile"]),
        ]
        for r in results
    ]
    print(markdown_table(columns, rows))
    print(f"Geometric mean: {geometric_mean(r['speed-up'] for r in results):.2f}x\n")


def main() -> int:
    import torch

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--folder", type=Path, help="keep the exports here")
    parser.add_argument("--seconds", type=float, default=0.5, help="about how long to time each model")
    parser.add_argument("--json", type=Path, help="write the results, with each kernel's time, here")
    arguments = parser.parse_args()
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        folder, models = arguments.folder or Path(scratch), list(product(arguments.only, BATCHES))
        with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
            missing = [(name, batch) for name, batch in models if not (folder / f"{name}-{batch}.onnx").exists()]
            for job in [pool.submit(export, folder, *model) for model in missing]:
                job.result()
            for job in [pool.submit(build, folder, *model, precision) for model in models for precision in PRECISIONS]:
                job.result()
        for name in arguments.only:
            module = network(name)
            module.load_state_dict(torch.load(folder / f"{name}.pt"))
            for batch in BATCHES:
                results += measure(folder, name, batch, module, arguments.seconds)
    for precision in PRECISIONS:
        report(precision, [r for r in results if r["precision"] == precision])
    if arguments.json:
        arguments.json.write_text(json.dumps(results))
    return int(not all(r["errors"][0] <= TOLERANCE for r in results if r["precision"] == "float32"))


if __name__ == "__main__":
    sys.exit(main())
