"""Rewrites that leave fewer cases for the kernels."""

from __future__ import annotations

import numpy as np

from neurun import ElementType, Padding, Quantization, constant, ops
from neurun.plugin import Node, Rewrite, Uses, Value
from neurun.recipes.basic import reshape, transpose
from neurun.recipes.selection import scatter_slice
from neurun.recipes.shapes import slice_axes

_FEW_FILTERS = 8


def pad_as_concat(op: ops.Pad, node: Node, uses: Uses) -> Value:
    """Concatenation lets the producer write straight into the padded tensor."""
    (x,) = node.inputs
    fill = constant(op.fill(x.type), x.element)
    for axis in reversed(range(x.rank)):
        before, after = (_border(op, x, fill, axis, amount, side) for side, amount in enumerate(op.amounts[axis]))
        if before or after:
            x = ops.Concat(axis=axis)(*before, x, *after)
    return x


def _border(op: ops.Pad, x: Value, fill: Value, axis: int, amount: int, at_end: int) -> list[Value]:
    if not amount:
        return []
    extent = x.shape[axis]
    if op.mode in ("constant", "edge"):
        edge = fill if op.mode == "constant" else slice_axes(x, {axis: slice(-1, None) if at_end else slice(1)})
        return [ops.Broadcast(shape=(*x.shape[:axis], amount, *x.shape[axis + 1 :]))(edge)]
    skipped = int(op.mode == "reflect")
    start = extent - skipped - amount if at_end else skipped
    return [slice_axes(slice_axes(x, {axis: slice(start, start + amount)}), {axis: slice(None, None, -1)})]


def softmax_along_rows(op: ops.Softmax, node: Node, uses: Uses) -> Value | None:
    (x,) = node.inputs
    if op.axis == x.rank - 1:
        return None
    order = list(range(x.rank))
    order[op.axis], order[-1] = order[-1], order[op.axis]
    return transpose(op.replace(axis=-1)(transpose(x, order)), order)


def column_as_row(op: ops.Conv2D | ops.DepthwiseConv2D | ops.Pool2D, node: Node, uses: Uses) -> Value | None:
    """Kernels sweep along rows, so an image one pixel wide is laid on its side."""
    x, *others = node.inputs
    (batch, height, width, channels), pad = x.shape, op.padding.value
    if width != 1 or height == 1 or pad.left or pad.right or any(value.data is None for value in others):
        return None
    changes = {
        "stride": op.stride[::-1],
        "dilation": op.dilation[::-1],
        "padding": Padding.explicit(pad.top, pad.bottom),
    }
    if isinstance(op, ops.Pool2D):
        changes["kernel"] = op.kernel[::-1]
    else:
        others[0] = constant(others[0].known().swapaxes(1, 2), others[0].element)
    return reshape(op.replace(**changes)(reshape(x, (batch, 1, height, channels)), *others), node.outputs[0].shape)


def separated(op: ops.MaxPool2D, node: Node, uses: Uses) -> Value | None:
    """The greatest in a large window is the greatest of its columns' greatest."""
    if min(op.kernel) < 4 * max(op.stride):
        return None
    left, right, top, bottom = op.padding.value
    down = ops.MaxPool2D(
        kernel=(op.kernel[0], 1),
        stride=(op.stride[0], 1),
        dilation=op.dilation,
        padding=Padding.explicit(0, 0, top, bottom),
    )
    across = op.replace(kernel=(1, op.kernel[1]), stride=(1, op.stride[1]), padding=Padding.explicit(left, right))
    return across(down(node.inputs[0]))


def without_multiplier(op: ops.DepthwiseConv2D, node: Node, uses: Uses) -> Value | None:
    x, weights, *bias = node.inputs
    multiplier = weights.shape[3] // x.shape[3]
    if multiplier == 1 or any(value.data is None for value in node.inputs[1:]):
        return None
    if x.shape[3] == 1:
        order = (3, 1, 2, 0)
        filters = constant(np.transpose(weights.known(), order), transpose(weights, order).element)
        return ops.Conv2D(**op.__dict__)(x, filters, *bias)
    repeated = ops.Broadcast(shape=(*x.shape, multiplier))(reshape(x, (*x.shape, 1)))
    return op(reshape(repeated, (*x.shape[:3], weights.shape[3])), weights, *bias)


def phases_as_channels(op: ops.TransposeConv, node: Node, uses: Uses) -> Value | None:
    """With few filters, the outputs of one stride along a row become the channels of one wider pixel."""
    (x, weights, *bias), (y,) = node.inputs, node.outputs
    stride, (filters, rows, taps, depth), quantization = op.stride[1], weights.shape, weights.quantization
    if stride == 1 or filters > _FEW_FILTERS or stride > 8 or y.shape[2] % stride or op.dilation[1] > 1:
        return None
    shifts, phases = np.divmod(np.arange(taps) - int(op.padding.value.left), stride)
    count = shifts[-1] - shifts[0] + 1
    # A weight of zero would turn an infinite input into NaN.
    if not quantization and count * stride != taps:
        return None
    zeros = np.reshape(quantization.zero_points, (-1, 1, 1, 1)) if quantization else 0
    merged = np.empty((stride, filters, rows, count, depth), weights.dtype)
    merged[...] = zeros
    merged[phases, :, :, shifts - shifts[0]] = np.moveaxis(weights.known(), 2, 0)
    if quantization and quantization.axis is not None:
        quantization = Quantization(quantization.scales * stride, quantization.zero_points * stride, 0)
    wide = op.replace(
        stride=(op.stride[0], 1),
        padding=Padding.explicit(left=-int(shifts[0]), top=op.padding.value.top),
        output_size=(y.shape[1], y.shape[2] // stride),
    )
    wide_weights = constant(merged.reshape(-1, rows, count, depth), ElementType(weights.dtype, quantization))
    return reshape(wide(x, wide_weights, *(np.tile(value.known(), stride) for value in bias)), y.shape)


def update_as_scatter(op: ops.UpdateSlice, node: Node, uses: Uses) -> Value:
    return scatter_slice(*node.inputs)


REWRITES: list[Rewrite] = [
    update_as_scatter,
    pad_as_concat,
    softmax_along_rows,
    column_as_row,
    separated,
    without_multiplier,
    phases_as_channels,
]
