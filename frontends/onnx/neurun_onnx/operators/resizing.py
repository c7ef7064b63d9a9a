"""Resize and Upsample: one core operation for images where it fits, and otherwise weighted gathers along each axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from neurun import Value, constant, ops
from neurun.errors import Invalid
from neurun.ops.resize import TIE_SLACK
from neurun.plugin import number_tensor, sizes
from neurun.recipes import shapes
from neurun.recipes.basic import binary, convert, reshape, unary
from neurun_onnx.operators.table import operator
from neurun_onnx.operators.windows import from_image, to_image

Mode = Literal["nearest", "linear", "cubic"]
Coordinates = Literal[
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]  # fmt: skip
Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]

_ROUNDINGS = {"round_prefer_floor": "half_down", "round_prefer_ceil": "half_up", "floor": "floor", "ceil": "ceil"}

# Each output position has an entry in some tables.
_LONGEST_AXIS = 1 << 24


class _Axis(NamedTuple):
    """From `extent` elements to `size`, by a `scale` if that is not just their ratio. Both may be free sizes.

    A crop reads between the fractions `low` and `high`.
    """

    extent: int
    size: int
    scale: Fraction | None = None
    low: float = 0.0
    high: float = 1.0

    @classmethod
    def scaled(cls, extent: int, size: int, scale: Fraction) -> _Axis:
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


def _given(value: Value | None) -> list[Any]:
    """Opsets 11 and 12 pass an empty tensor for what is absent."""
    return value.numbers() if value and value.type.size else []


def _axes(x: Value, chosen: Sequence[int], scales: Sequence[float], wanted: Sequence[int], policy: str) -> list[_Axis]:
    extents = [x.shape[axis] for axis in chosen]
    if bool(scales) == bool(wanted):
        raise Invalid("exactly one of scales and sizes must be given")
    if not all(0 < scale <= _LONGEST_AXIS for scale in scales):
        raise Invalid(f"cannot resize {x.type} by scales {list(scales)}")
    if scales:
        pairs = zip(extents, scales, strict=True)
        resized = [_Axis.scaled(n, n if scale == 1 else sizes.scaled(n, scale), Fraction(scale)) for n, scale in pairs]
    else:
        resized = [_Axis(*pair) for pair in zip(extents, wanted, strict=True)]
    is_valid = bool(scales) or all(axis.size > 0 or not axis.extent for axis in resized)
    if wanted and is_valid and policy != "stretch":
        ratios = [Fraction(int(axis.size), int(axis.extent)) if axis.extent else Fraction(1) for axis in resized]
        ratio = min(ratios) if policy == "not_larger" else max(ratios)
        resized = [_Axis.scaled(n, math.floor(int(n) * ratio + Fraction(1, 2)), ratio) for n in extents]
    if not is_valid or any(axis.size > _LONGEST_AXIS for axis in resized):
        raise Invalid(f"cannot resize {x.type} to sizes {[axis.size for axis in resized]}")
    axes = [_Axis(n, n) for n in x.shape]
    for axis, along in zip(chosen, resized, strict=True):
        axes[axis] = along
    return axes


@operator("Resize", since=11)
def resize(
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    wanted: Value | None = None,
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
    plan = _axes(x, chosen, _given(scales), _given(wanted), keep_aspect_ratio_policy)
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
            weights = reshape(convert(weights, result.element), (places.shape[0], *spread))
            terms = ops.Gather(axis=axis)(result, places) * weights
            # A tap that counts for nothing must not turn an infinity into NaN.
            terms = ops.Select()(binary("not_equal", weights, 0), terms, terms.like(0))
            result = ops.Reduce(function="sum", axes=(axis,))(terms)
        if cropping:
            result = ops.Select()(
                reshape(_is_inside(positions, along), spread), result, result.like(extrapolation_value)
            )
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
        scales=tuple(float(a.scale or _ratio(a)) for a in (rows, columns)) if rows.scale or columns.scale else None,
    )
    return from_image(op(to_image(x)), x.rank)


def _ratio(axis: _Axis) -> float:
    return sizes.exact_quotient(axis.size, axis.extent) or axis.size / axis.extent


def _is_inside(positions: Value, axis: _Axis) -> Value:
    return binary("and", binary("greater_equal", positions, 0), binary("less_equal", positions, _real(axis.extent - 1)))


def _index(places: Value, axis: _Axis) -> Value:
    return convert(binary("min", binary("max", places, 0), _real(axis.extent - 1)), "int64")


def _nearest(positions: Value, axis: _Axis, rounding: Rounding) -> Value:
    half = 0.5 + TIE_SLACK if axis.scale else 0.5
    shift = {"round_prefer_floor": -half, "round_prefer_ceil": half}.get(rounding, 0)
    return _index(unary("floor" if rounding in ("floor", "round_prefer_ceil") else "ceil", positions + shift), axis)


def _taps(
    positions: Value, axis: _Axis, mode: Mode, sharpness: float, antialias: bool, exclude_outside: bool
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
