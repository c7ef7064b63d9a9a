"""A model's outputs in brief, as data that JSON can hold. Quantized values are given as the numbers they stand for."""

from __future__ import annotations

from typing import Any

import numpy as np

from neurun.ir.types import Array
from neurun.runtime.interface import TensorInfo

Report = dict[str, Any]

_FEW_VALUES = 10


def real_values(array: Array, info: TensorInfo) -> Array:
    if info.quantization is None:
        return array
    axis = info.quantization.axis
    trailing = 0 if axis is None else len(info.shape or ()) - axis - 1
    scales, zero_points = (
        np.array(numbers, np.float32).reshape(-1, *[1] * trailing)
        for numbers in (info.quantization.scales, info.quantization.zero_points)
    )
    return np.reshape((array - zero_points) * scales, array.shape)


def summary(array: Array, info: TensorInfo) -> Report:
    values = real_values(array, info)
    report: Report = {"name": info.name, "dtype": array.dtype.name, "shape": list(array.shape)}
    if values.size <= _FEW_VALUES:
        return report | {"values": values.ravel().tolist()}
    if values.dtype.kind == "c":
        values = np.abs(values)
    with np.errstate(all="ignore"):
        mean = values.mean(dtype=np.float64)
    return report | {"min": values.min().item(), "max": values.max().item(), "mean": mean.item()}
