"""Matrix products: FullyConnected, MatMul, and convolutions of one pixel."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Protocol

from neurun import ops
from neurun.plugin import Array, Declined, Group, Node, sizes
from neurun_acl_neon.codegen.builder import size_of
from neurun_acl_neon.jobs import Items, Job, Split, cycles_for, each
from neurun_acl_neon.kernels.gemm import Patch
from neurun_acl_neon.lowering.context import Lower, Lowering, stages
from neurun_acl_neon.lowering.epilogues import BoundEpilogue, EpilogueBuilder, Walk
from neurun_acl_neon.lowering.fast_inner_product import Balanced, balancing_cycles
from neurun_acl_neon.lowering.gemms import PLAIN, Multiplier, Options, Panel, panel_buffers, some_blocks
from neurun_acl_neon.lowering.product_costs import MANY_PIXELS
from neurun_acl_neon.lowering.quantized_arithmetic import Filters, Staged, refusal, staged_product, steps_fit_int16
from neurun_acl_neon.lowering.sparse import sparse_job
from neurun_acl_neon.lowering.tiling import exact_narrow_type
from neurun_acl_neon.targets import FLOAT, Arithmetic, Target
from neurun_acl_neon.views import Ref, View, grain

_FEW_ROWS, _WEIGHTS_WORTH_NARROWING = 16, 1 << 16
# The fast inner product rounds a little worse and takes longer to compile, so it has to earn its place.
_FAST_ENOUGH = 0.94


class Tiled(Protocol):
    """What turns a panel and a run of pixels into calls."""

    walk: Walk
    cycles_per_pixel: float

    def calls(self, panel: Panel, rows: Sequence[Ref], pixel: int, count: int) -> Items: ...


@stages.register
def matrix_product(op: ops.FullyConnected | ops.MatMul, node: Node, target: Target) -> Lower | Declined:
    quantization = node.inputs[1].quantization
    packed = isinstance(op, ops.FullyConnected) and all(value.data is not None for value in node.inputs[1:])
    if isinstance(op, ops.MatMul) and quantization and len(set(quantization.zero_points)) > 1:
        return Declined("a factor that is not packed must have one zero point")
    return refusal(node) or (lower_packed if packed else lower_unpacked)


def forward_rows(lowering: Lowering, view: View) -> View:
    return (
        lowering.copy(view)
        if any(sizes.example(stride) < 0 for stride in view.strides)
        else lowering.contiguous_channels(view)
    )


def readable_inputs(lowering: Lowering, view: View, arithmetic: Arithmetic, depth: int) -> View:
    """A dot instruction reads a whole lane, so it may pass the end of a pixel's `depth` channels."""
    if depth % arithmetic.depth and not view.buffer.in_arena:
        return lowering.copy(view)
    return forward_rows(lowering, view)


def shifted_weights(filters: Filters, arithmetic: Arithmetic) -> int:
    return (filters.byte_shift or 0) if arithmetic.weight == "i1" else 0


