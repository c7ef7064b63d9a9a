"""The random operators. Each element is a hash of a key and its own position, made of elementwise operations.

So every backend draws the same numbers, in any order and on any number of threads. The key is a uint64 that differs
for each seed, run, node and iteration of a loop; `neurun_onnx.seeding` makes it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from neurun import ElementType, Value
from neurun.recipes import sampling, shapes
from neurun.recipes.basic import binary, convert, reinterpret, reshape, unary
from neurun_onnx.operators.table import operator
from neurun_onnx.tensors import WORKING, Kind

RANDOM_OPERATORS = frozenset(
    {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)
"""Their lowerings take the key before the node's inputs. It already holds their attribute `seed`."""

# The constants of SplitMix64 (Steele, Lea and Flood, 2014).
_STEP = 0x9E3779B97F4A7C15
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))


def _scrambled(word: Value) -> Value:
    for shift, factor in _ROUNDS:
        word = binary("xor", word, binary("shift_right", word, np.uint64(shift))) * np.uint64(factor)
    return binary("xor", word, binary("shift_right", word, np.uint64(31)))


def mixed(key: Value, number: Value | np.uint64) -> Value:
    """Another key for each uint64 `number`."""
    return _scrambled(key + (key.like(number) + np.uint64(1)) * np.uint64(_STEP))


def _words(key: Value, shape: Sequence[int]) -> Value:
    """A uint64 for each element. Each axis has a step of its own, so no table is larger than one axis."""
    counters = key
    for axis, size in enumerate(shape):
        places = reshape(shapes.arange(size, "uint64"), (size,) + (1,) * (len(shape) - axis - 1))
        counters = counters + places * np.uint64(pow(_STEP, axis + 1, 1 << 64))
    return _scrambled(counters)


def _fractions(words: Value, result: Kind, most_bits: int = 64) -> Value:
    """From 0 up to, but without, 1: as many of each word's high bits as the type holds exactly."""
    dtype = WORKING[result] if WORKING[result].kind == "f" else np.dtype("float32")
    bits = min(np.finfo(dtype).nmant + 1, most_bits)
    steps = convert(binary("shift_right", words, np.uint64(64 - bits)), "int32" if bits < 32 else "int64")
    return convert(steps, dtype) * 2.0**-bits


@operator("RandomUniform")
def uniform(
    key: Value, *, result: Kind, shape: Sequence[int], low: float = 0.0, high: float = 1.0, seed: float = 0.0
) -> Value:
    return _fractions(_words(key, shape), result) * (high - low) + low


@operator("RandomUniformLike")
def uniform_like(
    key: Value, x: Value, *, result: Kind, low: float = 0.0, high: float = 1.0, seed: float = 0.0
) -> Value:
    return uniform(key, result=result, shape=x.shape, low=low, high=high)


@operator("RandomNormal")
def normal(
    key: Value, *, result: Kind, shape: Sequence[int], mean: float = 0.0, scale: float = 1.0, seed: float = 0.0
) -> Value:
    """The Box-Muller transform of a word's two halves."""
    words = _words(key, shape)
    first, second = (_fractions(half, result, 32) for half in (words, binary("shift_left", words, np.uint64(32))))
    radius = unary("sqrt", unary("log", 1 - first) * -2)
    return radius * unary("cos", second * math.tau) * scale + mean


@operator("RandomNormalLike")
def normal_like(
    key: Value, x: Value, *, result: Kind, mean: float = 0.0, scale: float = 1.0, seed: float = 0.0
) -> Value:
    return normal(key, result=result, shape=x.shape, mean=mean, scale=scale)


@operator("Bernoulli")
def bernoulli(key: Value, chance: Value, *, result: Kind, seed: float = 0.0) -> Value:
    return binary("less", convert(_fractions(_words(key, chance.shape), result), chance.dtype), chance)


@operator("Multinomial")
def multinomial(key: Value, logits: Value, *, sample_size: int = 1, seed: float = 0.0) -> Value:
    return sampling.multinomial(logits, reinterpret(_words(key, (logits.shape[0], sample_size)), ElementType("uint32")))
