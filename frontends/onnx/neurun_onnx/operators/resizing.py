"""Resize, Upsample and GridSample."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import partial
from typing import Any, Literal

import numpy as np

from neurun import Value, constant
from neurun.errors import Invalid
from neurun.plugin import sizes
from neurun.recipes.grid_sampling import grid_sample
from neurun.recipes.interpolation import Axis, Coordinates, Mode, Rounding, interpolate
from neurun_onnx.operators.table import operator

# Each output position has an entry in some tables.
_LONGEST_AXIS = 1 << 24


def _given(value: Value | None) -> list[Any]:
    """Opsets 11 and 12 pass an empty tensor for what is absent."""
    return value.numbers() if value and value.type.size else []


def _axes(x: Value, chosen: Sequence[int], scales: Sequence[float], wanted: Sequence[int], policy: str) -> list[Axis]:
    extents = [x.shape[axis] for axis in chosen]
    if bool(scales) == bool(wanted):
        raise Invalid("exactly one of scales and sizes must be given")
    if not all(0 < scale <= _LONGEST_AXIS for scale in scales):
        raise Invalid(f"cannot resize {x.type} by scales {list(scales)}")
    if scales:
        pairs = zip(extents, scales, strict=True)
        resized = [Axis.scaled(n, n if scale == 1 else sizes.scaled(n, scale), Fraction(scale)) for n, scale in pairs]
    else:
        resized = [Axis(*pair) for pair in zip(extents, wanted, strict=True)]
    is_valid = bool(scales) or all(axis.size > 0 or not axis.extent for axis in resized)
    if wanted and is_valid and policy != "stretch":
        ratios = [Fraction(int(axis.size), int(axis.extent)) if axis.extent else Fraction(1) for axis in resized]
        ratio = min(ratios) if policy == "not_larger" else max(ratios)
        resized = [Axis.scaled(n, math.floor(int(n) * ratio + Fraction(1, 2)), ratio) for n in extents]
    if not is_valid or any(axis.size > _LONGEST_AXIS for axis in resized):
        raise Invalid(f"cannot resize {x.type} to sizes {[axis.size for axis in resized]}")
    axes = [Axis(n, n) for n in x.shape]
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
    if coordinates == "tf_crop_and_resize" and (box := _given(roi)):
        if not all(abs(edge) < _LONGEST_AXIS for edge in box):
            raise Invalid(f"{box} is not a region of the input")
        for axis, low, high in zip(chosen, box[: len(chosen)], box[len(chosen) :], strict=True):
            plan[axis] = plan[axis]._replace(low=low, high=high)
    return interpolate(
        x,
        plan,
        mode,
        coordinates,
        rounding=nearest_mode,
        sharpness=cubic_coeff_a,
        antialias=bool(antialias),
        exclude_outside=bool(exclude_outside),
        outside=extrapolation_value,
    )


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


operator("GridSample")(grid_sample)
