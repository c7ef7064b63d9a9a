"""The calls of one matrix product."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import NamedTuple

from neurun.plugin import Array, derive
from neurun_acl_neon import caches
from neurun_acl_neon.jobs import Invocation, even_ranges
from neurun_acl_neon.kernels.gemm import Gemm, Patch
from neurun_acl_neon.lowering.maps import formula_cycles
from neurun_acl_neon.lowering.tails import Walk
from neurun_acl_neon.lowering.tiling import Problem, choose_tiling, pack_blocks
from neurun_acl_neon.targets import Arithmetic, Target
from neurun_acl_neon.views import Buffer, Ref, View

_WEIGHTS_WORTH_FETCHING = 8192

Arrange = Callable[[slice], tuple[Array, Array]]
"""From some channels to their weights, as [channels, stretches, length], and their bias."""


class Panel(NamedTuple):
    """Blocks of `width` channels, from `channel` on, whose weights stay in cache while pixels pass."""

    channel: int
    width: int
    blocks: int
    weights: Ref
    input_offset: int = 0  # bytes into each pixel, where the channels are one group of several

    def part(self, start: int, stop: int) -> Panel:
        buffer, offset, _, high = self.weights
        size = (high - offset) // self.blocks
        weights = Ref(buffer, offset + start * size, offset + start * size, offset + stop * size)
        return Panel(self.channel + start * self.width, self.width, stop - start, weights, self.input_offset)


class Multiplier:
    """`channels` outputs for each pixel of a walk; `pixels` is the usual number in one call."""

    def __init__(
        self, target: Target, arithmetic: Arithmetic, patch: Patch, walk: Walk, pixels: int, channels: int,
        weight_stride: int | None = None, input_sum_factor: int = 0,
    ) -> None:  # fmt: skip
        # With one or two pixels, fetching its own weights is all that a product has time for.
        fetches_ahead = pixels > 2 and channels * patch.rows * patch.runs * patch.length >= _WEIGHTS_WORTH_FETCHING
        self._options = weight_stride, input_sum_factor, fetches_ahead and weight_stride is None
        self._patch, self.walk = patch, walk
        tail_cycles = formula_cycles(walk.tail.formula) + 0.5
        self._problem = Problem(
            target,
            arithmetic,
            pixels,
            channels,
            patch.rows * patch.runs,
            patch.length,
            tail_cycles,
            walk.tail.is_flat and channels == walk.tail.channels,
        )
        self._tiling = choose_tiling(self._problem, may_fold=weight_stride is None)
        self._kernels: dict[tuple[int, int], Gemm] = {}
        self.channels, self.cycles_per_pixel = channels, self._tiling.cycles

    def _spans(self) -> list[tuple[int, int, int]]:
        width = self._tiling.channels
        blocks, rest = divmod(self._problem.channels, width)
        return [(0, width, blocks), (blocks * width, rest, 1)] if rest else [(0, width, blocks)]

    def pack(self, key: Hashable, sources: Sequence[Array], arrange: Arrange, first: int = 0) -> list[Panel]:
        """The channels from `first` on. `key` and `sources` must decide what `arrange` gives."""
        problem, fold, panels = self._problem, self._tiling.fold, []

        def packed(channels: slice, width: int) -> Array:
            return pack_blocks(*arrange(channels), problem, width, fold)

        for channel, width, blocks in self._spans():
            start, stop = first + channel, first + channel + width * blocks
            recipe = (key, problem.target.lanes, problem.arithmetic, problem.stretches, start, stop, width, fold)
            data = derive(recipe, sources, partial(packed, slice(start, stop), width))
            panels.append(Panel(start, width, blocks, Ref(Buffer(data.nbytes, data=data), 0, 0, data.nbytes)))
        return panels

    def unpacked(self, matrix: View, offset: int) -> list[Panel]:
        """Over a matrix of inputs by channels, `offset` bytes into the view."""
        shape, strides = matrix.shape[-2:], matrix.strides[-2:]
        return [
            Panel(
                channel, width, blocks, matrix.ref(offset + channel * strides[1], (shape[0], width * blocks), strides)
            )
            for channel, width, blocks in self._spans()
        ]

    def calls(self, panel: Panel, rows: Sequence[Ref], pixel: int, count: int) -> list[Invocation]:
        """`rows` point at the inputs of the first of `count` pixels, which lie in one run of the walk."""
        _, pixels, last = self._problem.cover(count, panel.width, self._tiling.fold)
        calls = [self._call(panel, _moved(rows, panel.input_offset), pixel, pixels, count // pixels)]
        if last:
            shift = panel.input_offset + (count - last) * self._patch.pixel_stride
            calls.append(self._call(panel, _moved(rows, shift), pixel + count - last, last, 1))
        return calls

    def _call(self, panel: Panel, rows: Sequence[Ref], pixel: int, pixels: int, tiles: int) -> Invocation:
        kernel = self._kernels.get((pixels, panel.width))
        if kernel is None:
            _, flat = self._problem.ending(pixels, panel.width, self._tiling.fold)
            kernel = self._kernels[pixels, panel.width] = Gemm(
                self._problem.arithmetic,
                self._patch,
                pixels,
                panel.width,
                self.walk.tail,
                self._tiling.fold,
                flat,
                *self._options,
            )
        arrays = self.walk.refs(pixel, pixels * tiles, panel.channel)
        words: tuple[Ref | int, ...] = (tiles, panel.blocks, panel.weights, *rows, *arrays)
        if not kernel.fetches_ahead:
            return Invocation(kernel, words)
        steps = tiles * panel.blocks * self._problem.steps(self._tiling.fold)
        return Invocation(kernel, (*words, panel.weights, 0), (panel.weights, steps))


def _moved(rows: Sequence[Ref], shift: int) -> Sequence[Ref]:
    return [row.moved(shift) for row in rows] if shift else rows


def cache_sized(panels: Sequence[Panel]) -> list[Panel]:
    limit = caches.level_two_bytes() // 3
    return [p.part(*span) for p in panels for span in even_ranges(p.blocks, -(-p.weights.buffer.size // limit))]


def some_blocks(panels: Sequence[Panel], start: int, stop: int) -> list[Panel]:
    """A range of the blocks, counted through all the panels."""
    chosen = []
    for panel in panels:
        if start < panel.blocks and stop > 0:
            chosen.append(panel.part(max(start, 0), min(stop, panel.blocks)))
        start, stop = start - panel.blocks, stop - panel.blocks
    return chosen


def panel_buffers(panels: Sequence[Panel]) -> list[Buffer]:
    return list(dict.fromkeys(panel.weights.buffer for panel in panels))
