"""The calls of one matrix product."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from neurun.plugin import Array, derive, sizes
from neurun_acl_neon.jobs import Invocation, Items, even_ranges, when
from neurun_acl_neon.kernels.amx_gemm import AmxGemm
from neurun_acl_neon.kernels.gemm import Gemm, Narrow, Patch
from neurun_acl_neon.lowering.epilogues import Walk
from neurun_acl_neon.lowering.maps import formula_cycles
from neurun_acl_neon.lowering.product_costs import MANY_PIXELS, MOST_PIXELS_APART, Problem
from neurun_acl_neon.lowering.tiling import choose_tiling, pack_blocks
from neurun_acl_neon.targets import Arithmetic, Target
from neurun_acl_neon.views import Buffer, Ref, View

_WEIGHTS_WORTH_FETCHING, _CACHE_LINE = 8192, 64
# Stands for any large count of channels. Most tiles divide it.
_MANY_VECTORS = 24
# Pixels that go through the epilogue together on AMX, in a call that has so many.
_AMX_GROUP = 4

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
        buffer, offset, _, high, *_ = self.weights
        size = (high - offset) // self.blocks
        weights = Ref(buffer, offset + start * size, offset + start * size, offset + stop * size)
        return Panel(self.channel + start * self.width, self.width, stop - start, weights, self.input_offset)


class Options(NamedTuple):
    """As `Gemm` and its `Epilogue` have them."""

    input_sum_factor: int = 0
    narrow: Narrow | None = None
    steps_fit_int16: bool = False
    is_balanced: bool = False  # for `FastGemm`


PLAIN = Options()


class Multiplier:
    """`channels` outputs for each pixel of a walk; `pixels` is the usual number in one call. Both may be free."""

    def __init__(
        self, target: Target, arithmetic: Arithmetic, patch: Patch, walk: Walk, *, pixels: int, channels: int,
        weight_stride: int | None = None, options: Options = PLAIN,
    ) -> None:  # fmt: skip
        self._patch, self.walk, self.channels = patch, walk, channels
        self._weight_stride, self._options = weight_stride, options
        problem = Problem(
            target=target,
            arithmetic=arithmetic,
            pixels=pixels if sizes.is_fixed(pixels) else MANY_PIXELS,
            channels=channels if sizes.is_fixed(channels) else _MANY_VECTORS * target.lanes,
            stretches=patch.rows * patch.runs,
            length=sizes.estimate(patch.length),
            epilogue_cycles=formula_cycles(walk.epilogue.formula) + 0.5,
            may_flatten=sizes.is_fixed(channels) and walk.epilogue.is_flat and channels == walk.epilogue.channels,
            sums_inputs=bool(options.input_sum_factor),
            is_balanced=options.is_balanced,
        )
        if not sizes.is_fixed(patch.pixel_stride):
            problem = replace(problem, pixel_limit=MOST_PIXELS_APART)
        self._tiling = choose_tiling(problem, is_packed=weight_stride is None)
        self._problem = self._tiling.problem
        self._kernels: dict[tuple[int, int, int], Gemm] = {}
        self.cycles_per_pixel = self._tiling.cycles * sizes.estimate(channels) / self._problem.channels
        # With one or two pixels, fetching its own weights is all that a product has time for.
        weights = self._problem.channels * self._problem.stretches * self._problem.length
        self._prefetches = weight_stride is None and self._problem.pixels > 2 and weights >= _WEIGHTS_WORTH_FETCHING

    def _spans(self) -> list[tuple[int, int, int]]:
        """The first channel, the width and the count of each kind of block. A free count may be 0."""
        width, lanes = self._tiling.channels, self._problem.target.lanes
        blocks, rest = divmod(self.channels, width)
        if sizes.is_fixed(rest):
            return [(0, width, blocks), (blocks * width, rest, 1)] if rest else [(0, width, blocks)]
        vectors, last = rest // lanes, self.channels % lanes
        return [
            (0, width, blocks),
            (blocks * width, lanes, vectors),
            (self.channels - last, last, sizes.minimum(last, 1)),
        ]

    def pack(self, key: Hashable, sources: Sequence[Array], arrange: Arrange, first: int = 0) -> list[Panel]:
        """The channels from `first` on. `key` and `sources` must decide what `arrange` gives."""
        problem, fold, panels = self._problem, self._tiling.fold, []

        def packed(channels: slice, width: int) -> Array:
            return pack_blocks(*arrange(channels), problem, width, fold, self._options.narrow)

        for channel, width, blocks in self._spans():
            start, stop = first + channel, first + channel + width * blocks
            recipe = (key, problem.target.lanes, problem.arithmetic, problem.stretches, start, stop, width, fold)
            data = derive((recipe, self._options.narrow), sources, partial(packed, slice(start, stop), width))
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

    def calls(self, panel: Panel, rows: Sequence[Ref], pixel: int, count: int) -> Items:
        """`rows` point at the inputs of the first of `count` pixels, which lie in one run of the walk."""
        width = panel.width if sizes.is_fixed(panel.width) else self._problem.target.lanes

        def call(first: int, pixels: int, tiles: int) -> Items:
            moved = _moved(rows, panel.input_offset + first * self._patch.pixel_stride)
            return when(tiles, lambda: [self._call(panel, moved, pixel + first, pixels * tiles, pixels, tiles)])

        def cover() -> Items:
            if sizes.is_fixed(count):
                _, pixels, last = self._problem.cover(count, width, self._tiling.fold)
                return [*call(0, pixels, count // pixels), *call(count - last, last, min(last, 1))]
            pixels = self._problem.cover(MANY_PIXELS, width, self._tiling.fold)[1]
            return [item for tile in free_tiles(count, pixels) for item in call(*tile)]

        def cover_on_amx() -> Items:
            moved, tiles = _moved(rows, panel.input_offset), sizes.ceil_div(count, AmxGemm.MOST_PIXELS)
            whole = partial(self._call, panel, moved, pixel, count, tiles=tiles)
            return [
                *when(sizes.within(_AMX_GROUP - 1, count), lambda: [whole(_AMX_GROUP)]),
                *when(sizes.within(count - 1, _AMX_GROUP - 1), lambda: [whole(1)]),
            ]

        return when(panel.blocks, cover_on_amx if self._problem.kernel is AmxGemm else cover)

    def _call(self, panel: Panel, rows: Sequence[Ref], pixel: int, count: int, pixels: int, tiles: int) -> Invocation:
        # Every tile reads all the weights. With more tiles, each has fewer of the next weights to fetch.
        sharing = 8 if sizes.is_fixed(tiles) and tiles >= 8 else 4
        bytes_per_fetch = sharing * _CACHE_LINE if self._prefetches and pixels > 2 else 0
        key, fold = (pixels, panel.width, bytes_per_fetch), self._tiling.fold
        kernel = self._kernels.get(key)
        if kernel is None:
            kernel = self._kernels[key] = self._problem.kernel(
                arithmetic=self._problem.arithmetic,
                patch=self._patch,
                pixels=pixels,
                channels=panel.width,
                epilogue=replace(self.walk.epilogue, steps_fit_int16=self._options.steps_fit_int16),
                fold=fold,
                flat=sizes.is_fixed(panel.width) and self._problem.storing(pixels, panel.width, fold)[1],
                weight_stride=self._weight_stride,
                input_sum_factor=self._options.input_sum_factor,
                narrow=self._options.narrow,
                bytes_per_fetch=bytes_per_fetch,
            )
        arrays, first_word = self.walk.refs(pixel, count, panel.channel), count if type(kernel) is AmxGemm else tiles
        words: tuple[Ref | int, ...] = (first_word, panel.blocks, panel.weights, *rows, *arrays)
        if not bytes_per_fetch:
            return Invocation(kernel, words)
        steps = tiles * panel.blocks * self._problem.steps(fold)
        return Invocation(kernel, (*words, panel.weights, 0), (2, steps))

    def cache_sized(self, panels: Sequence[Panel]) -> list[Panel]:
        limit = self._problem.target.panel_bytes
        return [p.part(*span) for p in panels for span in even_ranges(p.blocks, -(-p.weights.buffer.size // limit))]


def free_tiles(count: int, pixels: int) -> list[tuple[int, int, int]]:
    """The first pixel, the size and the number of each kind of tile, for a count that may be free.

    What whole tiles leave over takes a few small ones. Those of 3 are for the heads that share a decoder's keys.
    """
    tiles, rest = [(0, pixels, count // pixels)], count % pixels
    for size in (size for size in (8, 4, 3, 2, 1) if size < pixels):
        tiles.append((count - rest, size, rest // size))
        rest %= size
    return tiles


def _moved(rows: Sequence[Ref], shift: int) -> Sequence[Ref]:
    return [row.moved(shift) for row in rows] if shift else rows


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
