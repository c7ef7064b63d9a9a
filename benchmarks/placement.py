"""Races the scheduler's placement against each backend alone, with `cpu` as its fallback.

python benchmarks/placement.py [--backends acl_neon,acl_cl,cpu] [--threads 1] [NAME...]
"""

import argparse
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np

import neurun
from neurun import ops, tools
from timing import machine, markdown_table, milliseconds, race

MODELS = Path(__file__).resolve().parents[2] / "shared" / "models"
CORPUS = "tiny_resnet8_int8 tiny_kws_dscnn_int8 tiny_autoencoder_fp32 mobilenet_v1_025_224_fp32 blazeface_short_fp16"


def convolutions(x, widths):
    generator = np.random.default_rng(0)
    for width in widths:
        weights = generator.normal(0, (9 * x.shape[3]) ** -0.5, (width, 3, 3, x.shape[3])).astype(np.float32)
        x = ops.Conv2D(stride=(2, 2), padding=neurun.Padding.same(), clamp=ops.RELU)(x, weights)
    return ops.Reduce(function="mean", axes=(1, 2))(x)


def power_spectrum(signals):
    spectrum = ops.RealFFT()(signals)
    return ops.Reduce(function="sum", axes=(-1,))(spectrum * spectrum)


def long_spectra():
    """Eight sensors' spectra, classified by convolutions. NumPy's FFT is the quicker at this length."""
    signals = neurun.placeholder("signals", (8, 32768))
    bins = ops.Slice(start=(0, 1), size=(8, 16384), step=(1, 1))(power_spectrum(signals))
    image = ops.Reshape(shape=(1, 128, 128, 8))(ops.Transpose(permutation=(1, 0))(bins))
    return neurun.Graph([signals], convolutions(image, (32, 64, 128)))


def sound_and_picture():
    """Two branches that can run side by side."""
    sound, picture = neurun.placeholder("sound", (16, 32768)), neurun.placeholder("picture", (1, 320, 320, 3))
    heard = ops.Reduce(function="mean", axes=(0,), keep_dims=True)(power_spectrum(sound))
    return neurun.Graph([sound, picture], ops.Concat()(heard, convolutions(picture, (32, 64, 128, 256))))


def row(name, model, executor, backends, threads, seconds):
    alone = {backend: neurun.Session(model, [backend, "cpu"], threads, executor=executor) for backend in backends}
    inputs = tools.random_inputs(alone[backends[0]])
    schedule = tools.schedule(neurun.Session(model, backends, threads, executor=executor), inputs)
    sessions = alone | {"scheduled": neurun.Session(model, threads=threads, placement=schedule)}
    times = race({label: partial(session.run, inputs) for label, session in sessions.items()}, seconds)
    speedup = min(times[backend] for backend in backends) / times["scheduled"]
    chosen = ", ".join(f"{count} on {backend}" for backend, count in Counter(schedule.nodes.values()).items())
    return [name, executor, *map(milliseconds, times.values()), f"{speedup:.2f}", chosen]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("filters", nargs="*", help="only the models whose names contain one of these")
    parser.add_argument("--backends", type=lambda names: names.split(","), default=["acl_neon", "acl_cl", "cpu"])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=2.0, help="timing per model")
    given = parser.parse_args()
    cases = [(name, MODELS / f"{name}.tflite", "linear") for name in CORPUS.split()]
    cases += [("long spectra", long_spectra(), "linear")]
    cases += [("sound and picture", sound_and_picture(), executor) for executor in ("linear", "dataflow")]
    chosen = [case for case in cases if any(part in case[0] for part in given.filters or [""])]
    rows = [row(*case, given.backends, given.threads, given.seconds) for case in chosen]
    columns = ["model", "executor", *(f"{name}, ms" for name in (*given.backends, "scheduled")), "speed-up", "nodes"]
    print(f"{machine()}; threads={given.threads}\n\n{markdown_table(columns, rows)}")


if __name__ == "__main__":
    main()
