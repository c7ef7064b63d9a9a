"""Resizing NHWC images with TensorFlow's two flags, which .tflite and NNAPI share."""

from __future__ import annotations

from typing import Literal

import numpy as np

from neurun import ops
from neurun.errors import Invalid
from neurun.ir.types import Array
from neurun.ir.value import Value, constant

# Beyond this, float32 cannot tell positions apart.
_LONGEST_SIDE = 1 << 24


def resize(
    x: Value, mode: Literal["nearest", "bilinear"], size: tuple[int, int], aligned: bool, centered: bool
) -> Value:
    """`aligned` is align_corners, and `centered` half_pixel_centers."""
    if max(size) > _LONGEST_SIDE:
        raise Invalid(f"cannot resize to {size[0]} by {size[1]}")
    op = ops.Resize(
        size=size,
        mode=mode,
        coordinates="align_corners" if aligned else "half_pixel" if centered else "asymmetric",
        rounding="half_up" if aligned or centered else "floor",
    )
    resized = op(x)
    if mode == "bilinear":
        return resized
    picks = [_nearest_sources(x.shape[1 + axis], size[axis], aligned, centered) for axis in (0, 1)]
    if all(np.array_equal(picks[axis], op.samples(x.type, axis).first) for axis in (0, 1)):
        return resized
    return ops.Gather(axis=2)(ops.Gather(axis=1)(x, constant(picks[0])), constant(picks[1]))


def _nearest_sources(extent: int, size: int, aligned: bool, centered: bool) -> Array:
    """LiteRT and Android find positions in float32, which at some sizes picks the neighbour of the exact one."""
    scale = np.float32((extent - 1) / (size - 1) if aligned and size > 1 else extent / size)
    positions = ((np.arange(size, dtype=np.float32) + 0.5 * centered) * scale).astype(np.float64)
    return np.asarray(np.minimum(np.floor(positions + 0.5 * aligned), extent - 1), np.int32)
