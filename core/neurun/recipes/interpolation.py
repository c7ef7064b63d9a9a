"""Resampling channels-first tensors: one Resize where that fits, and otherwise weighted gathers along each axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Literal, NamedTuple

import numpy as np

from neurun import ops
from neurun.ir import sizes
from neurun.ir.value import Value, constant
from neurun.ops.resize import TIE_SLACK
from neurun.ops.size_tensor import number_tensor
from neurun.recipes import shapes
from neurun.recipes.basic import binary, convert, reshape, unary
from neurun.recipes.windows import from_image, to_image

Mode = Literal["nearest", "linear", "cubic"]


Coordinates = Literal[
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]  # fmt: skip


Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


_ROUNDINGS = {"round_prefer_floor": "half_down", "round_prefer_ceil": "half_up", "floor": "floor", "ceil": "ceil"}


class Axis(NamedTuple):
    """From `extent` elements to `size`, by a `scale` if that is not just their ratio. Both may be free sizes.

    A crop reads between the fractions `low` and `high`.
    """

    extent: int
    size: int
    scale: Fraction | None = None
    low: float = 0.0
    high: float = 1.0

    @classmethod
    def scaled(cls, extent: int, size: int, scale: Fraction) -> Axis:
        return cls(extent, size, None if sizes.same(extent * scale.numerator, size * scale.denominator) else scale)

    @property
    def is_idle(self) -> bool:
        return sizes.same(self.extent, self.size) and (self.scale, self.low, self.high) == (None, 0, 1)

    def positions(self, coordinates: Coordinates, mode: Mode) -> Value:
        """In float64. With fixed sizes, these nodes fold to a table."""
        index, last = shapes.arange(self.size, "float64"), _real(self.extent - 1)
        if coordinates in ("align_corners", "tf_crop_and_resize"):
            if self.size == 1:
                return index + last * (0 if coordinates == "align_corners" else (self.low + self.high) / 2)
            return last * self.low + index * (self.high - self.low) * last / _real(self.size - 1)
        cornered = coordinates == "asymmetric" or (coordinates == "pytorch_half_pixel" and self.size == 1)
        over, under = map(_real, (self.scale.denominator, self.scale.numerator) if self.scale else self[:2])
        # As in the core's Resize: one division, rounded to float32 where it picks a pixel by a scale.
        quotients = (index if cornered else index + 0.5) * over / under
        if mode == "nearest" and self.scale:
            quotients = convert(convert(quotients, "float32"), "float64")
        if cornered or coordinates == "tf_half_pixel_for_nn":
            return quotients
        return quotients + (
            (last - _real(self.size) * over / under) / 2 if coordinates == "half_pixel_symmetric" else -0.5
        )


def _real(size: int) -> Value:
    return number_tensor(size, "float64") if isinstance(size, sizes.Size) else constant(float(size), "float64")


def interpolate(
    x: Value,
    plan: Sequence[Axis],
    mode: Mode,
    coordinates: Coordinates,
    *,
    rounding: Rounding = "floor",
    sharpness: float = -0.75,
    antialias: bool = False,
    exclude_outside: bool = False,
    outside: float = 0.0,
) -> Value:
    """`plan` has an entry for each axis. `sharpness` is the cubic kernel's, and `outside` fills a crop beyond x."""
    if not antialias and (resized := _resize_image(x, plan, mode, coordinates, rounding)):
        return resized
    result = x if mode == "nearest" or x.dtype.kind == "f" else convert(x, "float32")
    for axis, along in enumerate(plan):
        if along.is_idle:
            continue
        positions, spread = along.positions(coordinates, mode), (-1,) + (1,) * (x.rank - axis - 1)
        if mode == "nearest":
            result = ops.Gather(axis=axis)(result, _nearest(positions, along, rounding))
        else:
            places, weights = _taps(positions, along, mode, sharpness, antialias, exclude_outside)
            weights = reshape(convert(weights, result.element), (places.shape[0], *spread))
            terms = ops.Gather(axis=axis)(result, places) * weights
            # A tap that counts for nothing must not turn an infinity into NaN.
            terms = ops.Select()(binary("not_equal", weights, 0), terms, terms.like(0))
            result = ops.Reduce(function="sum", axes=(axis,))(terms)
        if coordinates == "tf_crop_and_resize":
            result = ops.Select()(reshape(_is_inside(positions, along), spread), result, result.like(outside))
    return result if result.dtype == x.dtype else unary("round", result)


def _resize_image(
    x: Value, plan: Sequence[Axis], mode: Mode, coordinates: Coordinates, rounding: Rounding
) -> Value | None:
    if x.rank not in (3, 4) or not (plan[0].is_idle and plan[1].is_idle) or not all(a.size and a.extent for a in plan):
        return None
    rows, columns = (Axis(1, 1), *plan[2:])[-2:]
    if coordinates == "pytorch_half_pixel" and all(axis.size > 1 for axis in plan[2:]):
        coordinates = "half_pixel"
    interpolates = mode == "linear" and x.dtype.kind == "f"
    if coordinates not in ("asymmetric", "align_corners", "half_pixel") or not (interpolates or mode == "nearest"):
        return None
    op = ops.Resize(
        size=(rows.size, columns.size),
        mode="bilinear" if interpolates else "nearest",
        coordinates=coordinates,
        rounding=_ROUNDINGS[rounding],
        scales=tuple(float(a.scale or _ratio(a)) for a in (rows, columns)) if rows.scale or columns.scale else None,
    )
    return from_image(op(to_image(x)), x.rank)


def _ratio(axis: Axis) -> float:
    return sizes.exact_quotient(axis.size, axis.extent) or axis.size / axis.extent


def _is_inside(positions: Value, axis: Axis) -> Value:
    return binary("and", binary("greater_equal", positions, 0), binary("less_equal", positions, _real(axis.extent - 1)))


def _index(places: Value, axis: Axis) -> Value:
    return convert(binary("min", binary("max", places, 0), _real(axis.extent - 1)), "int64")


def _nearest(positions: Value, axis: Axis, rounding: Rounding) -> Value:
    half = 0.5 + TIE_SLACK if axis.scale else 0.5
    shift = {"round_prefer_floor": -half, "round_prefer_ceil": half}.get(rounding, 0)
    return _index(unary("floor" if rounding in ("floor", "round_prefer_ceil") else "ceil", positions + shift), axis)


def _taps(
    positions: Value, axis: Axis, mode: Mode, sharpness: float, antialias: bool, exclude_outside: bool
) -> tuple[Value, Value]:
    """The places read and their weights, each as [taps, outputs]."""
    squeeze = min(float(axis.scale or _ratio(axis)), 1) if antialias else 1
    reach = math.ceil((1 if mode == "linear" else 2) / squeeze)
    places = unary("floor", positions) + np.arange(1 - reach, reach + 1)[:, None]
    distances = unary("abs", places - positions) * squeeze
    weights = binary("max", 1 - distances, 0) if mode == "linear" else _cubic_weights(distances, sharpness)
    if exclude_outside:
        weights = weights * convert(_is_inside(places, axis), "float64")
    total = ops.Reduce(function="sum", axes=(0,))(weights)
    return _index(places, axis), weights / ops.Select()(binary("equal", total, 0), total.like(1), total)


def _cubic_weights(d: Value, a: float) -> Value:
    """Keys's convolution kernel, at distances d."""
    near, far = (d * (a + 2) - (a + 3)) * d * d + 1, ((d * a - 5 * a) * d + 8 * a) * d - 4 * a
    return ops.Select()(binary("less_equal", d, 1), near, ops.Select()(binary("less", d, 2), far, d.like(0)))
