"""Pooling."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Unpack

from neurun import ElementType, Value, ops, quantized
from neurun.errors import Unsupported
from neurun.plugin import Results, sizes
from neurun.recipes import shapes
from neurun.recipes.basic import binary, convert, reinterpret, reshape, transpose, unary
from neurun_onnx.operators.table import extents, operator
from neurun_onnx.operators.windows import (
    Geometry,
    Window,
    from_image,
    image_parameters,
    sliding_windows,
    spatial_amounts,
    stated_windows,
    to_image,
)


def _pool(kind: type[ops.Pool2D], x: Value, windows: Sequence[Window], output: ElementType | None = None) -> Value:
    """Maxima and means of volumes are taken axis by axis."""
    if len(windows) <= 2:
        op = kind(**image_parameters(windows), kernel=(1, *(window.taps for window in windows))[-2:], output=output)
        return from_image(op(to_image(x)), x.rank)
    if x.quantization and kind is ops.AvgPool2D:
        # The means of the planes must not be rounded.
        return convert(_pool(kind, convert(x, "float32"), windows), output or x.element)
    batch, channels, depth, *rest = x.shape
    planes = _pool(kind, reshape(x, (batch, channels * depth, *rest)), windows[1:])
    columns = reshape(planes, (batch, channels, depth, math.prod(planes.shape[2:])))
    result = _pool(kind, columns, [windows[0], Window(1)], output)
    return reshape(result, result.shape[:3] + planes.shape[2:])


def _overhanging(x: Value, windows: Sequence[Window], ceil_mode: int) -> list[Window]:
    """With `ceil_mode`, a last window may pass the padding's end, provided that it starts before the input's."""
    if not ceil_mode:
        return list(windows)
    extended = []
    for window, size in zip(windows, x.shape[2:], strict=True):
        start = max(window.count(size), 0) * window.stride - window.before
        overhang = start + window.span - size - window.after
        if not sizes.is_fixed(size) and window.after + window.stride <= window.span:
            # A window within one more stride of padding always starts in time, so the size need not be asked.
            extended.append(window._replace(after=window.after + window.stride - 1))
        else:
            added = start < size and overhang < window.stride
            extended.append(window._replace(after=window.after + overhang) if added else window)
    return extended


def _mean_with_padding(x: Value, windows: Sequence[Window], ceil_mode: int, output: ElementType | None = None) -> Value:
    """The stated padding counts as zeros, but an overhang does not."""
    extended = _overhanging(x, windows, ceil_mode)
    beyond = [long._replace(before=0, after=long.after - w.after) for w, long in zip(windows, extended, strict=True)]
    return _pool(ops.AvgPool2D, ops.Pad(amounts=spatial_amounts(windows))(x), beyond, output)


@operator("AveragePool")
def average_pool(
    x: Value,
    *,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    output: ElementType | None = None,
    **geometry: Unpack[Geometry],
) -> Value:
    windows = sliding_windows(x, geometry)
    if count_include_pad:
        if any(
            long != w and w.dilation > 1 for w, long in zip(windows, _overhanging(x, windows, ceil_mode), strict=True)
        ):
            raise Unsupported(
                "ONNX's reference and ONNX Runtime disagree on the divisor of a dilated window that ceil_mode adds",
                remedy="state the padding in pads, or clear count_include_pad",
            )
        return _mean_with_padding(x, windows, ceil_mode, output)
    return _pool(ops.AvgPool2D, x, _overhanging(x, windows, ceil_mode), output)


@operator("LpPool")
def lp_pool(
    x: Value,
    *,
    ceil_mode: int = 0,
    p: int = 2,
    **geometry: Unpack[Geometry],
) -> Value:
    windows = _overhanging(x, sliding_windows(x, geometry), ceil_mode)
    mean = _mean_with_padding(binary("pow", unary("abs", x), p), windows, ceil_mode=0)
    return binary("pow", mean * math.prod(window.taps for window in windows), 1 / p)


@operator("MaxPool")
def max_pool(
    x: Value,
    *,
    outputs: int,
    ceil_mode: int = 0,
    storage_order: int = 0,
    **geometry: Unpack[Geometry],
) -> Results:
    windows = _overhanging(x, sliding_windows(x, geometry), ceil_mode)
    real = x if x.quantization or x.dtype.kind == "f" else reinterpret(x, quantized(x.dtype, 1))
    greatest = reinterpret(_pool(ops.MaxPool2D, real, windows), x.element)
    return greatest if outputs == 1 else (greatest, _positions_of(greatest, x, windows, storage_order))


def _positions_of(greatest: Value, x: Value, windows: Sequence[Window], column_major: int) -> Value:
    """Where in the flattened input each window first meets its maximum."""
    positions = reshape(shapes.arange(x.type.size, "int64"), x.shape)
    if column_major:
        order = (0, 1, *reversed(range(2, x.rank)))
        positions = transpose(reshape(positions, [x.shape[axis] for axis in order]), order)
    amounts = spatial_amounts(windows)
    values, positions = ops.Pad(amounts=amounts)(x), ops.Pad(amounts=amounts, value=-1)(positions)
    found = positions.like(-1)
    for taps in itertools.product(*(reversed(range(window.taps)) for window in windows)):
        cuts = {
            axis: slice(tap * w.dilation, tap * w.dilation + (greatest.shape[axis] - 1) * w.stride + 1, w.stride)
            for axis, (tap, w) in enumerate(zip(taps, windows, strict=True), 2)
        }
        value, position = shapes.slice_axes(values, cuts), shapes.slice_axes(positions, cuts)
        wins = binary("or", binary("equal", value, greatest), binary("not_equal", value, value))
        found = ops.Select()(binary("and", wins, binary("greater_equal", position, 0)), position, found)
    return found


@operator("MaxUnpool")
def max_unpool(x: Value, indices: Value, shape: Value | None = None, **geometry: Unpack[Geometry]) -> Value:
    pairs = zip(x.shape[2:], stated_windows(x, geometry), strict=True)
    result = extents(shape) or [*x.shape[:2], *((n - 1) * w.stride + w.span - w.before - w.after for n, w in pairs)]
    empty = ops.Broadcast(shape=(math.prod(result),))(x.like(0))
    return reshape(ops.ScatterND()(empty, reshape(indices, (x.type.size, 1)), reshape(x, (x.type.size,))), result)


@operator("GlobalAveragePool")
def global_average_pool(x: Value, *, output: ElementType | None = None) -> Value:
    return ops.Reduce(function="mean", axes=tuple(range(2, x.rank)), keep_dims=True, output=output)(x)


@operator("GlobalMaxPool")
def global_max_pool(x: Value) -> Value:
    return ops.Reduce(function="max", axes=tuple(range(2, x.rank)), keep_dims=True)(x)


@operator("GlobalLpPool")
def global_lp_pool(x: Value, *, p: int = 2) -> Value:
    add_up = ops.Reduce(function="sum", axes=tuple(range(2, x.rank)), keep_dims=True)
    return binary("pow", add_up(binary("pow", unary("abs", x), p)), 1 / p)
