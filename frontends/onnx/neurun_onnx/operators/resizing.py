"""Resize and Upsample: one core operation for images where it fits, and otherwise weighted gathers along each axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from neurun import Value, constant, ops
from neurun.errors import Invalid
from neurun.ops.resize import TIE_SLACK
from neurun.plugin import Array
from neurun.recipes.basic import convert, unary
from neurun_onnx.operators.table import operator
from neurun_onnx.operators.windows import from_image, to_image

Mode = Literal["nearest", "linear", "cubic"]
Coordinates = Literal[
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]  # fmt: skip
Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]

_ROUNDINGS = {"round_prefer_floor": "half_down", "round_prefer_ceil": "half_up", "floor": "floor", "ceil": "ceil"}

# Sample positions are worked out while planning, which takes time and memory in proportion to this.
_LONGEST_AXIS = 1 << 24


class _Axis(NamedTuple):
    """From `extent` elements to `size`. A crop reads between the fractions `low` and `high`."""

    extent: int
    size: int
    scale: Fraction = Fraction(1)
    low: float = 0.0
    high: float = 1.0

    @property
    def is_idle(self) -> bool:
        return self == _Axis(self.extent, self.extent)

    @property
    def is_exact(self) -> bool:
        """Whether the scale is just the ratio of the sizes."""
        return self.scale * self.extent == self.size

    def positions(self, coordinates: Coordinates, mode: Mode) -> Array:
        index, last = np.arange(self.size, dtype=np.float64), self.extent - 1
        if coordinates in ("align_corners", "tf_crop_and_resize"):
            if self.size == 1:
                return index + (0 if coordinates == "align_corners" else (self.low + self.high) * last / 2)
            return self.low * last + index * (self.high - self.low) * last / (self.size - 1)
        cornered = coordinates == "asymmetric" or (coordinates == "pytorch_half_pixel" and self.size == 1)
        # As in the core's Resize: one division, rounded to float32 where it picks a pixel by a scale.
        quotients = (index if cornered else index + 0.5) * float(self.scale.denominator) / float(self.scale.numerator)
        if mode == "nearest" and not self.is_exact:
            quotients = quotients.astype(np.float32).astype(np.float64)
        shift = {"tf_half_pixel_for_nn": 0, "half_pixel_symmetric": float(last - self.size / self.scale) / 2}
        return quotients if cornered else quotients + shift.get(coordinates, -0.5)


def _given(value: Value | None) -> list[float]:
    """Opsets 11 and 12 pass an empty tensor for what is absent."""
    return value.known().ravel().tolist() if value and value.type.size else []


def _axes(x: Value, chosen: Sequence[int], scales: Sequence[float], sizes: Sequence[float], policy: str) -> list[_Axis]:
    extents = [x.shape[axis] for axis in chosen]
    if bool(scales) == bool(sizes):
        raise Invalid("exactly one of scales and sizes must be given")
    if not all(0 < scale <= _LONGEST_AXIS for scale in scales):
        raise Invalid(f"cannot resize {x.type} by scales {list(scales)}")
    if scales:
        ratios = list(map(Fraction, scales))
        # In float32, as the scales are: 10 times 0.7 must be 7.
        sizes = [math.floor(np.float32(n) * np.float32(scale)) for n, scale in zip(extents, scales, strict=True)]
    else:
        ratios = [Fraction(int(size), n) if n else Fraction(1) for n, size in zip(extents, sizes, strict=True)]
        if policy != "stretch":
            ratios = [min(ratios) if policy == "not_larger" else max(ratios)] * len(ratios)
            sizes = [math.floor(n * ratios[0] + Fraction(1, 2)) for n in extents]
    if min(ratios) <= 0 or max(sizes) > _LONGEST_AXIS:
        raise Invalid(f"cannot resize {x.type} to sizes {list(sizes)}")
    axes = [_Axis(n, n) for n in x.shape]
    for axis, size, ratio in zip(chosen, sizes, ratios, strict=True):
        axes[axis] = _Axis(x.shape[axis], int(size), ratio)
    return axes


@operator("Resize", since=11)
def resize(
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: Coordinates = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Mode = "nearest",
    nearest_mode: Rounding = "round_prefer_floor",
) -> Value:
    coordinates, chosen = coordinate_transformation_mode, list(map(x.type.axis, axes)) or range(x.rank)
    plan = _axes(x, chosen, _given(scales), _given(sizes), keep_aspect_ratio_policy)
    cropping = coordinates == "tf_crop_and_resize"
    if cropping and (box := _given(roi)):
        if not all(abs(edge) < _LONGEST_AXIS for edge in box):
            raise Invalid(f"{box} is not a region of the input")
        for axis, low, high in zip(chosen, box[: len(chosen)], box[len(chosen) :], strict=True):
            plan[axis] = plan[axis]._replace(low=low, high=high)
    if not antialias and (resized := _resize_image(x, plan, mode, coordinates, nearest_mode)):
        return resized
    result = x if mode == "nearest" or x.dtype.kind == "f" else convert(x, "float32")
    for axis, along in enumerate(plan):
        if along.is_idle:
            continue
        positions, spread = along.positions(coordinates, mode), (-1,) + (1,) * (x.rank - axis - 1)
        if mode == "nearest":
            result = ops.Gather(axis=axis)(result, _nearest(positions, along, nearest_mode))
        else:
            places, weights = _taps(positions, along, mode, cubic_coeff_a, bool(antialias), bool(exclude_outside))
            weights = weights.reshape(len(places), *spread)
            terms = ops.Gather(axis=axis)(result, places) * weights
            if not weights.all():
                # A tap that counts for nothing must not turn an infinity into NaN.
                terms = ops.Select()(weights != 0, terms, terms.like(0))
            result = ops.Reduce(function="sum", axes=(axis,))(terms)
        if cropping:
            inside = ((positions >= 0) & (positions <= along.extent - 1)).reshape(spread)
            result = ops.Select()(inside, result, result.like(extrapolation_value))
    return result if result.dtype == x.dtype else unary("round", result)


@operator("Resize", "Upsample")
def upsample(x: Value, scales: Value | Sequence[float], *, mode: Literal["nearest", "linear"] = "nearest") -> Value:
    factors = scales if isinstance(scales, Value) else constant(list(scales))
    by = partial(resize, roi=None, mode=mode, coordinate_transformation_mode="asymmetric")
    if mode == "linear":
        return by(x, scales=factors)
    # Before opset 11, positions round up along the axes that shrink, and down along those that grow.
    shrinking, growing = np.minimum(factors.known(), 1), np.maximum(factors.known(), 1)
    if (shrinking != 1).any():
        x = by(x, scales=constant(shrinking), nearest_mode="ceil")
    return by(x, scales=constant(growing), nearest_mode="floor")


def _resize_image(
    x: Value, plan: Sequence[_Axis], mode: Mode, coordinates: Coordinates, rounding: Rounding
) -> Value | None:
    if x.rank not in (3, 4) or not (plan[0].is_idle and plan[1].is_idle) or not all(a.size and a.extent for a in plan):
        return None
    rows, columns = (_Axis(1, 1), *plan[2:])[-2:]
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
        scales=None if rows.is_exact and columns.is_exact else (float(rows.scale), float(columns.scale)),
    )
    return from_image(op(to_image(x)), x.rank)


def _nearest(positions: Array, axis: _Axis, rounding: Rounding) -> Array:
    half = 0.5 if axis.is_exact else 0.5 + TIE_SLACK
    shift = {"round_prefer_floor": -half, "round_prefer_ceil": half}.get(rounding, 0)
    downwards = rounding in ("floor", "round_prefer_ceil")
    return np.asarray((np.floor if downwards else np.ceil)(positions + shift).clip(0, axis.extent - 1), np.int64)


def _taps(
    positions: Array, axis: _Axis, mode: Mode, sharpness: float, antialias: bool, exclude_outside: bool
) -> tuple[Array, Array]:
    """The places read and their weights, each as [taps, outputs]."""
    squeeze = min(float(axis.scale), 1) if antialias else 1
    reach = math.ceil((1 if mode == "linear" else 2) / squeeze)
    places = np.floor(positions).astype(np.int64) + np.arange(1 - reach, reach + 1)[:, None]
    distances = np.abs(places - positions) * squeeze
    weights = np.maximum(1 - distances, 0) if mode == "linear" else _cubic_weights(distances, sharpness)
    if exclude_outside:
        weights = weights * ((places >= 0) & (places < axis.extent))
    total = weights.sum(0)
    return places.clip(0, axis.extent - 1), weights / np.where(total, total, 1)


def _cubic_weights(distances: Array, a: float) -> Array:
    """Keys's convolution kernel."""
    near = np.polyval([a + 2, -(a + 3), 0, 1], distances)
    far = np.polyval([a, -5 * a, 8 * a, -4 * a], distances)
    return np.select([distances <= 1, distances < 2], [near, far], 0)
