"""Operations that only change the view, concatenation, and elementwise groups."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from neurun import ops
from neurun.plugin import Declined, Group, Node, SizeTensor, Value
from neurun_acl_neon.lowering.context import Lower, Lowering, stages, stored_kind
from neurun_acl_neon.targets import Target
from neurun_acl_neon.views import View, dense_strides


@stages.register
def elementwise(op: ops.Elementwise, node: Node, target: Target) -> Lower | Declined:
    if any(value.dtype == "float64" for value in node.inputs):
        terms = op.formula(*(value.type for value in node.inputs)).terms
        if any(term.primitive in ("sigmoid", "erf") or term.dtype == "float16" for term in terms):
            return Declined("this function of float64 is not implemented", remedy="use float32")
    return lower_elementwise


def lower_elementwise(lowering: Lowering, group: Group) -> None:
    assert group.formula is not None
    lowering.map(group.formula, lowering.output(group.outputs[0]), [lowering.view(value) for value in group.operands])


def same_bytes(view: View, value: Value) -> View | None:
    """`view` with the shape and kind of `value`, if strides can express it."""
    if value.type.size == view.size:
        return view._replace(kind=stored_kind(value)).reshaped(value.shape)
    kind = stored_kind(value)
    return (
        View(view.buffer, view.offset, value.shape, dense_strides(value.shape, kind), kind) if view.is_dense else None
    )


@stages.register
def restride(
    op: ops.Reshape | ops.Reinterpret | ops.Transpose | ops.Slice | ops.Broadcast, node: Node, target: Target
) -> Lower:
    def lower(lowering: Lowering, group: Group) -> None:
        view, (result,) = lowering.view(node.inputs[0]), node.outputs
        match op:
            case ops.Transpose():
                view = view.transposed(op.permutation)
            case ops.Slice():
                for axis, cut in enumerate(zip(op.start, op.size, op.step, strict=True)):
                    view = view.sliced(axis, *cut)
            case ops.Broadcast():
                view = view.broadcast(op.shape)
            case _:
                view = same_bytes(view, result) or _rearranged(lowering, view, node)
        lowering.views[result] = view

    return lower


def _rearranged(lowering: Lowering, view: View, node: Node) -> View:
    result = lowering.output(node.outputs[0], dense=True)
    place = same_bytes(result, node.inputs[0])
    assert place is not None
    lowering.copy_into(place, view)
    return result


def concatenated_parts(op: ops.Concat, node: Node, whole: View) -> Iterator[tuple[Value, View]]:
    starts = itertools.accumulate((value.shape[op.axis] for value in node.inputs), initial=0)
    for value, start in zip(node.inputs, starts, strict=False):
        if value.type.size:
            yield value, whole.sliced(op.axis, start, value.shape[op.axis])


@stages.register
def concatenate(op: ops.Concat | ops.Pad, node: Node, target: Target) -> Lower:
    """A Pad has become concatenations by the time it is lowered."""

    def lower(lowering: Lowering, group: Group) -> None:
        assert isinstance(op, ops.Concat)
        whole = lowering.views[node.outputs[0]] = lowering.destinations[node.outputs[0]]
        for value, place in concatenated_parts(op, node, whole):
            lowering.copy_into(place, lowering.view(value))

    return lower


@stages.register
def size_tensor(op: SizeTensor, node: Node, target: Target) -> Lower:
    def lower(lowering: Lowering, group: Group) -> None:
        (result,) = node.outputs
        lowering.views[result] = lowering.sizes(op.sizes, result.shape, stored_kind(result))

    return lower
