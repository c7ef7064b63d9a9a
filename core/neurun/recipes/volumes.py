"""Convolutions of NDHWC volumes. The depth taps join the channels, so that one 2-D convolution does the work."""

from __future__ import annotations

from neurun import ops
from neurun.errors import Invalid
from neurun.ir.value import Value
from neurun.recipes.basic import reshape, transpose
from neurun.recipes.shapes import pad_axes, reverse, spread, windows


def conv_3d(
    plane: ops.Conv2D | ops.TransposeConv,
    x: Value,
    weights: Value,
    *bias: Value,
    stride: int = 1,
    dilation: int = 1,
    padding: tuple[int, int] = (0, 0),
) -> Value:
    """`plane` works along height and width, and the other parameters along depth. Weights are [O, D, H, W, I]."""
    batch, _, height, width, channels = x.type.require_axes("NDHWC")
    filters, taps, rows, columns, depth = weights.type.require_axes("ODHWI")
    if depth != channels:
        raise Invalid(f"{channels} input channels do not fit filters of depth {depth}")
    slabs = transpose(windows(pad_axes(x, {1: padding}), 1, taps, stride, dilation), (0, 1, 3, 4, 2, 5))
    slices = slabs.shape[1]
    kernel = reshape(transpose(weights, (0, 2, 3, 1, 4)), (filters, rows, columns, taps * channels))
    images = plane(reshape(slabs, (batch * slices, height, width, taps * channels)), kernel, *bias)
    return reshape(images, (batch, slices, *images.shape[1:]))


def transpose_conv_3d(
    plane: ops.TransposeConv, x: Value, weights: Value, *bias: Value, stride: int, dilation: int, front: int, size: int
) -> Value:
    """Input slice i and tap k add to output slice i * stride + k * dilation - front, of which there are `size`."""
    x.type.require_axes("NDHWC")
    reach = (weights.type.require_axes("ODHWI")[1] - 1) * dilation
    apart = spread(x, {1: stride})
    margins = (reach - front, size + front - apart.shape[1])
    return conv_3d(plane, apart, reverse(weights, [1]), *bias, dilation=dilation, padding=margins)
