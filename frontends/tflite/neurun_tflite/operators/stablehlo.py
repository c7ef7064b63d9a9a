"""The StableHLO operators that converters leave in a model where no builtin fits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from neurun import Value, constant, ops
from neurun.errors import Invalid, Unsupported
from neurun.recipes import shapes
from neurun.recipes.basic import binary, convert, reshape, transpose
from neurun.recipes.selection import scatter_inside
from neurun_tflite.operators.lowering import operator
from neurun_tflite.operators.operands import choice, index, integers, listed, number, real
from neurun_tflite.records import Use

_BODIES: dict[tuple[str, ...], Any] = {
    ("STABLEHLO_ADD",): "add", ("STABLEHLO_MULTIPLY",): "mul", ("STABLEHLO_MAXIMUM",): "max",
    ("STABLEHLO_MINIMUM",): "min", ("ADD",): "add", ("MUL",): "mul", ("MAXIMUM",): "max", ("MINIMUM",): "min",
    ("LOGICAL_AND",): "and", ("LOGICAL_OR",): "or",
}  # fmt: skip
_REDUCTIONS: dict[str, Any] = {"add": "sum", "mul": "prod", "max": "max", "min": "min", "and": "all", "or": "any"}


def _combination(use: Use) -> Any:
    if use.body not in _BODIES:
        raise Unsupported(f"{use.name} with a body of {', '.join(use.body[:8]) or 'nothing'} is not supported")
    return _BODIES[use.body]


def _per_axis(use: Use, key: str, count: int, default: int) -> tuple[int, ...]:
    values = listed(use, key) or (default,) * count
    if len(values) != count:
        raise Invalid(f"{key} must have {count} entries, not {len(values)}")
    return values


def _axes(use: Use, key: str, rank: int) -> tuple[int, ...]:
    axes = listed(use, key)
    if len(set(axes)) < len(axes) or not set(axes) <= set(range(rank)):
        raise Invalid(f"{key} must be distinct axes below {rank}, got {list(axes[:16])}")
    return axes


def _others(axes: Sequence[int], rank: int) -> list[int]:
    return [axis for axis in range(rank) if axis not in axes]


def _inverse(permutation: Sequence[int]) -> list[int]:
    return sorted(range(len(permutation)), key=permutation.__getitem__)


@operator("STABLEHLO_PAD")
def pad(use: Use, x: Value, value: Value) -> Value:
    low, high, gaps = (
        _per_axis(use, key, x.rank, 0) for key in ("EdgePaddingLow", "EdgePaddingHigh", "InteriorPadding")
    )
    apart = shapes.spread(x, {axis: gap + 1 for axis, gap in enumerate(gaps)}, number(value))
    return shapes.pad_axes(apart, dict(enumerate(zip(low, high, strict=True))), number(value))


def _reduce_windows(x: Value, initial: Value, combine: Any, *geometry: Sequence[int]) -> Value:
    """One axis after another. `geometry` is the sizes, strides and dilations."""
    x, initial = real(x), real(initial)
    for axis, (size, stride, dilation) in enumerate(zip(*geometry, strict=True)):
        if (size, stride) != (1, 1):
            patches = shapes.windows(x, axis, size, stride, dilation)
            x = ops.Reduce(function=_REDUCTIONS[combine], axes=(axis + 1,))(patches)
    return binary(combine, x, reshape(initial, ()))


@operator("STABLEHLO_REDUCE_WINDOW")
def stablehlo_reduce_window(use: Use, x: Value, initial: Value) -> Value:
    margins = _per_axis(use, "Padding", 2 * x.rank, 0)
    x = shapes.spread(x, dict(enumerate(_per_axis(use, "BaseDilations", x.rank, 1))), number(initial))
    x = shapes.pad_axes(x, dict(enumerate(zip(margins[::2], margins[1::2], strict=True))), number(initial))
    geometry = (_per_axis(use, key, x.rank, 1) for key in ("WindowDimensions", "WindowStrides", "WindowDilations"))
    return _reduce_windows(x, initial, _combination(use), *geometry)


@operator("REDUCE_WINDOW")
def reduce_window(use: Use, x: Value, initial: Value, sizes: Value, strides: Value, dilations: Value) -> Value:
    combine = choice(use, "ReduceFunction", {1: "add", 2: "mul", 3: "min", 4: "max", 5: "and", 6: "or"})
    return _reduce_windows(x, initial, combine, *(integers(vector, x.rank) for vector in (sizes, strides, dilations)))


def _starts(use: Use, indices: Value, mapped: Sequence[int]) -> Value:
    """The corner of each window, with its coordinates along the last axis."""
    axis = use.options["IndexVectorDim"]
    starts = shapes.expand_dims(indices, -1) if axis == indices.rank else indices
    starts = transpose(starts, (*_others([axis], starts.rank), starts.type.axis(axis)))
    if not mapped or starts.shape[-1] != len(mapped):
        raise Invalid(f"the indices {indices.type} do not hold {len(mapped)} coordinates along axis {axis}")
    return convert(index(starts), "int64")


def _coordinates(starts: Value, sizes: Sequence[int]) -> Value:
    """[batch..., sizes..., coordinate] for each element of each window. Axes that `starts` lacks start at 0."""
    starts = shapes.pad_axes(starts, {starts.rank - 1: (0, len(sizes) - starts.shape[-1])})
    coordinates = reshape(starts, (*starts.shape[:-1], *[1] * len(sizes), len(sizes)))
    for axis, (size, unit) in enumerate(zip(sizes, np.eye(len(sizes)), strict=True)):
        steps = reshape(shapes.arange(size, "int64"), (size, *[1] * (len(sizes) - axis)))
        coordinates = coordinates + steps * unit
    return coordinates


def _indexed_first(x: Value, mapped: Sequence[int], sizes: Sequence[int]) -> tuple[list[int], int]:
    """An order of the axes, and how many of them are indexed. Windows span the whole of the others."""
    if len(sizes) != x.rank or not all(0 <= size <= extent for size, extent in zip(sizes, x.shape, strict=True)):
        raise Invalid(f"windows of {list(sizes)} do not fit {x.type}")
    indexed = [*mapped, *(axis for axis in _others(mapped, x.rank) if sizes[axis] < x.shape[axis])]
    return [*indexed, *_others(indexed, x.rank)], len(indexed)


@operator("STABLEHLO_GATHER")
def gather(use: Use, x: Value, indices: Value) -> Value:
    mapped, sizes = _axes(use, "StartIndexMap", x.rank), listed(use, "SliceSizes")
    order, indexed = _indexed_first(x, mapped, sizes)
    furthest = [x.shape[axis] - sizes[axis] for axis in mapped]
    starts = binary("min", binary("max", _starts(use, indices, mapped), 0), furthest)
    batch = starts.rank - 1
    found = ops.GatherND()(transpose(x, order), _coordinates(starts, [sizes[axis] for axis in order[:indexed]]))
    found = transpose(found, (*range(batch), *(batch + axis for axis in _inverse(order))))
    found = shapes.squeeze(found, [batch + axis for axis in _axes(use, "CollapsedSliceDims", x.rank)])
    within = _axes(use, "OffsetDims", found.rank)
    return transpose(found, _inverse([*_others(within, found.rank), *within]))


@operator("STABLEHLO_SCATTER")
def scatter(use: Use, x: Value, indices: Value, updates: Value) -> Value:
    """Updates that fall outside are dropped."""
    mapped, within = _axes(use, "ScatterDimsToOperandDims", x.rank), _axes(use, "UpdateWindowDims", updates.rank)
    starts = _starts(use, indices, mapped)
    batch = starts.rank - 1
    updates = transpose(updates, (*_others(within, updates.rank), *within))
    for axis in sorted(_axes(use, "InsertedWindowDims", x.rank)):
        updates = shapes.expand_dims(updates, batch + axis)
    sizes = updates.shape[batch:]
    order, indexed = _indexed_first(x, mapped, sizes)
    places = _coordinates(starts, [sizes[axis] for axis in order[:indexed]])
    extents = constant([x.shape[axis] for axis in order[:indexed]], "int64")
    fits = binary("and", binary("greater_equal", places, 0), binary("less", places, extents))
    result = scatter_inside(
        ops.ScatterND(combine=_combination(use) if use.body else "replace"),
        transpose(x, order),
        places,
        transpose(updates, (*range(batch), *(batch + axis for axis in order))),
        ops.Reduce(function="all", axes=(-1,))(fits),
    )
    return transpose(result, _inverse(order))
