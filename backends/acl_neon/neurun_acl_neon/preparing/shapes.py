"""Rewrites that leave fewer cases for the kernels."""

from __future__ import annotations

import numpy as np

from neurun import Padding, constant, ops
from neurun.plugin import Node, Rewrite, Uses, Value
from neurun.recipes.basic import reshape, transpose
from neurun.recipes.shapes import slice_axes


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
    if width > 1 or height == 1 or pad.left or pad.right:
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


def without_multiplier(op: ops.DepthwiseConv2D, node: Node, uses: Uses) -> Value | None:
    x, weights, *bias = node.inputs
    multiplier = weights.shape[3] // x.shape[3]
    if multiplier == 1:
        return None
    if x.shape[3] == 1:
        order = (3, 1, 2, 0)
        filters = constant(np.transpose(weights.known(), order), transpose(weights, order).element)
        return ops.Conv2D(**op.__dict__)(x, filters, *bias)
    repeated = ops.Broadcast(shape=(*x.shape, multiplier))(reshape(x, (*x.shape, 1)))
    return op(reshape(repeated, (*x.shape[:3], weights.shape[3])), weights, *bias)


REWRITES: list[Rewrite] = [pad_as_concat, softmax_along_rows, column_as_row, without_multiplier]
