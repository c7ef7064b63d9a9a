"""Fourier transforms as matrix products."""

from __future__ import annotations

import math

import numpy as np

from neurun import ops
from neurun.plugin import Array, Declined, Node, Uses, Value
from neurun.recipes.basic import reshape, transpose
from neurun.recipes.shapes import slice_axes
from neurun_acl_neon.lowering.context import stages
from neurun_acl_neon.targets import Target

_DIRECT_LENGTH = 64
_MOST_WEIGHTS = 1 << 23


def _factors(length: int) -> tuple[int, int]:
    """The second is the largest divisor up to the square root, or 1 for a short transform."""
    fine = 1 if length <= _DIRECT_LENGTH else max(n for n in range(1, math.isqrt(length) + 1) if length % n == 0)
    return length // fine, fine


@stages.register
def real_fft(op: ops.RealFFT, node: Node, target: Target) -> Declined | None:
    """It has become products by the time it is lowered."""
    (x,) = node.inputs
    if x.dtype == "float64" or x.shape[-1] * _factors(int(x.shape[-1]))[0] > _MOST_WEIGHTS:
        return Declined(f"a transform of {x.shape[-1]} {x.dtype} samples is not implemented")
    return None


def _turns(fractions: Array) -> Array:
    """exp(-2 pi i fraction), as pairs along a new last axis."""
    return np.stack([np.cos(2 * np.pi * fractions), -np.sin(2 * np.pi * fractions)], axis=-1).astype(np.float32)


def as_products(op: ops.RealFFT, node: Node, uses: Uses) -> Value:
    """Sample a * fine + b adds to bin c + coarse * d. The first product sums over a, and the second over b."""
    (x,), (y,) = node.inputs, node.outputs
    length, bins = int(x.shape[-1]), int(y.shape[-2])
    coarse, fine = _factors(length)
    a = np.arange(coarse)
    if fine == 1:
        return reshape(ops.FullyConnected()(x, _turns(np.outer(a, a[:bins]) / length).reshape(length, -1).T), y.shape)
    signals = x.type.size // length
    first = _turns(np.outer(a, a) / coarse).reshape(coarse, -1).T
    # [signals, 2 * coarse, fine], so that the real and imaginary parts of one c follow each other.
    partial = reshape(ops.MatMul()(first, reshape(x, (signals, coarse, fine))), (signals, coarse, 2 * fine))
    kept = -(-bins // coarse)
    c, b, d = np.ix_(a, np.arange(fine), np.arange(kept))
    real = _turns(b * (c + coarse * d) / length)
    second = np.stack([real, np.stack([-real[..., 1], real[..., 0]], axis=-1)], axis=1).reshape(coarse, 2 * fine, -1)
    spectrum = reshape(ops.MatMul()(transpose(partial, (1, 0, 2)), second), (coarse, signals, kept, 2))
    ordered = reshape(transpose(spectrum, (1, 2, 0, 3)), (signals, kept * coarse, 2))
    return reshape(slice_axes(ordered, {1: slice(bins)}), y.shape)
