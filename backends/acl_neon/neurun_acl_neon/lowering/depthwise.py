"""Windows over single channels: depthwise convolution and pooling."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from neurun import ops
from neurun.formulas.expression import Formula, operand
from neurun.plugin import Accumulation, Array, Declined, Group, Node, aligned_bytes, derive, sizes
from neurun_acl_neon.codegen.builder import kind_of
from neurun_acl_neon.jobs import Invocation, Job, cycles_for, one_by_one
from neurun_acl_neon.kernels.window import Depthwise, Pool, Sweep, WindowKernel
from neurun_acl_neon.lowering.along_axes import add_reduction
from neurun_acl_neon.lowering.context import Lower, Lowering, stages
from neurun_acl_neon.lowering.epilogues import BoundEpilogue, EpilogueBuilder, Walk
from neurun_acl_neon.lowering.grid import image_and_row
from neurun_acl_neon.lowering.maps import formula_cycles
from neurun_acl_neon.lowering.matrices import forward_rows
from neurun_acl_neon.lowering.quantized_arithmetic import Filters, refusal, staged_product, steps_fit_int16
from neurun_acl_neon.targets import Arithmetic, Target
from neurun_acl_neon.views import View

# Taps along a row, and pixels that reach into the padding, are unrolled.
_MOST_UNROLLED = 16384


def _oversized(op: ops.Windowed, node: Node) -> Declined | None:
    rows, taps = op.taps(*(value.type for value in node.inputs))
    edges = 2
    if sizes.is_fixed(*op.padding.value, node.outputs[0].shape[2]):
        edges = min((op.padding.value.left + op.padding.value.right) // op.stride[1] + 2, node.outputs[0].shape[2])
    if max(edges * taps, rows) > _MOST_UNROLLED:
        return Declined(f"a window of {rows} by {taps} with this padding is too large")
    return None


def _sweep(op: ops.Windowed, x: View, taps: tuple[int, int], outputs: int, lanes: int) -> Sweep:
    _, _, width, channels = x.shape
    channels, taps = int(channels), (int(taps[0]), int(taps[1]))
    return Sweep(
        x.kind,
        channels,
        x.strides[2],
        width,
        outputs,
        *taps,
        op.stride[1],
        op.dilation[1],
        op.padding.value.left,
        lanes,
    )


def _add_rows(
    lowering: Lowering, op: ops.Windowed, kernel: WindowKernel, x: View, weights: View, epilogue: BoundEpilogue
) -> None:
    batch, height, width, _ = epilogue.shape
    sweep, walk, lanes, channels = kernel.sweep, Walk(epilogue), lowering.target.lanes, kernel.sweep.channels
    packed, padding = weights.ref(), op.padding.value
    outside = lowering.padding_row(x, kernel.fill) if padding.top or padding.bottom else None

    def call(unit: int) -> Invocation:
        image, row = image_and_row(unit, batch, height)
        wanted = (row * op.stride[0] + tap * op.dilation[0] - op.padding.value.top for tap in range(sweep.rows))
        return Invocation(kernel, (packed, *x.rows(image, wanted, outside), *walk.refs(unit * width, width)))

    vectors = -(-channels // lanes) / sweep.together(walk.epilogue)
    cycles = cycles_for(
        batch * height * width, vectors * (sweep.rows * sweep.taps / 2 + formula_cycles(epilogue.formula))
    )
    reads = [x.buffer, weights.buffer, *epilogue.reads]
    lowering.add(
        Job(
            batch * height,
            one_by_one(call),
            reads,
            epilogue.writes,
            cycles,
            1,
            reach=(sweep.rows - 1) * op.dilation[0] + 1,
        )
    )


@stages.register
def depthwise(op: ops.DepthwiseConv2D, node: Node, target: Target) -> Lower | Declined:
    return refusal(node) or _oversized(op, node) or _lower_depthwise


def _channels_at_a_time(target: Target, arithmetic: Arithmetic, channels: int) -> int:
    """Arm loads and stores eight bytes, or two vectors, in one instruction, but four bytes only into a lane.

    With VBMI, two vectors' rows take fewer shuffles to interleave than one's do twice.
    """
    double = 2 * target.lanes
    wastes_little = channels % double == 0 or channels > 4 * double
    is_quicker = target.family == "arm" or ("avx512vbmi" in target.features and arithmetic == target.byte_dot)
    return double if is_quicker and arithmetic.total != "f8" and wastes_little else target.lanes


def _lower_depthwise(lowering: Lowering, group: Group) -> None:
    staged, source, filters = staged_product(group)
    op, arithmetic = staged.product, staged.arithmetic
    lanes = _channels_at_a_time(lowering.target, arithmetic, len(filters.bias))
    assert isinstance(op, ops.DepthwiseConv2D)
    zero_point = source.element.zero_point
    planes = 2 if arithmetic.depth > 1 and not filters.fits("i1") else 1
    recipe = ("depthwise", arithmetic, lanes, filters.key, zero_point)
    packed = derive(recipe, filters.sources, lambda: _pack(filters, arithmetic, planes, zero_point, lanes))
    x, builder = forward_rows(lowering, lowering.view(source)), EpilogueBuilder(lowering, group, arithmetic.total)
    epilogue = builder.bind(staged.finish(builder))
    sweep = _sweep(op, x, op.taps(*staged.types), epilogue.shape[2], lanes)
    bounded = replace(Walk(epilogue).epilogue, steps_fit_int16=steps_fit_int16(lowering.target, staged, filters))
    _add_rows(lowering, op, Depthwise(sweep, bounded, zero_point, arithmetic, planes), x, View.of(packed), epilogue)


def _pack(filters: Filters, arithmetic: Arithmetic, planes: int, zero_point: int, lanes: int) -> Array:
    centered = filters.centered[:, 0]
    channels, rows, taps = centered.shape
    bias = filters.folded_bias(centered, zero_point).astype(arithmetic.total)
    if arithmetic.depth > 1:
        first = np.clip(centered, -128, 127)
        split = np.stack([first, centered - first][:planes], axis=-1).astype(np.int8)
        grouped = np.pad(split, ((0, 0), (0, -rows % 4), (0, 0), (0, 0))).reshape(channels, -1, 4, taps * planes)
        centered = np.ascontiguousarray(grouped.transpose(0, 1, 3, 2)).view(np.int32)
    table = np.concatenate([bias[:, None], centered.reshape(channels, -1).astype(arithmetic.total)], axis=1)
    starts = np.minimum(np.arange(0, channels, lanes), max(channels - lanes, 0))
    vectors = table[(starts[:, None] + np.arange(lanes)) % channels].transpose(0, 2, 1)
    packed = aligned_bytes(vectors.nbytes).view(arithmetic.total).reshape(vectors.shape)
    packed[...] = vectors
    return packed


def _factors(lowering: Lowering, op: ops.Pool2D, fold: Accumulation, node: Node) -> View:
    """For each pixel of the output, as [rows, columns, 1]."""
    (x,), (y,), padding = node.inputs, node.outputs, op.padding.value
    if not any(padding):
        return lowering.tabulated(fold.factor(), (), op.kernel[0] * op.kernel[1])
    formula = Formula.of(fold.factor()(op.count()(*(operand(i, "int64") for i in range(6)))))
    table = lowering.tabulated(formula, y.shape[1:3], *x.shape[1:3], padding.top, padding.left)
    return lowering.reshaped(table, (*table.shape, 1))


def _covers_image(op: ops.Pool2D, node: Node) -> bool:
    (x,), (y,) = node.inputs, node.outputs
    is_single = y.shape[1:3] == (1, 1) and sizes.is_fixed(*x.shape[1:3], *op.padding.value)
    return is_single and int(op.counts(x.type, y.type)[0, 0]) == x.shape[1] * x.shape[2]


@stages.register
def pool(op: ops.Pool2D, node: Node, target: Target) -> Lower | Declined:
    (source,), (result,) = node.inputs, node.outputs

    def lower_whole(lowering: Lowering, group: Group) -> None:
        add_reduction(lowering, group, op.accumulation(source.type, result.type), (1, 2))

    def lower(lowering: Lowering, group: Group) -> None:
        fold = op.accumulation(source.type, result.type)
        x = forward_rows(lowering, lowering.view(group.inputs[0]))
        builder = EpilogueBuilder(lowering, group, kind_of(fold.enter.dtype))
        total = builder.total
        factor = builder.table(_factors(lowering, op, fold, node)) if fold.combine == "add" else total
        epilogue = builder.bind(fold.finish(total, factor))
        fill = source.element.zero_point if fold.combine == "add" else fold.initial
        sweep = _sweep(op, x, op.kernel, result.shape[2], lowering.target.lanes)
        kernel = Pool(sweep, Walk(epilogue).epilogue, fill, fold.enter, fold.combine, fold.initial)
        _add_rows(lowering, op, kernel, x, View.of(np.zeros(1, np.uint8)), epilogue)

    return lower_whole if _covers_image(op, node) else _oversized(op, node) or lower
