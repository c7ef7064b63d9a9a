"""Conv2D and TransposeConv, a row at a time. Padding columns are already in memory; missing rows are a constant."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from neurun import ops
from neurun.plugin import Array, Declined, Group, Node
from neurun_acl_neon.codegen.builder import size_of
from neurun_acl_neon.jobs import Invocation, Job, Split
from neurun_acl_neon.kernels.gemm import Patch
from neurun_acl_neon.lowering.context import Lower, Lowering, stages
from neurun_acl_neon.lowering.factors import refusal, staged_product
from neurun_acl_neon.lowering.gemms import Multiplier, Panel, cache_sized, panel_buffers, some_blocks
from neurun_acl_neon.lowering.matrices import lower_packed, readable_inputs, shifted_weights
from neurun_acl_neon.lowering.tails import Finish, Walk
from neurun_acl_neon.lowering.winograd import lower_winograd
from neurun_acl_neon.targets import Target
from neurun_acl_neon.views import Ref

_MOST_PHASES = 4096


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
    result = []
    for first in range(min(stride, outputs)):
        used = tuple(tap for tap in reversed(range(taps)) if (first + before - tap * dilation) % stride == 0)
        start = (first + before - used[0] * dilation) // stride if used else 0
        count = len(range(first, outputs, stride))
        result.append(Phase(first, stride, count, used, start, dilation // math.gcd(dilation, stride), 1))
    return result


def column_margins(op: ops.Conv2D | ops.TransposeConv, taps: int, width: int, outputs: int) -> tuple[int, int]:
    """How many columns the taps reach beyond the image, on the left and on the right."""
    reaching = [phase for phase in phases(op, 1, taps, outputs) if phase.taps]
    ends = [p.start + (p.outputs - 1) * p.stride + (len(p.taps) - 1) * p.spacing + 1 for p in reaching]
    return max([0, *(-phase.start for phase in reaching)]), max([width, *ends]) - width


@stages.register
def convolution(op: ops.Conv2D | ops.TransposeConv, node: Node, target: Target) -> Lower | Declined:
    (x, w, *_), (y,) = node.inputs, node.outputs
    if isinstance(op, ops.TransposeConv):
        if min(op.stride[0], y.shape[1]) * min(op.stride[1], y.shape[2]) > _MOST_PHASES:
            return Declined(f"the strides' product is above {_MOST_PHASES}")
    elif w.shape[1:] == (1, 1, x.shape[3]) and op.stride == (1, 1) and not any(op.padding.value):
        return refusal(node, needs_constants=True) or lower_packed
    if sum(column_margins(op, w.shape[2], x.shape[2], y.shape[2])) > 4096 + 4 * y.shape[2]:
        return Declined("the padding is far wider than the image")
    return refusal(node, needs_constants=True) or lower_convolution


def lower_convolution(lowering: Lowering, group: Group) -> None:
    if staged_product(group)[0].winograd_tile:
        lower_winograd(lowering, group)
    else:
        lowering.add(_Convolution(lowering, group).job())


class _Part(NamedTuple):
    """The outputs of one phase of rows and one of columns."""

    rows: Phase
    columns: Phase
    multiplier: Multiplier
    panels: list[Panel]


class _Convolution:
    def __init__(self, lowering: Lowering, group: Group) -> None:
        staged, source, self._filters = staged_product(group)
        op, weights = staged.product, staged.types[1]
        assert isinstance(op, ops.Conv2D | ops.TransposeConv)
        self._target, self._arithmetic = lowering.target, staged.arithmetic
        self._zero_point = source.element.zero_point
        self._depth = weights.shape[3]
        x = lowering.view(source)
        self._x = x = readable_inputs(lowering, x, self._arithmetic, self._depth)
        self._outside = x.outside_row(self._zero_point)
        finish = Finish(lowering, group, self._arithmetic.total)
        self._ending = finish.ending(staged.finish(finish))
        _, height, width, _ = self._ending.shape
        self._left = column_margins(op, weights.shape[2], staged.types[0].shape[2], width)[0]
        self._parts = [
            self._part(rows, columns)
            for rows in phases(op, 0, weights.shape[1], height)
            for columns in phases(op, 1, weights.shape[2], width)
        ]

    def _part(self, rows: Phase, columns: Phase) -> _Part:
        x, filters, depth, taps = self._x, self._filters, self._depth, len(columns.taps)
        pitch, groups, size = x.strides[2], x.shape[3] // depth, size_of(x.kind)
        if not rows.taps or not taps:
            patch = Patch(1, 1, 0, 1, 0)
        elif pitch * columns.spacing == depth * size:
            patch = Patch(len(rows.taps), 1, 0, taps * depth, pitch * columns.stride)
        else:
            patch = Patch(len(rows.taps), taps, pitch * columns.spacing, depth, pitch * columns.stride)
        ending = self._ending.each(lambda view: view.sliced(2, columns.first, columns.outputs, columns.period))
        shift = shifted_weights(filters, self._arithmetic) if rows.taps and taps else 0
        channels = ending.shape[3] // groups
        multiplier = Multiplier(
            self._target, self._arithmetic, patch, Walk(ending), columns.outputs, channels, input_sum_factor=-shift
        )

        def arrange(chosen: slice) -> tuple[Array, Array]:
            centered = filters.centered[chosen][:, list(rows.taps)][:, :, list(columns.taps)]
            if not centered.size:
                centered = np.zeros((len(centered), 1), centered.dtype)
            centered = centered.reshape(len(centered), -1, patch.length)
            return filters.arranged(centered, chosen, self._zero_point, shift)

        key = (filters.element, self._zero_point, rows.taps, columns.taps)
        panels = [
            panel._replace(input_offset=group * depth * size)
            for group in range(groups)
            for panel in cache_sized(multiplier.pack(key, filters.sources, arrange, group * channels))
        ]
        return _Part(rows, columns, multiplier, panels)

    def _rows(self, part: _Part, image: int, step: int) -> list[Ref]:
        x, rows = self._x, part.rows
        if not rows.taps or not part.columns.taps:
            return [self._outside]
        shift = (part.columns.start + self._left) * x.strides[2]
        wanted = (rows.start + step * rows.stride + tap * rows.spacing for tap in range(len(rows.taps)))
        refs = x.rows(image, wanted, self._outside)
        return [ref.moved(shift) for ref in refs] if shift else refs

    def _calls(self, parts: Sequence[_Part], start: int, stop: int) -> list[Invocation]:
        height, calls = self._ending.shape[1], []
        for part in parts:
            rows, count = part.rows, part.columns.outputs
            units = [unit for unit in range(start, stop) if unit % height % rows.period == rows.first]
            inputs = [self._rows(part, unit // height, unit % height // rows.period) for unit in units]
            for panel in part.panels:
                for unit, refs in zip(units, inputs, strict=True):
                    calls += part.multiplier.calls(panel, refs, unit * count, count)
        return calls

    def job(self) -> Job:
        batch, height, _, channels = self._ending.shape
        weights = panel_buffers([panel for part in self._parts for panel in part.panels])

        first, units = self._parts[0], batch * height

        def some_filters(start: int, stop: int) -> list[Invocation]:
            return self._calls([first._replace(panels=some_blocks(first.panels, start, stop))], 0, units)

        split = Split(sum(panel.blocks for panel in first.panels), some_filters) if len(self._parts) == 1 else None
        groups = channels / first.multiplier.channels
        cycles = (
            batch
            * groups
            * sum(p.rows.outputs * p.columns.outputs * p.multiplier.cycles_per_pixel for p in self._parts)
        )
        reach = max((len(part.rows.taps) - 1) * part.rows.spacing + 1 for part in self._parts)
        reads = [self._x.buffer, *weights, *self._ending.reads]
        return Job(units, partial(self._calls, self._parts), reads, self._ending.writes, cycles, 1, split, reach)
