"""Reading a tensor at positions that the run computes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import reduce
from typing import Literal

from neurun import ops
from neurun.errors import Invalid
from neurun.ir.sizes import maximum
from neurun.ir.value import Value
from neurun.recipes import shapes
from neurun.recipes.basic import binary, convert, reshape, unary

Border = Literal["zeros", "border", "reflection"]

_CUBIC_SHARPNESS = -0.75


def grid_sample(
    x: Value,
    grid: Value,
    *,
    align_corners: int = 0,
    mode: Literal["linear", "bilinear", "nearest", "cubic", "bicubic"] = "linear",
    padding_mode: Border = "zeros",
) -> Value:
    batch, _, *extents = x.shape
    if grid.rank != x.rank or (grid.shape[0], grid.shape[-1]) != (batch, len(extents)):
        raise Invalid(f"the grid {grid.type} does not fit {x.type}")
    positions = [
        (fraction + 1) * (fraction.like(extent - bool(align_corners)) / 2) - (0 if align_corners else 0.5)
        for extent, fraction in zip(extents, reversed(shapes.unstack(grid, -1)), strict=True)
    ]
    return shapes.to_channels_first(sample_at(convert(x, grid.element), positions, mode, padding_mode, align_corners))


def sample_at(
    x: Value, positions: Sequence[Value], mode: str = "linear", padding_mode: Border = "zeros", align_corners: int = 0
) -> Value:
    """[batch, ..., channels] from a channels-first x, and for each of its spatial axes [batch, ...] in pixels."""
    batch, channels, *extents = x.shape
    table, choices = reshape(shapes.to_channels_last(x), (batch, math.prod(extents), channels)), []
    for axis, (extent, position) in enumerate(zip(extents, positions, strict=True)):
        taps = (_bordered(*tap, extent, padding_mode, align_corners) for tap in _taps(position, mode))
        choices.append([(place * math.prod(extents[axis + 1 :]), weight) for place, weight in taps])
    terms = []
    for corner in itertools.product(*choices):
        places, weights = zip(*corner, strict=True)
        pixels = ops.Gather(axis=1, batch_dims=1)(table, reduce(Value.__add__, places))
        weight = shapes.expand_dims(reduce(Value.__mul__, weights), -1)
        # A tap outside the image reads its edge with a weight of 0, which would turn an infinity there into NaN.
        terms.append(ops.Select()(binary("equal", weight, 0), weight, pixels * weight))
    return reduce(Value.__add__, terms)


def _taps(position: Value, mode: str) -> list[tuple[Value, Value]]:
    """Whole positions, still as floats, and their weights."""
    if mode == "nearest":
        return [(unary("round", position), ops.Broadcast(shape=position.shape)(position.like(1)))]
    first = unary("floor", position)
    t, a = position - first, _CUBIC_SHARPNESS
    if mode.endswith("linear"):
        return [(first, 1 - t), (first + 1, t)]
    near = [(d * (a + 2) - (a + 3)) * d * d + 1 for d in (t, 1 - t)]
    far = [(((d - 5) * d + 8) * d - 4) * a for d in (t + 1, 2 - t)]
    return [(first - 1, far[0]), (first, near[0]), (first + 1, near[1]), (first + 2, far[1])]


def _bordered(place: Value, weight: Value, extent: int, border: Border, align_corners: int) -> tuple[Value, Value]:
    if border == "reflection":
        # About the centres of the outer pixels, or about their outer edges.
        margin = 0 if align_corners else 0.5
        span = place.like(maximum(extent - 1, 1) if align_corners else extent)
        place = span - unary("abs", binary("floor_mod", place + margin, 2 * span) - span) - margin
    inside = binary("min", binary("max", place, 0), extent - 1)
    if border == "zeros":
        weight = ops.Select()(binary("equal", inside, place), weight, weight.like(0))
    return convert(inside, "int64"), weight
