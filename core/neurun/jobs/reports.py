"""A model's outputs in brief, as data that JSON can hold. Quantized values are given as the numbers they stand for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from neurun.errors import InputError
from neurun.inputs.labels import fit_labels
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


def scored_output(shapes: Mapping[str, Sequence[Any]], labels: Sequence[str]) -> tuple[str, Sequence[str]]:
    """The name of the first output that has a score for each label, and the labels as they fit it."""
    for name, shape in shapes.items():
        sizes = [size for size in shape if size != 1]
        if len(sizes) in (1, 2) and (fitted := fit_labels(labels, sizes[-1])):
            return name, fitted
    found = ", ".join(str(list(shape)) for shape in shapes.values())
    raise InputError(
        f"there are {len(labels)} labels, but no output holds one score for each: the shapes are {found}",
        "give one name a line for every class, with `background` first if the model has that class",
    )


def top_classes(
    runs: Sequence[Mapping[str, Array]], outputs: Sequence[TensorInfo], labels: Sequence[str], count: int
) -> list[Report]:
    """By their scores averaged over the runs; for each row, if the output is a batch."""
    name, labels = scored_output({name: array.shape for name, array in runs[0].items()}, labels)
    info = next(info for info in outputs if info.name == name)
    scores = np.mean([real_values(run[name], info) for run in runs], axis=0, dtype=np.float64)
    rows = scores.reshape(-1, len(labels))
    return [
        ({"row": number} if len(rows) > 1 else {})
        | {"class": index, "label": labels[index], "score": row[index].item()}
        for number, row in enumerate(rows)
        for index in np.argsort(-row, kind="stable")[:count].tolist()
    ]
