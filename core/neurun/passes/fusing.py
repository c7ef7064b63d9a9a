"""Rewrites that move a node into its neighbour's parameters."""

from __future__ import annotations

from neurun import ops
from neurun.compiler.rewriting import Rewrite, Uses
from neurun.ir.graph import Node
from neurun.ir.padding import Padding
from neurun.ir.value import Call, Value


def fuse_clamp(clamp: ops.Clamp, node: Node, uses: Uses) -> Value | None:
    """An operation can clamp as it stores, provided nobody needs the unclamped value."""
    (x,), (y,) = node.inputs, node.outputs
    match uses.sole_producer(x):
        case Call(op=ops.Product(clamp=None) | ops.Pool2D(clamp=None) | ops.Binary(clamp=None)) as call:
            if x.element == y.element:
                return call.op.replace(clamp=clamp.bounds)(*call.inputs, name=call.name)
    return None


def fuse_pad(conv: ops.Conv2D | ops.DepthwiseConv2D, node: Node, uses: Uses) -> Value | None:
    """Zeros around an image are a convolution's own padding."""
    match node.inputs[0].producer:
        case Call(op=ops.Pad(mode="constant", amounts=((0, 0), rows, columns, (0, 0))) as pad, inputs=(x,)):
            if pad.fill(x.type) == x.element.zero_point and x.type.size:
                amounts = (a + b for a, b in zip(conv.padding.value, (*columns, *rows), strict=True))
                return conv.replace(padding=Padding.explicit(*amounts))(x, *node.inputs[1:])
    return None


REWRITES: list[Rewrite] = [fuse_clamp, fuse_pad]
