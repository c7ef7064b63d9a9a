"""Channels-first convolutions, 1-D to 3-D. They run channels-last, between transposes that passes cancel."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from neurun import ops
from neurun.errors import Invalid, Unsupported
from neurun.ir.types import ElementType
from neurun.ir.value import Value
from neurun.recipes import shapes
from neurun.recipes.basic import reinterpret, reshape, stored, transpose
from neurun.recipes.volumes import conv_3d
from neurun.recipes.windows import Window, from_image, image_parameters, to_image


def conv(
    x: Value, w: Value, bias: Value | None, windows: Sequence[Window], group: int = 1, output: ElementType | None = None
) -> Value:
    """Weights are [O, I / group, taps...]."""
    if x.shape[1] != w.shape[1] * group:
        raise Invalid(f"{x.shape[1]} input channels do not fit the weights {w.type} in {group} groups")
    if len(windows) > 2:
        return _conv_volume(x, w, bias, group, windows)
    depthwise = group > 1 and w.shape[1] == 1
    op = (ops.DepthwiseConv2D if depthwise else ops.Conv2D)(**image_parameters(windows), output=output)
    weights = transpose(_planar(w), (1, 2, 3, 0) if depthwise else (0, 2, 3, 1))
    return from_image(op(to_image(x), weights, *filter(None, [bias])), x.rank)


def conv_transpose(
    x: Value,
    w: Value,
    bias: Value | None,
    windows: Sequence[Window],
    sizes: Sequence[int],
    group: int = 1,
    output: ElementType | None = None,
) -> Value:
    """Weights are [I, O / group, taps...], and `sizes` are the result's. Only the windows' `before` crops it."""
    if group > 1 or len(windows) > 2:
        return _transpose_by_conv(x, w, bias, group, windows, sizes)
    op = ops.TransposeConv(**image_parameters(windows), output_size=(1, *sizes)[-2:], output=output)
    return from_image(op(to_image(x), transpose(_planar(w), (1, 2, 3, 0)), *filter(None, [bias])), x.rank)


def _planar(w: Value) -> Value:
    """Weights with two spatial axes. The channel axes stay in place, so scales along either still apply."""
    return reinterpret(shapes.expand_dims(stored(w), 2), w.element) if w.rank == 3 else w


def _conv_volume(x: Value, w: Value, bias: Value | None, group: int, windows: Sequence[Window]) -> Value:
    if len(windows) > 3 or x.quantization:
        raise Unsupported("only floating-point convolutions may have three spatial axes, and none may have more")
    depth, plane = windows[0], ops.Conv2D(**image_parameters(windows[1:]))
    convolve = partial(
        conv_3d, plane, stride=depth.stride, dilation=depth.dilation, padding=(depth.before, depth.after)
    )
    operands = [(shapes.to_channels_last(x), -1), (shapes.to_channels_last(w), 0), *([(bias, 0)] if bias else [])]
    groups = zip(*(shapes.split(value, group, axis) for value, axis in operands), strict=True)
    return shapes.to_channels_first(shapes.concat([convolve(*parts) for parts in groups], -1))


def _transpose_by_conv(
    x: Value, w: Value, bias: Value | None, group: int, windows: Sequence[Window], sizes: Sequence[int]
) -> Value:
    """An ordinary convolution by the mirrored kernel, of the input with zeros between its elements."""
    x, margins = shapes.spread(x, {axis: window.stride for axis, window in enumerate(windows, 2)}), {}
    for axis, (window, size) in enumerate(zip(windows, sizes, strict=True), 2):
        margins[axis] = (window.span - 1 - window.before, size + window.before - x.shape[axis])
    x = shapes.pad_axes(x, margins)
    mirrored = shapes.reverse(w, range(2, w.rank))
    by_group = transpose(reshape(mirrored, (group, -1, *w.shape[1:])), (0, 2, 1, *range(3, w.rank + 1)))
    weights = reshape(by_group, (-1, *by_group.shape[2:]))
    return conv(x, weights, bias, [Window(window.taps, dilation=window.dilation) for window in windows], group)
