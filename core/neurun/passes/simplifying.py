"""Rewrites that remove work."""

from __future__ import annotations

import numpy as np

from neurun import ops
from neurun.compiler.rewriting import Rewrite, Uses
from neurun.ir.graph import Node
from neurun.ir.operation import Operation
from neurun.ir.value import Call, Value, constant


def drop_empty(op: Operation, node: Node, uses: Uses) -> list[Value] | None:
    """A tensor without elements needs no computing."""
    if any(value.type.size for value in node.outputs):
        return None
    return [constant(np.empty(value.shape, value.dtype), value.element) for value in node.outputs]


def drop_identity(
    op: ops.Reshape | ops.Reinterpret | ops.Convert | ops.Broadcast | ops.Pad, node: Node, uses: Uses
) -> Value | None:
    return node.inputs[0] if node.inputs[0].type == node.outputs[0].type else None


def merge_reshapes(op: ops.Reshape, node: Node, uses: Uses) -> Value | None:
    match node.inputs[0].producer:
        case Call(op=ops.Reshape(), inputs=(x,)):
            return op(x)
    return None


REWRITES: list[Rewrite] = [drop_empty, drop_identity, merge_reshapes]
