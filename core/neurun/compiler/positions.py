"""Where an operation mixes the positions along an axis, and so would let padding reach real results."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from neurun import ops
from neurun.ir.graph import Node
from neurun.ir.types import Array

Axes = tuple[int, ...]


class Mask(NamedTuple):
    """Input `position` must hold `filler` in the padding of `axes`."""

    position: int
    axes: Axes
    filler: float


class Unsafe(Exception):
    """Padding might change a result."""


def require(condition: object) -> None:
    if not condition:
        raise Unsafe


def needed_masks(node: Node, axes: Sequence[Axes], shortest: int) -> list[Mask]:
    """What keeps padding from reaching the real positions. `axes` are the padded ones of each input and output."""
    op, x, y = node.op, node.inputs[0], node.outputs[0]
    own, *others, result = axes
    require(type(op).__module__.startswith(ops.__name__))  # A plugin's subclass may compute anything.
    match op:
        case ops.Elementwise() | ops.Transpose() | ops.Broadcast() | ops.Reinterpret():
            pass
        case ops.Reshape():
            require([math.prod(x.shape[:axis]) for axis in own] == [math.prod(y.shape[:axis]) for axis in result])
        case ops.Slice():
            require(all((op.start[axis], op.step[axis]) == (0, 1) for axis in own + result))
        case ops.Concat():
            require(op.axis not in result)
        case ops.CumSum():
            require(op.axis not in own or not op.reverse)
        case ops.FullyConnected() | ops.LayerNorm():
            require(x.rank - 1 not in own and not any(others))
        case ops.MatMul():
            if x.rank - 1 in own:
                return [Mask(0, (x.rank - 1,), 0), Mask(1, (node.inputs[1].rank - 2,), 0)]
        case ops.Softmax():
            if op.axis in own:
                require(x.dtype.kind == "f" and op.beta > 0)
                return [Mask(0, (op.axis,), -math.inf)]
        case ops.Reduce():
            if mixed := tuple(axis for axis in own if axis in op.axes):
                require(op.function != "mean" and not x.quantization)
                return [Mask(0, mixed, op.accumulation(x.type, y.type).initial)]
        case ops.Gather() | ops.GatherND():
            indices, picks = node.inputs[1], others[0]
            if indices.data is None:
                require(not own or (isinstance(op, ops.Gather) and op.axis not in own))
                return [Mask(1, picks, 0)] if picks else []
            columns = {op.axis: indices.data} if isinstance(op, ops.Gather) else _coordinates(indices.data)
            require(all(_stay_real(columns[axis], picks, shortest) for axis in own if axis in columns))
        case _:
            raise Unsafe
    return []


def _coordinates(indices: Array) -> dict[int, Array]:
    return dict(enumerate(np.moveaxis(indices, -1, 0)))


def _stay_real(indices: Array, padded: Axes, shortest: int) -> bool:
    """Whether none leads from a real position into the padding: each is small, or looks no further than itself."""
    furthest = np.maximum(np.indices(indices.shape, sparse=True)[padded[0]] if padded else 0, shortest - 1)
    return bool(((indices >= 0) & (indices <= furthest)).all())
