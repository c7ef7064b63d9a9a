"""Channels-first pooling along one to three axes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from neurun import ops
from neurun.ir import sizes
from neurun.ir.types import ElementType
from neurun.ir.value import Value
from neurun.recipes import shapes
from neurun.recipes.basic import binary, convert, reshape, transpose
from neurun.recipes.windows import Window, from_image, image_parameters, spatial_amounts, to_image


def pool(kind: type[ops.Pool2D], x: Value, windows: Sequence[Window], output: ElementType | None = None) -> Value:
    """Maxima and means of volumes are taken axis by axis."""
    if len(windows) <= 2:
        op = kind(**image_parameters(windows), kernel=(1, *(window.taps for window in windows))[-2:], output=output)
        return from_image(op(to_image(x)), x.rank)
    if x.quantization and kind is ops.AvgPool2D:
        # The means of the planes must not be rounded.
        return convert(pool(kind, convert(x, "float32"), windows), output or x.element)
    batch, channels, depth, *rest = x.shape
    planes = pool(kind, reshape(x, (batch, channels * depth, *rest)), windows[1:])
    columns = reshape(planes, (batch, channels, depth, math.prod(planes.shape[2:])))
    result = pool(kind, columns, [windows[0], Window(1)], output)
    return reshape(result, result.shape[:3] + planes.shape[2:])


def overhanging(x: Value, windows: Sequence[Window], ceil_mode: int) -> list[Window]:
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


def mean_with_padding(x: Value, windows: Sequence[Window], ceil_mode: int, output: ElementType | None = None) -> Value:
    """The stated padding counts as zeros, but an overhang does not."""
    extended = overhanging(x, windows, ceil_mode)
    beyond = [long._replace(before=0, after=long.after - w.after) for w, long in zip(windows, extended, strict=True)]
    return pool(ops.AvgPool2D, ops.Pad(amounts=spatial_amounts(windows))(x), beyond, output)


def positions_of(greatest: Value, x: Value, windows: Sequence[Window], column_major: int) -> Value:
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
