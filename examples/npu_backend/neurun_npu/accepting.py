"""Which nodes the chip can run. Accepting is a promise, so every limit of the hardware stands here."""

from __future__ import annotations

import math

import numpy as np

from neurun import Graph, ops
from neurun.plugin import Backend, Buffers, Declined, Node, Stage, StageGenerator, Step

stages = StageGenerator[Backend]()

_MOST_POOLED = 1 << 15


def _accepted(node: Node, backend: Backend) -> Stage | Declined:
    """The limits that all operations share. A product's weights and bias are not tensors on the chip."""
    for value in (*(node.inputs[:1] if isinstance(node.op, ops.Product) else node.inputs), *node.outputs):
        if value.dtype != np.int8 or not value.quantization or value.quantization.axis is not None:
            return Declined(f"the chip has no {value.element}", remedy="quantize the model to int8")
        if value.rank > 4 or not value.type.size:
            return Declined(f"the chip cannot hold {value.type}")

    def alone(buffers: Buffers) -> Step:
        """The node as a partition of its own. The core has no need of it, since `fuse` takes every partition."""
        stage = backend.fuse(Graph([x for x in dict.fromkeys(node.inputs) if x.data is None], node.outputs))
        assert stage
        return stage(buffers)

    return alone


@stages.register
def product(
    op: ops.Conv2D | ops.DepthwiseConv2D | ops.FullyConnected, node: Node, backend: Backend
) -> Stage | Declined:
    x, weights, *bias = node.inputs
    if any(value.data is None for value in (weights, *bias)):
        return Declined("the weights and the bias are compiled into the program, so they must be constants")
    if weights.dtype != np.int8 or not weights.type.size:
        return Declined(f"the chip has no weights of {weights.type}")
    if weights.shape[-1] != x.shape[-1]:
        return Declined("groups and depth multipliers are not implemented")
    terms = weights.type.size // node.outputs[0].shape[-1]
    if terms * 255 * 255 + max((np.abs(b.known().astype(float)).max() for b in bias), default=0) >= 1 << 31:
        return Declined("the sum may not fit the 32-bit accumulator")
    return _accepted(node, backend)


@stages.register
def pool(op: ops.AvgPool2D | ops.MaxPool2D, node: Node, backend: Backend) -> Stage | Declined:
    return _accepted(node, backend) if math.prod(op.kernel) <= _MOST_POOLED else Declined("the window is too large")


@stages.register
def reduce(op: ops.Reduce, node: Node, backend: Backend) -> Stage | Declined:
    shape = node.inputs[0].shape
    if (op.function, op.axes, len(shape)) != ("mean", (1, 2), 4) or shape[1] * shape[2] > _MOST_POOLED:
        return Declined(f"only the mean of an image of up to {_MOST_POOLED} pixels is implemented")
    return _accepted(node, backend)


@stages.register
def binary(op: ops.Binary, node: Node, backend: Backend) -> Stage | Declined:
    return _accepted(node, backend) if op.function in ("add", "mul") else Declined(f"the chip has no {op.function}")


@stages.register
def other(op: ops.Clamp | ops.Concat | ops.Reshape, node: Node, backend: Backend) -> Stage | Declined:
    return _accepted(node, backend)