def lower_packed(lowering: Lowering, group: Group) -> None:
    op, source, filters = staged_product(group)
    zero_point = source.element.zero_point
    shift = shifted_weights(filters, op.arithmetic)
    channels, depth = len(filters.bias), filters.sources[0].size // len(filters.bias)
    x = readable_inputs(lowering, lowering.view(source), op.arithmetic, depth)
    builder = EpilogueBuilder(lowering, group, op.arithmetic.total)
    epilogue = builder.bind(op.finish(builder))

    def arrange(channels: slice) -> tuple[Array, Array]:
        centered = filters.centered[channels].reshape(-1, 1, depth)
        return filters.arranged(centered, channels, zero_point, shift)

    # With few rows, a product takes as long as its weights take to arrive. With many, widening them would cost time.
    is_few = sizes.bounds(x.size // depth)[0] <= _FEW_ROWS and isinstance(op.product, ops.FullyConnected)
    may_narrow = op.arithmetic == FLOAT and is_few and channels * depth >= _WEIGHTS_WORTH_NARROWING
    narrow = exact_narrow_type(filters.centered, lowering.target) if may_narrow else None
    options = Options(-shift, narrow, steps_fit_int16(lowering.target, op, filters))
    multiplier = flat_multiplier(lowering.target, op.arithmetic, x, epilogue, depth, channels, options)
    jobs = None
    if op.arithmetic == FLOAT:
        given = lowering.target, x, filters, epilogue, multiplier.cycles_per_pixel
        sparse = sparse_job(*given)
        jobs = [sparse] if sparse else None if narrow else _fast_inner_product_jobs(*given)
    if jobs is None:
        panels = multiplier.cache_sized(multiplier.pack((filters.key, zero_point), filters.sources, arrange))
        jobs = [flat_job(multiplier, x, epilogue, panels)]
    for job in jobs:
        lowering.add(job)


def _fast_inner_product_jobs(
    target: Target, x: View, filters: Filters, epilogue: BoundEpilogue, plain_cycles: float
) -> list[Job] | None:
    """None where the plain product, at `plain_cycles` for each pixel, is about as quick."""
    pixels, channels = x.size // x.shape[-1], len(filters.bias)
    if not target.has_separate_adders or (sizes.is_fixed(pixels) and pixels < _FEW_ROWS):
        return None
    depth, inputs = filters.sources[0].size // channels, Balanced.allocate_inputs(x, target)
    multiplier = flat_multiplier(target, FLOAT, inputs, epilogue, depth, channels, Options(is_balanced=True))
    if multiplier.cycles_per_pixel + balancing_cycles(target, depth) > _FAST_ENOUGH * plain_cycles:
        return None
    balanced = Balanced(filters, x)
    if not balanced.is_possible(target):
        return None
    panels = multiplier.cache_sized(multiplier.pack("balanced", filters.sources, balanced.arrange))
    return [balanced.balancing_job(inputs, target), flat_job(multiplier, inputs, epilogue, panels)]


def flat_multiplier(
    target: Target,
    arithmetic: Arithmetic,
    x: View,
    epilogue: BoundEpilogue,
    depth: int,
    channels: int,
    options: Options = PLAIN,
) -> Multiplier:
    walk = Walk(epilogue, [x])
    # One tiling for all but the smallest counts lets plans of any length or batch share the packed weights.
    run = walk.grid.extents[-1]
    pixels = run if sizes.is_fixed(run) and run < 6 else MANY_PIXELS
    patch = Patch(1, 1, 0, depth, walk.grid.steps[-1])
    return Multiplier(target, arithmetic, patch, walk, pixels=pixels, channels=channels, options=options)


def flat_job(multiplier: Tiled, x: View, epilogue: BoundEpilogue, panels: Sequence[Panel]) -> Job:
    grid = multiplier.walk.grid
    strides = (grid.steps[-1], size_of(x.kind))

    def run(panel: Panel, at: int, count: int) -> Items:
        return multiplier.calls(panel, [x.ref(grid.offsets(at)[-1], (count, x.shape[-1]), strides)], at, count)

    def calls(chosen: Sequence[Panel], start: int, stop: int) -> Items:
        return [item for panel in chosen for item in grid.runs(start, stop, partial(run, panel))]

    split = Split(sum(panel.blocks for panel in panels), lambda *span: calls(some_blocks(panels, *span), 0, grid.size))
    cycles = cycles_for(grid.size, multiplier.cycles_per_pixel)
    reads = [x.buffer, *panel_buffers(panels), *epilogue.reads]
    return Job(
        grid.size, partial(calls, panels), reads, epilogue.writes, cycles, grain(epilogue.shape), split, by_pixel=True
    )


def lower_unpacked(lowering: Lowering, group: Group) -> None:
    assert group.head is not None
    op, (left, right, *bias) = group.head.op, group.head.inputs
    assert isinstance(op, Staged)
    a, b = (lowering.contiguous_channels(lowering.view(value)) for value in (left, right))
    builder = EpilogueBuilder(lowering, group, op.arithmetic.total)
    total = builder.total + builder.view(lowering.view(bias[0])).cast(builder.total.dtype) if bias else builder.total
    epilogue = builder.bind(op.finish(builder, total))
    leading, depth, channels = epilogue.shape[:-1], a.shape[-1], b.shape[-1]
    a = a.broadcast((*leading, depth))
    # Each row of the result finds its own matrix.
    matrices = b._replace(
        shape=(*b.shape[:-2], 1, 1)[-len(epilogue.shape) :], strides=b.strides[-len(epilogue.shape) :]
    )
    walk = Walk(epilogue, [matrices.broadcast((*leading, 1)), a])
    grid = walk.grid
    # With one row to each matrix, a run would step through the matrices.
    longest = 1 if grid.steps[-2] else grid.extents[-1]
    patch = Patch(1, 1, 0, depth, grid.steps[-1])
    pixels = min(longest, MANY_PIXELS) if sizes.is_fixed(longest) else longest
    multiplier = Multiplier(
        lowering.target, op.arithmetic, patch, walk, pixels=pixels, channels=channels, weight_stride=b.strides[-2]
    )
    b = b._replace(strides=(*b.strides[:-1], size_of(b.kind)))

    def run(at: int, count: int) -> Items:
        *_, matrix, offset = grid.offsets(at)
        row = a.ref(offset, (count, depth), (grid.steps[-1], size_of(a.kind)))
        return [item for panel in multiplier.unpacked(b, matrix) for item in multiplier.calls(panel, [row], at, count)]

    def calls(start: int, stop: int) -> Items:
        return each(start, stop, partial(run, count=1)) if longest == 1 else grid.runs(start, stop, run)

    reads = [a.buffer, b.buffer, *epilogue.reads]
    typical = sizes.estimate(channels) * sizes.estimate(depth)
    cycles = cycles_for(grid.size * channels * depth, multiplier.cycles_per_pixel / typical)
    lowering.add(Job(grid.size, calls, reads, epilogue.writes, cycles, grain(epilogue.shape), by_pixel=True))
