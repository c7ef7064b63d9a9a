"""Conv2D and TransposeConv, a row at a time. Padding columns are already in memory; missing rows are a constant."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from neurun import ops
from neurun.plugin import Array, Declined, Group, Node, sizes
from neurun_acl_neon.codegen.builder import size_of
from neurun_acl_neon.jobs import Items, Job, Split, cycles_for, each, when
from neurun_acl_neon.kernels.gemm import Patch
from neurun_acl_neon.lowering.context import Lower, Lowering, stages
from neurun_acl_neon.lowering.epilogues import EpilogueBuilder, Walk
from neurun_acl_neon.lowering.gemms import Multiplier, Options, Panel, panel_buffers, some_blocks
from neurun_acl_neon.lowering.grid import image_and_row
from neurun_acl_neon.lowering.margins import WIDEST_MARGIN, Phase, column_margins, phases
from neurun_acl_neon.lowering.matrices import lower_packed, readable_inputs, shifted_weights
from neurun_acl_neon.lowering.quantized_arithmetic import refusal, staged_product, steps_fit_int16
from neurun_acl_neon.lowering.winograd import lower_winograd
from neurun_acl_neon.targets import Target
from neurun_acl_neon.views import Ref

_MOST_PHASES = 4096
# A very long row, as of a sound, is cut into strips of so many pixels, for threads and for the cache.
_LONGEST_ROW, _STRIP = 2048, 96


@stages.register
def convolution(op: ops.Conv2D | ops.TransposeConv, node: Node, target: Target) -> Lower | Declined:
    (x, w, *_), (y,) = node.inputs, node.outputs
    if isinstance(op, ops.TransposeConv):
        if min(op.stride[0], y.shape[1]) * min(op.stride[1], y.shape[2]) > _MOST_PHASES:
            return Declined(f"the strides' product is above {_MOST_PHASES}")
    elif w.shape[1:] == (1, 1, x.shape[3]) and op.stride == (1, 1) and not any(op.padding.value):
        return refusal(node) or lower_packed
    if sum(column_margins(op, w.shape[2], x.shape[2], y.shape[2])) > WIDEST_MARGIN + 4 * y.shape[2]:
        return Declined("the padding is far wider than the image")
    return refusal(node) or lower_convolution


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
        self._steps_fit_int16 = steps_fit_int16(lowering.target, staged, self._filters)
        self._depth = weights.shape[3]
        x = lowering.view(source)
        self._x = x = readable_inputs(lowering, x, self._arithmetic, self._depth)
        is_padded = isinstance(op, ops.TransposeConv) or op.padding.value.top or op.padding.value.bottom
        self._outside = lowering.padding_row(x, self._zero_point) if is_padded else None
        builder = EpilogueBuilder(lowering, group, self._arithmetic.total)
        self._epilogue = builder.bind(staged.finish(builder))
        _, height, width, _ = self._epilogue.shape
        self._left = column_margins(op, weights.shape[2], staged.types[0].shape[2], width)[0]
        is_long = sizes.estimate(width) > _LONGEST_ROW or (height == 1 and not sizes.is_fixed(width))
        self._strip = _STRIP if is_long else None
        self._parts = [
            self._part(rows, columns)
            for rows in phases(op, 0, weights.shape[1], height)
            for columns in phases(op, 1, weights.shape[2], width)
        ]

    def _part(self, rows: Phase, columns: Phase) -> _Part:
        x, filters, depth, taps = self._x, self._filters, self._depth, len(columns.taps)
        pitch, groups, size = x.strides[2], int(x.shape[3]) // depth, size_of(x.kind)
        if not rows.taps or not taps:
            patch = Patch(1, 1, 0, 1, 0)
        elif pitch * columns.spacing == depth * size:
            patch = Patch(len(rows.taps), 1, 0, taps * depth, pitch * columns.stride)
        else:
            patch = Patch(len(rows.taps), taps, pitch * columns.spacing, depth, pitch * columns.stride)
        epilogue = self._epilogue.each(lambda view: view.sliced(2, columns.first, columns.outputs, columns.period))
        shift = shifted_weights(filters, self._arithmetic) if rows.taps and taps else 0
        channels = len(filters.bias) // groups
        multiplier = Multiplier(
            self._target,
            self._arithmetic,
            patch,
            Walk(epilogue),
            pixels=self._strip or columns.outputs,
            channels=channels,
            options=Options(input_sum_factor=-shift, steps_fit_int16=self._steps_fit_int16),
        )

        def arrange(chosen: slice) -> tuple[Array, Array]:
            centered = filters.centered[chosen][:, list(rows.taps)][:, :, list(columns.taps)]
            if not centered.size:
                centered = np.zeros((len(centered), 1), centered.dtype)
            centered = centered.reshape(len(centered), -1, patch.length)
            return filters.arranged(centered, chosen, self._zero_point, shift)

        key = (filters.key, self._zero_point, rows.taps, columns.taps)
        panels = [
            panel._replace(input_offset=group * depth * size)
            for group in range(groups)
            for panel in multiplier.cache_sized(multiplier.pack(key, filters.sources, arrange, group * channels))
        ]
        return _Part(rows, columns, multiplier, panels)

    def _inputs(self, part: _Part, image: int, step: int, first: int, count: int) -> list[Ref]:
        """For `count` of a part's pixels in one row, from its pixel `first` on."""
        x, rows, columns = self._x, part.rows, part.columns
        if self._outside and not (rows.taps and columns.taps):
            return [Ref.whole(self._outside)]
        wanted = (rows.start + step * rows.stride + tap * rows.spacing for tap in range(len(rows.taps)))
        width = (count - 1) * columns.stride + (len(columns.taps) - 1) * columns.spacing + 1
        return x.sliced(2, columns.start + self._left + first * columns.stride, width).rows(
            image, wanted, self._outside
        )

    def _unit_calls(self, part: _Part, panel: Panel, unit: int) -> Items:
        (batch, height, _, _), rows, outputs = self._epilogue.shape, part.rows, part.columns.outputs
        line, first, count = unit, 0, outputs
        if self._strip:
            line, strip = divmod(unit, self._strips) if batch * height != 1 else (0, unit)
            first, count = strip * self._strip, sizes.minimum(outputs - strip * self._strip, self._strip)
        image, row = image_and_row(line, batch, height)

        def calls() -> Items:
            inputs = self._inputs(part, image, row // rows.period, first, count)
            return part.multiplier.calls(panel, inputs, line * outputs + first, count)

        return when(sizes.within(row % rows.period - rows.first, 1) * count, calls)

    @property
    def _strips(self) -> int:
        """In each row. The first phase of columns is the longest."""
        return sizes.ceil_div(self._parts[0].columns.outputs, self._strip) if self._strip else 1

    def _calls(self, parts: Sequence[_Part], start: int, stop: int) -> Items:
        loops = [each(start, stop, partial(self._unit_calls, part, panel)) for part in parts for panel in part.panels]
        return [item for loop in loops for item in loop]

    def job(self) -> Job:
        batch, height, _, _ = self._epilogue.shape
        weights = panel_buffers([panel for part in self._parts for panel in part.panels])
        first, units = self._parts[0], batch * height * self._strips

        def some_filters(start: int, stop: int) -> Items:
            return self._calls([first._replace(panels=some_blocks(first.panels, start, stop))], 0, units)

        split = Split(sum(panel.blocks for panel in first.panels), some_filters) if len(self._parts) == 1 else None
        groups = len(self._filters.bias) / first.multiplier.channels
        cycles = sum(
            cycles_for(batch * part.rows.outputs * part.columns.outputs, groups * part.multiplier.cycles_per_pixel)
            for part in self._parts
        )
        reach = max((len(part.rows.taps) - 1) * part.rows.spacing + 1 for part in self._parts)
        reads = [self._x.buffer, *weights, *self._epilogue.reads]
        return Job(units, partial(self._calls, self._parts), reads, self._epilogue.writes, cycles, 1, split, reach)
