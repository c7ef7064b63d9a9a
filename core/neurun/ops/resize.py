"""Resampling of NHWC images."""

from __future__ import annotations

from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field

from neurun.errors import Invalid
from neurun.formulas import numbers
from neurun.formulas.expression import Formula, operand
from neurun.ir.operation import Operation
from neurun.ir.types import Array, TensorType
from neurun.ops.checks import Extent, require_real

Scale = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Samples(NamedTuple):
    """For each output position along one axis: two input positions, and the float32 weight of the second."""

    first: Array
    second: Array
    weight: Array


class Interpolation(NamedTuple):
    """`enter` each element, `blend(a, b, weight)` between rows and then between columns, and `finish`."""

    enter: Formula
    blend: Formula
    finish: Formula


class Resize(Operation):
    """Resamples an NHWC image. With r the input's size over the output's, output pixel i is taken at i * r
    ("asymmetric") or (i + 0.5) * r - 0.5 ("half_pixel"); "align_corners" maps first to first and last to last.

    `scales` (output over input) replace 1 / r. `rounding` picks the pixel for "nearest". Edge pixels repeat.
    """

    size: tuple[Extent, Extent]
    mode: Literal["nearest", "bilinear"]
    coordinates: Literal["asymmetric", "align_corners", "half_pixel"] = "asymmetric"
    rounding: Literal["floor", "ceil", "half_up", "half_down"] = "floor"
    scales: tuple[Scale, Scale] | None = None

    def infer(self, x: TensorType) -> TensorType:
        batch, height, width, channels = x.require_axes("NHWC")
        x.require_per_tensor()
        if self.mode == "bilinear":
            require_real(x)
        if not height or not width:
            raise Invalid("cannot resize an empty image")
        return x.with_shape(batch, *self.size, channels)

    def samples(self, x: TensorType, axis: int) -> Samples:
        """Along the height (0) or the width (1). For nearest, only `first` matters."""
        extent, size = x.shape[1 + axis], self.size[axis]
        index = np.arange(size, dtype=np.float64)
        over, under = (1.0, self.scales[axis]) if self.scales else (extent, size)
        if self.coordinates == "align_corners":
            position = index * (extent - 1) / max(size - 1, 1)
        elif self.coordinates == "half_pixel":
            position = (index + 0.5) * over / under - 0.5
        else:
            position = index * over / under
        position = np.clip(position, 0, extent - 1)
        if self.mode == "nearest":
            shift = {"floor": 0, "ceil": 0, "half_up": 0.5, "half_down": -0.5}[self.rounding]
            position = (np.floor if self.rounding in ("floor", "half_up") else np.ceil)(position + shift)
        first = np.floor(position).astype(np.int64)
        return Samples(first, np.ceil(position).astype(np.int64), (position - first).astype(np.float32))

    @staticmethod
    def interpolation(x: TensorType) -> Interpolation:
        element = operand(0, x.dtype)
        entered = numbers.scaled(element, x.element, 1) if x.quantization else numbers.load(element, x.element)
        a, b, weight = (
            operand(0, entered.dtype),
            operand(1, entered.dtype),
            operand(2, "float32").cast(entered.dtype),
        )
        if x.quantization:
            blend, finish = (b - a) * weight + a, numbers.requantize(a, x.element)
        else:
            blend, finish = (b - a).apply("muladd", weight, a), numbers.store(a, x.element)
        return Interpolation(Formula.of(entered), Formula.of(blend), Formula.of(finish))
