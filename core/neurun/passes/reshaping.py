"""Rewrites that move reshapes out from between a node and the elementwise work that it could fuse with."""

from __future__ import annotations

from collections.abc import Sequence

from neurun import ops
from neurun.ir.graph import Node
from neurun.ir.types import Shape
from neurun.ir.value import Call, Value
from neurun.passes.axes import common_factors
from neurun.passes.matching import is_per_channel, padded_shape, unreshaped
from neurun.passes.rewrite import Rewrite, Uses
from neurun.recipes.basic import reshape

_MOVEMENTS = (ops.Transpose, ops.Slice, ops.Concat, ops.Gather, ops.Pad)


def reshape_after_elementwise(op: ops.Elementwise | ops.Reinterpret, node: Node, uses: Uses) -> Value | None:
    """The work takes the shape of the input that is computed last, since only that one can fuse with it."""
    (y,) = node.outputs
    whole = [unreshaped(x) for x in node.inputs if x.producer and x.type.size == y.type.size]
    latest = max(whole, key=lambda x: x.producer.serial if x.producer else -1, default=None)
    if latest is None or latest in node.inputs or latest.shape == y.shape or is_per_channel(y):
        return None
    if not latest.producer or isinstance(latest.producer.op, _MOVEMENTS) or node.inputs[0].rank > y.rank:
        return None
    inputs = []
    for x in node.inputs:
        shape = _broadcast_shape(padded_shape(x, y.rank), y.shape, latest.shape) if x.rank else ()
        if shape is None:
            return None
        inputs.append(reshape(x, shape))
    return reshape(op(*inputs), y.shape)


def _broadcast_shape(shape: Shape, before: Shape, after: Shape) -> Sequence[int] | None:
    """The shape that broadcasts to `after` as `shape` does to `before`, if there is one."""
    if shape == before:
        return after
    if all(size == 1 for size in shape):
        return ()
    if not (factors := common_factors(before, after)):
        return None
    result = [1] * len(after)
    for factor in factors:
        if shape[factor.before] != 1:
            result[factor.after] *= factor.size
    return result if all(size in (1, whole) for size, whole in zip(result, after, strict=True)) else None


def split_batch_before_matmul(op: ops.Reshape, node: Node, uses: Uses) -> Value | None:
    """Attention often multiplies with its heads merged into the batch, but masks with them apart."""
    (x,), (y,) = node.inputs, node.outputs
    match uses.sole_producer(x):
        case Call(op=ops.MatMul() as matmul, inputs=factors, name=name) if _splits_batch(x, y, factors):
            return matmul(*(reshape(factor, y.shape[:-2] + factor.shape[-2:]) for factor in factors), name=name)
    return None


def merge_batch_after_matmul(op: ops.MatMul, node: Node, uses: Uses) -> Value | None:
    (a, b), (y,) = node.inputs, node.outputs
    source = unreshaped(a)
    if not _splits_batch(a, source, node.inputs):
        return None
    return reshape(op(source, reshape(b, source.shape[:-2] + b.shape[-2:])), y.shape)


def _splits_batch(merged: Value, split: Value, factors: Sequence[Value]) -> bool:
    alike = all(factor.shape[:-2] == merged.shape[:-2] and not is_per_channel(factor) for factor in factors)
    return alike and split.rank > merged.rank > 2 and split.shape[-2:] == merged.shape[-2:]


REWRITES: list[Rewrite] = [reshape_after_elementwise, split_batch_before_matmul, merge_batch_after_matmul]
