"""Which inputs the outputs of a convolution read, and how far beyond the image they reach."""

from __future__ import annotations

import math
from typing import NamedTuple

from neurun import ops
from neurun.plugin import sizes

Pair = tuple[int, int]

WIDEST_MARGIN = 4096


class Phase(NamedTuple):
    """Along one axis, the outputs `first`, `first + period`... read the same `taps`.

    The first of them reads input `start` with the first tap, the next tap reads `spacing` further, and the next
    output `stride` further.
    """

    first: int
    period: int
    outputs: int
    taps: tuple[int, ...]
    start: int
    spacing: int
    stride: int


def phases(op: ops.Conv2D | ops.TransposeConv, axis: int, taps: int, outputs: int) -> list[Phase]:
    stride, dilation = op.stride[axis], op.dilation[axis]
    before = op.padding.value.left if axis else op.padding.value.top
    if isinstance(op, ops.Conv2D):
        return [Phase(0, 1, outputs, tuple(range(taps)), -before, dilation, stride)]
    result, before = [], int(before)
    for first in range(min(stride, outputs)):
        used = tuple(tap for tap in reversed(range(taps)) if (first + before - tap * dilation) % stride == 0)
        start = (first + before - used[0] * dilation) // stride if used else 0
        count = sizes.ceil_div(outputs - first, stride)
        result.append(Phase(first, stride, count, used, start, dilation // math.gcd(dilation, stride), 1))
    return result


def column_margins(op: ops.Conv2D | ops.TransposeConv, taps: int, width: int, outputs: int, tile: int = 1) -> Pair:
    """How many columns the taps of whole tiles reach beyond the image, on the left and on the right.

    For a free width, it is the most that they can: a margin that is sometimes empty would need a plan for either case.
    """
    if isinstance(op, ops.Conv2D) and not sizes.is_fixed(width, *op.padding.value):
        left, right = (_upper_bound(amount) for amount in op.padding.value[:2])
        return left, right + tile - 1
    reaching = [phase for phase in phases(op, 1, taps, sizes.ceil_div(outputs, tile) * tile) if phase.taps]
    ends = [p.start + (p.outputs - 1) * p.stride + (len(p.taps) - 1) * p.spacing + 1 for p in reaching]
    return max([0, *(-phase.start for phase in reaching)]), max([0, *(_upper_bound(end - width) for end in ends)])


def _upper_bound(size: int) -> int:
    high = sizes.bounds(size)[1]
    return int(high) if high < WIDEST_MARGIN else size
