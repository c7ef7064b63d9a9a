"""Rewrites that move transposes towards the outputs, until they meet and cancel."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TypeVar

from neurun import ops
from neurun.ir.graph import Node
from neurun.ir.types import MAX_RANK
from neurun.ir.value import Call, Value
from neurun.passes.axes import common_factors, inverse, keeps_order
from neurun.passes.matching import is_per_channel, padded_shape
from neurun.passes.rewrite import Rewrite, Uses
from neurun.recipes.basic import reshape, transpose

T = TypeVar("T")
Permutation = tuple[int, ...]


def _permutation(value: Value) -> Permutation | None:
    call = value.producer
    return call.op.permutation if call and isinstance(call.op, ops.Transpose) else None


def _untransposed(value: Value) -> tuple[Value, Permutation] | None:
    permutation = _permutation(value)
    return (value.producer.inputs[0], permutation) if permutation and value.producer else None


def _undone(items: Sequence[T], permutation: Permutation) -> tuple[T, ...]:
    """One item for each axis after a transpose, in the order of the axes before it."""
    return tuple(items[axis] for axis in inverse(permutation))


def _worth_undoing(permutation: Permutation, inputs: Sequence[Value]) -> bool:
    """Whether the other inputs can take the same order for free.

    An image is taken channels-last at any cost: that is paid once, and otherwise at every residual connection.
    """
    rank, undo = len(permutation), inverse(permutation)
    return permutation == (0, 3, 1, 2) or all(
        x.data is not None or _permutation(x) == permutation or keeps_order(padded_shape(x, rank), undo) for x in inputs
    )


def _undo_all(permutation: Permutation, inputs: Sequence[Value]) -> list[Value]:
    rank, undo = len(permutation), inverse(permutation)
    return [transpose(reshape(x, padded_shape(x, rank)), undo) if x.rank else x for x in inputs]


def transpose_after_elementwise(op: ops.Elementwise | ops.Reinterpret, node: Node, uses: Uses) -> Value | None:
    (y,) = node.outputs
    for x in node.inputs:
        permutation = _permutation(x)
        if permutation and x.shape == y.shape and not is_per_channel(y) and _worth_undoing(permutation, node.inputs):
            return transpose(op(*_undo_all(permutation, node.inputs)), permutation)
    return None


def transpose_after_concat(op: ops.Concat, node: Node, uses: Uses) -> Value | None:
    permutation = next(filter(None, map(_permutation, node.inputs)), None)
    if not permutation or not _worth_undoing(permutation, node.inputs):
        return None
    return transpose(ops.Concat(axis=permutation[op.axis])(*_undo_all(permutation, node.inputs)), permutation)


def transpose_after_border(op: ops.Pad | ops.Slice, node: Node, uses: Uses) -> Value | None:
    if not (found := _untransposed(node.inputs[0])):
        return None
    x, permutation = found
    fields = ("amounts",) if isinstance(op, ops.Pad) else ("start", "size", "step")
    moved = op.replace(**{field: _undone(getattr(op, field), permutation) for field in fields})
    return transpose(moved(x), permutation)


def transpose_after_softmax(op: ops.Softmax, node: Node, uses: Uses) -> Value | None:
    """Not where that would take it off the last axis, which is the fast one."""
    if not (found := _untransposed(node.inputs[0])):
        return None
    x, permutation = found
    if op.axis == x.rank - 1 != permutation[op.axis]:
        return None
    return transpose(op.replace(axis=permutation[op.axis])(x), permutation)


def transpose_after_reduction(op: ops.Reduce | ops.ArgReduce, node: Node, uses: Uses) -> Value | None:
    if not (found := _untransposed(node.inputs[0])):
        return None
    x, permutation = found
    if isinstance(op, ops.ArgReduce):
        axes: Permutation = (permutation[op.axis],)
        result = op.replace(axis=axes[0])(x)
    else:
        axes = tuple(permutation[axis] for axis in op.axes)
        result = op.replace(axes=axes)(x)
    left = [axis for axis in permutation if result.rank == x.rank or axis not in axes]
    return transpose(result, [sorted(left).index(axis) for axis in left])


def transpose_after_reshape(op: ops.Reshape, node: Node, uses: Uses) -> Value | None:
    """Possible where the reshape merges only axes that were neighbours before the transpose."""
    found = _untransposed(node.inputs[0])
    if not found or not (factors := common_factors(node.inputs[0].shape, op.shape)):
        return None
    x, permutation = found
    stored = sorted(range(len(factors)), key=lambda i: permutation[factors[i].before])
    runs = [(axis, list(run)) for axis, run in itertools.groupby(stored, key=lambda i: factors[i].after)]
    order = [axis for axis, _ in runs]
    if len(set(order)) < len(order) or any(run != sorted(run) for _, run in runs):
        return None
    for axis, size in enumerate(op.shape):
        if size == 1:
            # Any place is right; this one leaves a batch axis first.
            order.insert(order.index(axis - 1) + 1 if axis else 0, axis)
    return transpose(reshape(x, [op.shape[axis] for axis in order]), inverse(order))


def merge_transposes_across_reshape(op: ops.Transpose, node: Node, uses: Uses) -> Value | None:
    (x,), (y,) = node.inputs, node.outputs
    match uses.sole_producer(x):
        case Call(op=ops.Reshape(), inputs=(between,)) if _permutation(between):
            factors = common_factors(between.shape, x.shape)
        case _:
            return None
    if not factors or len(factors) > MAX_RANK:
        return None
    order = sorted(range(len(factors)), key=lambda i: op.permutation.index(factors[i].after))
    return reshape(transpose(reshape(between, [factor.size for factor in factors]), order), y.shape)


REWRITES: list[Rewrite] = [
    transpose_after_elementwise,
    transpose_after_concat,
    transpose_after_border,
    transpose_after_softmax,
    transpose_after_reduction,
    transpose_after_reshape,
    merge_transposes_across_reshape,
]
