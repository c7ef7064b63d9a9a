import numpy as np

from neurun import ops
from neurun.plugin import Array, Node
from neurun_cpu.staging import kernel


@kernel
def view(op: ops.Reshape | ops.Reinterpret, node: Node, x: Array) -> Array:
    return x.reshape(-1).view(node.outputs[0].dtype).reshape(node.outputs[0].shape)


@kernel
def transpose(op: ops.Transpose, node: Node, x: Array) -> Array:
    return x.transpose(op.permutation)


@kernel
def slice_(op: ops.Slice, node: Node, x: Array) -> Array:
    onwards = x[tuple(slice(start, None, step) for start, step in zip(op.start, op.step, strict=True))]
    return onwards[tuple(map(slice, op.size))]


@kernel
def broadcast(op: ops.Broadcast, node: Node, x: Array) -> Array:
    return np.broadcast_to(x, op.shape)


@kernel
def concat(op: ops.Concat, node: Node, *arrays: Array) -> Array:
    return np.concatenate(arrays, op.axis)


@kernel
def pad(op: ops.Pad, node: Node, x: Array) -> Array:
    if not x.ndim:
        return x
    if op.mode == "constant":
        return np.pad(x, op.amounts, constant_values=op.fill(node.inputs[0].type))
    return np.pad(x, op.amounts, op.mode)
