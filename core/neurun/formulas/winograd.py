"""The matrices of Winograd's convolution, which trades multiplications for additions."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from neurun.ir.types import Array

# Interpolation is at 0, at each of these and its negative, and at infinity. Points near 1 keep the error low.
_POINTS = {4: (1.0,), 6: (0.75, 1.5), 8: (0.5, 1.0, 2.0)}


class Transform(NamedTuple):
    """Along one axis, `outputs` results of `taps` weights take `size` products: output @ (weight @ w * input @ x)."""

    outputs: int
    taps: int

    @property
    def size(self) -> int:
        return self.outputs + self.taps - 1

    @property
    def exists(self) -> bool:
        return self.size == 1 or (self.size in _POINTS and min(self) > 1)


class Matrices(NamedTuple):
    input: Array
    weight: Array
    output: Array


@cache
def matrices(transform: Transform) -> Matrices:
    """Toom-Cook multiplication of polynomials, transposed."""
    if transform.size == 1:
        return Matrices(*[np.ones((1, 1))] * 3)
    points = np.array([0, *(sign * point for point in _POINTS[transform.size] for sign in (1, -1))])

    def powers(count: int) -> Array:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    # Each row of the input's matrix is the monic polynomial that vanishes at all the other points.
    vanishing = [np.append(np.poly(np.delete(points, i))[::-1], 0) for i in range(len(points))]
    scales = [np.prod(point - np.delete(points, i)) for i, point in enumerate(points)]
    inputs = np.vstack([*vanishing, np.poly(points)[::-1]])
    return Matrices(inputs, powers(transform.taps) / np.array([*scales, 1])[:, None], powers(transform.outputs).T)
