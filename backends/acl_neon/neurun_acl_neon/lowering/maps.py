"""Jobs that apply a formula to strided views, or transpose one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache, lru_cache, partial

from neurun.formulas.expression import Formula
from neurun.plugin import sizes
from neurun_acl_neon.codegen.builder import size_of
from neurun_acl_neon.codegen.simplify import simplified
from neurun_acl_neon.jobs import Invocation, Items, Job, cycles_for
from neurun_acl_neon.kernels.mapping import Map, Strided, Transposition
from neurun_acl_neon.lowering.grid import Grid
from neurun_acl_neon.targets import Target
from neurun_acl_neon.views import View, collapse, grain


@lru_cache(maxsize=1024)
def formula_cycles(formula: Formula) -> float:
    """For one vector."""
    slow = {"const": 0, "operand": 1, "div": 12, "sqrt": 16, "lookup": 8, "sin": 600, "cos": 600, "pow": 900}
    return sum(slow.get(term.primitive, 1) for term in simplified(formula).terms) / 3


# A call should cover about this many elements, so shorter lines of pixels are walked inside the kernel.
_ELEMENTS_PER_CALL = 2048


def map_job(formula: Formula, output: View, operands: Sequence[View], target: Target) -> Job:
    views = [view if view.shape else view.broadcast((1,)) for view in (output, *operands)]
    shape = views[0].shape
    pixels = Grid(views, len(shape) - 1)
    extents, outer = [*pixels.extents, shape[-1]], len(pixels.extents)
    while outer > 1 and sizes.estimate(math.prod(extents[outer - 1 :])) < _ELEMENTS_PER_CALL:
        outer -= 1
    merged = [
        View(*view[:2], tuple(extents), (*own, view.strides[-1]), view.kind)
        for own, view in zip(pixels.strides, views, strict=True)
    ]
    grid, inner = Grid(merged, outer), extents[outer:]
    strides = [[step, *view.strides[outer:]] for step, view in zip(grid.steps, merged, strict=True)]

    @cache
    def kernel_for(count: int) -> tuple[Map, int]:
        extents, steps = collapse([count, *inner], strides)
        if not extents or steps[0][-1] != size_of(output.kind):
            extents, steps = [*extents, 1], [[*own, size_of(output.kind)] for own in steps]
        # The outermost axis is a run-time count, unless the kernel needs it to fill vectors.
        if len(extents) == 1 or sizes.estimate(math.prod(extents[1:])) < 2 * target.lanes:
            extents, steps = [1, *extents], [[0, *own] for own in steps]
        arrays = tuple(Strided(view.kind, tuple(own)) for view, own in zip(views, steps, strict=True))
        return Map(formula, tuple(extents[1:]), arrays), extents[0]

    def run(position: int, count: int) -> Items:
        kernel, outermost = kernel_for(count)
        refs = map(View.ref, views, grid.offsets(position), [(count, *inner)] * len(views), strides)
        return [Invocation(kernel, (outermost, *refs))]

    stretch = sizes.estimate(math.prod(collapse(shape, [view.strides for view in views])[0][-1:]))
    widest = max(term.dtype.itemsize for term in formula.terms)
    cycles = cycles_for(output.size, max(widest / target.vector_bytes, 0.5 / stretch) * (formula_cycles(formula) + 1))
    # The margin of a padded image is narrow, but goes with the image's rows.
    row = shape[2] if len(shape) == 4 and sizes.estimate(shape[2]) < 4 else grain(shape)
    step = sizes.exact_quotient(row, math.prod(inner[:-1])) or 1
    reads = [view.buffer for view in operands]
    return Job(grid.size, partial(grid.runs, body=run), reads, [output.buffer], cycles, step, by_pixel=len(inner) == 1)


def transposition_job(output: View, source: View, target: Target) -> Job | None:
    """None unless the source is contiguous along another axis than the output, and both are long enough."""
    extents, (writes, reads) = collapse(output.shape, [output.strides, source.strides])
    size = size_of(output.kind)
    if len(extents) < 2 or writes[-1] != size or size not in reads[:-1] or size > 4 or not reads[-1]:
        return None
    across = reads.index(size)
    if min(map(sizes.estimate, (extents[across], extents[-1]))) <= 4:
        return None
    order = [*(axis for axis in range(len(extents) - 1) if axis != across), across, len(extents) - 1]
    views = [
        view._replace(shape=tuple(extents), strides=tuple(own)).transposed(order)
        for view, own in ((output, writes), (source, reads))
    ]
    grid = Grid(views, len(order) - 2)
    strides = [(step, *view.strides[-2:]) for step, view in zip(grid.steps, views, strict=True)]
    kernel = Transposition(output.kind, extents[across], extents[-1], strides[0][:2], strides[1][::2])

    def run(at: int, count: int) -> Items:
        refs = map(View.ref, views, grid.offsets(at), [(count, *views[0].shape[-2:])] * 2, strides)
        return [Invocation(kernel, (count, *refs))]

    cycles = cycles_for(output.size, 3 / target.lanes)
    return Job(grid.size, partial(grid.runs, body=run), [source.buffer], [output.buffer], cycles)
