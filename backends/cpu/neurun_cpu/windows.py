"""Sliding windows as slices."""

from collections.abc import Iterator

from neurun import ops
from neurun.plugin import Node

Region = tuple[slice, slice, slice]


def _overlaps(
    taps: int, dilation: int, stride: int, before: int, dense: int, strided: int
) -> Iterator[tuple[int, slice, slice]]:
    """For each tap that reaches inside: the positions i, and i * stride + tap * dilation - before."""
    lowest = max(0, (before - (dense - 1) * stride) // dilation)
    for tap in range(lowest, min(taps, (strided + before) // dilation + 1)):
        shift = tap * dilation - before
        first, end = max(0, -(shift // stride)), min(dense, -((shift - strided) // stride))
        if first < end:
            yield (
                tap,
                slice(first, end),
                slice(first * stride + shift, (end - 1) * stride + shift + 1, stride),
            )


def tap_regions(op: ops.Windowed, node: Node) -> Iterator[tuple[int, int, Region, Region]]:
    """Each tap's row and column, with the output region it adds to and the input region it reads."""
    x, y = node.inputs[0].shape, node.outputs[0].shape
    transposed = isinstance(op, ops.TransposeConv)
    dense, strided = (x, y) if transposed else (y, x)
    taps, pad = op.taps(*(value.type for value in node.inputs)), op.padding.value
    rows, columns = (
        list(_overlaps(taps[axis], op.dilation[axis], op.stride[axis], before, dense[1 + axis], strided[1 + axis]))
        for axis, before in enumerate((pad.top, pad.left))
    )
    for i, dense_rows, strided_rows in rows:
        for j, dense_columns, strided_columns in columns:
            a, b = (slice(None), dense_rows, dense_columns), (slice(None), strided_rows, strided_columns)
            yield (i, j, b, a) if transposed else (i, j, a, b)
