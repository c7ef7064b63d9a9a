"""Resize: rows are blended first, then columns."""

from __future__ import annotations

import numpy as np

from neurun import ops
from neurun.formulas.expression import Formula, operand
from neurun.plugin import Declined, Group, Node
from neurun_acl_neon.codegen.builder import kind_of, size_of
from neurun_acl_neon.jobs import Invocation, Job, one_by_one
from neurun_acl_neon.kernels.mapping import Map, Strided
from neurun_acl_neon.kernels.sampling import Resample
from neurun_acl_neon.lowering.context import Lower, Lowering, stages
from neurun_acl_neon.lowering.maps import formula_cycles
from neurun_acl_neon.lowering.tails import Finish, Walk
from neurun_acl_neon.targets import Target
from neurun_acl_neon.views import View


@stages.register
def resize(op: ops.Resize, node: Node, target: Target) -> Lower | Declined:
    (source,), (result,) = node.inputs, node.outputs
    batch, height, width, channels = result.shape

    def lower(lowering: Lowering, group: Group) -> None:
        x = lowering.dense(lowering.view(source))
        rows, columns = (op.samples(source.type, axis) for axis in (0, 1))
        if op.mode == "nearest":
            finish, blend, picked = Finish(lowering, group, kind_of(source.dtype)), None, rows.first.tolist()
            ending = finish.ending(finish.total)
        else:
            x, picked = _blend_rows(lowering, op, node, x), list(range(height))
            _, blend, last_step = op.interpolation(source.type)
            finish = Finish(lowering, group, x.kind)
            ending = finish.ending(last_step(finish.total))
        offsets = [(positions * x.strides[2]).astype(np.int32) for positions in (columns.first, columns.second)]
        table, walk = View.of(np.stack([*offsets, columns.weight.view(np.int32)], axis=1)), Walk(ending)
        kernel = Resample(x.kind, width, channels, blend, walk.tail)

        def call(unit: int) -> Invocation:
            return Invocation(
                kernel, (table.ref(), x.row(unit // height, picked[unit % height]), *walk.refs(unit * width, width))
            )

        cycles = batch * height * width * (1 + -(-channels // target.lanes) * (2 + formula_cycles(ending.formula)))
        reads = [x.buffer, *ending.reads]
        lowering.add(Job(batch * height, one_by_one(call), reads, ending.writes, cycles, 1))

    return lower if 8 * source.shape[2] * channels < 2**31 else Declined("a row is too long")


def _blend_rows(lowering: Lowering, op: ops.Resize, node: Node, x: View) -> View:
    source = node.inputs[0].type
    enter, blend, _ = op.interpolation(source)
    rows, (batch, _, width, channels), height = op.samples(source, 0), x.shape, op.size[0]
    blended, weights = View.allocate((batch, height, width, channels), kind_of(blend.dtype)), View.of(rows.weight)
    formula = Formula.of(blend(enter(operand(0, source.dtype)), enter(operand(1, source.dtype)), operand(2, "float32")))
    arrays = (*(Strided(view.kind, (0, size_of(view.kind))) for view in (blended, x, x)), Strided("f4", (0, 0)))
    kernel = Map(formula, (width * channels,), arrays)

    def call(unit: int) -> Invocation:
        image, row = divmod(unit, height)
        sides = x.row(image, int(rows.first[row])), x.row(image, int(rows.second[row]))
        return Invocation(kernel, (1, blended.row(image, row), *sides, weights.ref(4 * row, ())))

    cycles = blended.size / lowering.target.lanes * formula_cycles(formula)
    lowering.add(Job(batch * height, one_by_one(call), [x.buffer], [blended.buffer], cycles, 1))
    return blended
