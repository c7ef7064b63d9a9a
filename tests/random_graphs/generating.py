"""From a seed to a valid ONNX model, and the inputs of the runs that one session is to make."""

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from tests.random_graphs import arithmetic_steps, control_steps, image_steps, movement_steps  # noqa: F401
from tests.random_graphs.building import Tensor, Unfit, model_of, peak
from tests.random_graphs.drawing import STEPS, Draw

# The sizes that a named dimension takes: on and off the usual tile widths.
SIZES = {
    "batch": (1, 1, 2, 3, 5),
    "length": (1, 2, 3, 7, 8, 9, 16, 17, 33),
    "height": (1, 2, 5, 8, 9, 14, 16, 23),
    "width": (1, 3, 4, 7, 8, 13, 16, 17, 30),
}
VOCABULARY = 50
# A value this near to halfway between two steps may be rounded either way.
TIE_MARGIN = 0.05


@dataclass
class Example:
    model: object
    runs: list
    """The inputs of each run, by name."""
    outputs: list
    steps: list
    """The names of the steps that it was made of."""


def generate(seed, most_steps=None):
    """With `most_steps`, the first few steps of the same graph."""
    d = Draw(seed)
    declared = _add_inputs(d)
    wanted, steps, results = min(d.between(3, 12), most_steps or math.inf), [], []
    while len(steps) < wanted:
        step = d.pick(*STEPS)
        with suppress(Unfit):
            results.append(_add_step(d, step, declared))
            steps.append(step.__name__)
        d.drop_step()
    outputs = [y for i, y in enumerate(results) if y.name not in d.read or (seed + i) % 7 == 0]
    model = model_of(d.nodes, declared, [y.info() for y in outputs], d.constants)
    runs = [
        dict(zip(d.inputs, values, strict=True)) for values in zip(*(x.values for x in d.inputs.values()), strict=True)
    ]
    return Example(model, runs, outputs, steps)


def _draw_sizes(d):
    """The free dimensions, and the size of every dimension in each run. The last run returns to the first's sizes."""
    free = [name for name in SIZES if d.chance(0.75)] if d.chance(0.8) else []
    fixed = {name: d.pick(*sizes) for name, sizes in SIZES.items()}
    # Sizes of 1 and 0 rule many steps out, so only some graphs meet them.
    least = d.pick(1, 5)
    choices = {name: [size for size in SIZES[name] if size >= least or name == "batch"] for name in free}
    if d.chance(0.1):
        # Large enough for threads to share the work, and for rows to stream through the cache.
        d.most_elements *= 10
        fixed |= {"height": 56, "width": 61, "length": 130}
        choices |= {
            name: [*sizes[:2], fixed[name], 2 * fixed[name] // 3] for name, sizes in choices.items() if name != "batch"
        }
    runs = [fixed | {name: d.pick(*choices[name]) for name in free} for _ in range(4 if free else 1)]
    if (emptied := d.pick(*SIZES)) in free and emptied in ("batch", "length") and d.chance(0.6):
        d.pick(*runs)[emptied] = 0
    return free, [*runs, runs[0]]


def _add_inputs(d):
    free, runs = _draw_sizes(d)
    declared = []

    def add(name, dimensions, draw):
        values = [np.asarray(draw([run.get(n, n) for n in dimensions])) for run in runs]
        d.inputs[name] = Tensor(name, values, values, exact=True)
        declared.append(d.inputs[name].info([n if n in free else runs[0].get(n, n) for n in dimensions]))
        return d.inputs[name]

    def add_floats(name, *dimensions):
        x = add(name, dimensions, lambda shape: d.normal(*shape))
        d.tensors.append(_quantize(d, x, exact=True) if d.quantized else x)

    def draw_mask(shape):
        return np.int64(np.arange(shape[1]) < d.random.integers(1, max(shape[1], 1) + 1, (shape[0], 1)))

    kind, channels = d.pick("image", "image", "sequence", "tokens", "both"), d.channels()
    if kind in ("image", "both"):
        add_floats("image", "batch", channels, "height", "width")
    if kind in ("sequence", "both"):
        add_floats("sequence", "batch", "length", channels)
    if kind == "tokens":
        tokens = add("tokens", ("batch", "length"), lambda shape: d.random.integers(0, VOCABULARY, shape))
        add("mask", ("batch", "length"), draw_mask)
        embedded = d.evaluate(d.op("Gather", d.normal(VOCABULARY, channels), tokens))
        d.tensors.append(_quantize(d, embedded, exact=True) if d.quantized else embedded)
    d.keep_step()
    add("number", (), lambda shape: d.random.integers(0, 4))
    return declared


def _add_step(d, step, declared):
    y = d.evaluate(step(d))
    if d.quantized:
        y = _quantize(d, y, step.exact and d.reads_exact_tensors)
    d.require_loadable(declared, y)
    d.keep_step()
    # One step's difference could grow without bound, so nothing reads a tensor that may have been rounded either way.
    if y.exact or not d.quantized:
        d.tensors.append(y)
    return y


def _quantize(d, x, exact):
    """Through QuantizeLinear and back. The scale is a power of two, so that ONNX Runtime's float32 sums are exact."""
    scale = 2.0 ** (math.ceil(math.log2(max(*map(peak, x.values), 0.01) / 128)) - d.pick(0, 0, 1))
    zero = np.array(d.pick(0, d.between(-40, 40)) + (128 if d.byte == "uint8" else 0), d.byte)
    source = x if x.name in d.inputs else x.name
    name = d.op("DequantizeLinear", d.op("QuantizeLinear", source, scale, zero), scale, zero)
    low, high = np.iinfo(d.byte).min - int(zero), np.iinfo(d.byte).max - int(zero)
    values = [np.asarray(np.rint(value / scale).clip(low, high) * scale) for value in x.values]
    exact = exact or all((np.abs(value / scale % 1 - 0.5) > TIE_MARGIN).all() for value in x.values)
    return Tensor(name, values, values, scale, exact)
