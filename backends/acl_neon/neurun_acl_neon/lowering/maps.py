"""Jobs that apply a formula to strided views, or transpose one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache

from neurun.formulas.expression import Formula
from neurun_acl_neon.codegen.builder import size_of
from neurun_acl_neon.codegen.simplify import simplified
from neurun_acl_neon.jobs import Invocation, Job
from neurun_acl_neon.kernels.mapping import Map, Strided, Transposition
from neurun_acl_neon.targets import Target
from neurun_acl_neon.views import Grid, View, collapse, grain


@lru_cache(maxsize=1024)
def formula_cycles(formula: Formula) -> float:
    """For one vector."""
    slow = {"const": 0, "operand": 1, "div": 12, "sqrt": 16, "lookup": 8, "sin": 600, "cos": 600, "pow": 900}
    return sum(slow.get(term.primitive, 1) for term in simplified(formula).terms) / 3


def map_job(formula: Formula, output: View, operands: Sequence[View], target: Target) -> Job:
    views = [view if view.shape else view.broadcast((1,)) for view in (output, *operands)]
    shape = views[0].shape
    grid = Grid(views, len(shape) - 1)
    shaped: dict[tuple[int, ...], tuple[Map, int, list[list[int]]]] = {}

    def describe(box: Sequence[int]) -> tuple[Map, int, list[list[int]]]:
        strides = [
            [*own[len(own) - len(box) :], view.strides[-1]] for own, view in zip(grid.strides, views, strict=True)
        ]
        extents, steps = collapse([*box, shape[-1]], strides)
        if not extents or steps[0][-1] != size_of(output.kind):
            extents, steps = [*extents, 1], [[*own, size_of(output.kind)] for own in steps]
        # The outermost axis is a run-time count, unless the kernel needs it to fill vectors.
        if len(extents) == 1 or math.prod(extents[1:]) < 2 * target.lanes:
            extents, steps = [1, *extents], [[0, *own] for own in steps]
        arrays = tuple(Strided(view.kind, tuple(own)) for view, own in zip(views, steps, strict=True))
        return Map(formula, tuple(extents[1:]), arrays), extents[0], strides

    def calls(start: int, stop: int) -> list[Invocation]:
        result = []
        for position, box in grid.boxes(start, stop):
            key = (*box, shape[-1])
            kernel, count, strides = shaped.get(key) or shaped.setdefault(key, describe(box))
            refs = map(View.ref, views, grid.offsets(position), [key] * len(views), strides)
            result.append(Invocation(kernel, (count, *refs)))
        return result

    stretch = math.prod(collapse(shape, [view.strides for view in views])[0][-1:])
    widest = max(term.dtype.itemsize for term in formula.terms)
    cycles = output.size * max(widest / target.vector_bytes, 0.5 / stretch) * (formula_cycles(formula) + 1)
    # The margin of a padded image is narrow, but goes with the image's rows.
    step = shape[2] if len(shape) == 4 and shape[2] < 4 else grain(shape)
    return Job(grid.size, calls, [view.buffer for view in operands], [output.buffer], cycles, step, by_pixel=True)


def transposition_job(output: View, source: View, target: Target) -> Job | None:
    """None unless the source is contiguous along another axis than the output, and both are long enough."""
    extents, (writes, reads) = collapse(output.shape, [output.strides, source.strides])
    size = size_of(output.kind)
    if len(extents) < 2 or writes[-1] != size or size not in reads[:-1] or size > 4 or not reads[-1]:
        return None
    across = reads.index(size)
    if min(extents[across], extents[-1]) <= 4:
        return None
    order = [*(axis for axis in range(len(extents) - 1) if axis != across), across, len(extents) - 1]
    views = [
        view._replace(shape=tuple(extents), strides=tuple(own)).transposed(order)
        for view, own in ((output, writes), (source, reads))
    ]
    grid = Grid(views, len(order) - 2)
    strides = [(step, *view.strides[-2:]) for step, view in zip(grid.steps, views, strict=True)]
    kernel = Transposition(output.kind, extents[across], extents[-1], strides[0][:2], strides[1][::2])

    def calls(start: int, stop: int) -> list[Invocation]:
        return [
            Invocation(
                kernel, (count, *map(View.ref, views, grid.offsets(at), [(count, *views[0].shape[-2:])] * 2, strides))
            )
            for at, count in grid.runs(start, stop)
        ]

    return Job(grid.size, calls, [source.buffer], [output.buffer], 3 * output.size / target.lanes)
