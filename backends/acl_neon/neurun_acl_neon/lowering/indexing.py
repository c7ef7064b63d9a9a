"""Gathers, scatters and non-maximum suppression."""

from __future__ import annotations

import math

from neurun import ops
from neurun.plugin import Declined, Group, Node
from neurun_acl_neon.codegen.builder import size_of
from neurun_acl_neon.jobs import Invocation, Job, one_by_one
from neurun_acl_neon.kernels.sampling import IndexedCopy, Suppression
from neurun_acl_neon.lowering.context import Lower, Lowering, stages
from neurun_acl_neon.targets import Target
from neurun_acl_neon.views import Ref, View


def _add_copies(
    lowering: Lowering, node: Node, kernel: IndexedCopy, packed: View, indexed: View, batch: int, outer: int
) -> None:
    indices = lowering.dense(lowering.view(node.inputs[1]))
    lowering.checked.append(node)
    fault = Ref(lowering.fault, 0, 0, 0), len(lowering.checked)

    def call(unit: int) -> Invocation:
        shares = (view.ref(unit * view.size * size_of(view.kind) // batch, ()) for view in (packed, indexed, indices))
        return Invocation(kernel, (outer, *shares, *fault))

    source, written = (packed, indexed) if kernel.scatter else (indexed, packed)
    cycles = batch * outer * kernel.picks * (3 + kernel.size / 32)
    reads = [source.buffer, indices.buffer]
    lowering.add(Job(batch, one_by_one(call), reads, [written.buffer], cycles))


@stages.register
def gather(op: ops.Gather | ops.GatherND, node: Node, target: Target) -> Lower:
    def lower(lowering: Lowering, group: Group) -> None:
        source, indices = node.inputs
        first, count, shared = (op.axis, 1, op.batch_dims) if isinstance(op, ops.Gather) else (0, indices.shape[-1], 0)
        x, batch = lowering.dense(lowering.view(source)), math.prod(source.shape[:shared])
        size = math.prod(source.shape[first + count :]) * size_of(x.kind)
        picks = indices.type.size // (batch * count)
        kernel = IndexedCopy(f"i{indices.dtype.itemsize}", source.shape[first : first + count], op.wrap, picks, size)
        _add_copies(
            lowering,
            node,
            kernel,
            lowering.output(node.outputs[0], dense=True),
            x,
            batch,
            math.prod(source.shape[shared:first]),
        )

    return lower


@stages.register
def scatter(op: ops.ScatterND, node: Node, target: Target) -> Lower | Declined:
    def lower(lowering: Lowering, group: Group) -> None:
        source, indices, updates = node.inputs
        result, count = lowering.output(node.outputs[0], dense=True), indices.shape[-1]
        lowering.copy_into(result, lowering.view(source))
        size = math.prod(source.shape[count:]) * size_of(result.kind)
        kernel = IndexedCopy(
            f"i{indices.dtype.itemsize}", source.shape[:count], op.wrap, indices.type.size // count, size, True
        )
        _add_copies(lowering, node, kernel, lowering.dense(lowering.view(updates)), result, 1, 1)

    return lower if op.combine == "replace" else Declined(f"a scatter that combines by {op.combine} is not implemented")


@stages.register
def suppress(op: ops.NonMaxSuppression, node: Node, target: Target) -> Lower | Declined:
    def lower(lowering: Lowering, group: Group) -> None:
        boxes = lowering.dense(lowering.view(node.inputs[0]).transposed((1, 0)))
        scores = lowering.dense(lowering.view(node.inputs[1]))
        positions, counts = (lowering.output(value, dense=True) for value in node.outputs)
        left = View.allocate(scores.shape, "f4")
        rows, length = scores.shape
        kernel = Suppression(length, op.limit, op.score_threshold, op.suppresses())

        def call(row: int) -> Invocation:
            shares = (view.ref(4 * row * view.size // rows, ()) for view in (positions, counts, scores, left))
            return Invocation(kernel, (*shares, boxes.ref()))

        cycles = scores.size / target.lanes * 16 * min(op.limit, 10)
        reads, writes = [boxes.buffer, scores.buffer], [positions.buffer, counts.buffer, left.buffer]
        lowering.add(Job(rows, one_by_one(call), reads, writes, cycles))

    return lower if op.limit else Declined("the limit is 0")
