"""Random numbers. Each operator continues a stream of its own from run to run, and for equal seeds it is LiteRT's."""

from __future__ import annotations

import math
import secrets

import numpy as np

from neurun import Value, ops
from neurun.plugin import Array
from neurun.recipes import sampling
from neurun.recipes.basic import convert, reshape
from neurun.recipes.shapes import slice_axes
from neurun_tflite.operators.lowering import operator
from neurun_tflite.operators.operands import integer, integers
from neurun_tflite.records import Options, Use

_WORDS_PER_STEP = 4


def _seeded(options: Options) -> Array:
    """The generator's key, position and stream. Without seeds, each load has other numbers."""
    key, stream = options["Seed"], options["Seed2"]
    return np.array([key, 0, stream] if key or stream else [secrets.randbits(63), 0, 0], np.int64)


@operator("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", own_state=_seeded)
def random(use: Use, shape: Value, generator: Value) -> list[Value]:
    sizes = use.outputs[0].with_shape(*integers(shape)).shape
    steps = -(-math.prod(sizes) // _WORDS_PER_STEP)
    words = ops.RandomWords(count=steps * _WORDS_PER_STEP)(generator)
    numbers = sampling.uniform(words) if use.name == "RANDOM_UNIFORM" else sampling.normal(words)
    return [reshape(slice_axes(numbers, {0: slice(math.prod(sizes))}), sizes), generator + np.array([0, steps, 0])]


@operator("MULTINOMIAL", own_state=_seeded)
def multinomial(use: Use, logits: Value, samples: Value, generator: Value) -> list[Value]:
    batch, count = logits.type.require_axes("BC")[0], integer(samples)
    classes = sampling.multinomial(logits, ops.RandomWords(count=2 * batch * count)(generator))
    # TensorFlow sets aside far more of the stream than it uses.
    reserved = 512 * batch * _WORDS_PER_STEP * -(-count // _WORDS_PER_STEP)
    return [convert(classes, use.output.dtype), generator + np.array([0, reserved, 0])]
