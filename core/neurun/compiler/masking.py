"""Making one graph serve a range of lengths, by padding its inputs and masking wherever positions mix.

The model is specialized at both ends of the range. If the two records agree step by step, and the length is only
ever moved about or used in affine arithmetic, then it runs the same steps at every length between.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from neurun import ops
from neurun.compiler.specializing import Specialized, Step
from neurun.formulas.functions import COMPARISONS
from neurun.ir.graph import Graph, Node
from neurun.ir.operation import Operation
from neurun.ir.types import Array
from neurun.ir.value import Value, constant, placeholder

Axes = tuple[int, ...]


class Masked(NamedTuple):
    """`graph` takes inputs padded with zeros, then a bool for each position: true unless it is padding.

    Along `output_axes`, what its outputs hold in the padding means nothing.
    """

    graph: Graph
    output_axes: list[Axes]


class _Mask(NamedTuple):
    """Input `position` must hold `filler` in the padding of `axes`."""

    position: int
    axes: Axes
    filler: float


class _Unsafe(Exception):
    pass


def _require(condition: object) -> None:
    if not condition:
        raise _Unsafe


def mask_padding(short: Specialized, long: Specialized, lengths: tuple[int, int]) -> Masked | None:
    """`long`, made to serve all the `lengths` from that of `short` to its own. None if that may be unsafe."""
    try:
        _require(not short.tail and not long.tail and len(short.steps) == len(long.steps))
        return _Masker(lengths).run(short, long)
    except _Unsafe:
        return None


class _Masker:
    def __init__(self, lengths: tuple[int, int]) -> None:
        self._lengths = lengths
        self._valid = placeholder("valid", lengths[1:], bool)
        self._twins: dict[Value, Value] = {}
        self._padded: dict[Value, Axes] = {}
        # Constants whose contents depend on the length, such as shapes.
        self._sizes: set[Value] = set()
        self._zeroed: set[tuple[Value, int]] = set()
        self._copies: dict[Value, Value] = {}

    def run(self, short: Specialized, long: Specialized) -> Masked:
        self._pair(short.head.inputs, long.head.inputs)
        self._zeroed.update((x, axis) for x in long.head.inputs if not x.quantization for axis in self._padded[x])
        for pair in zip(short.steps, long.steps, strict=True):
            self._step(*pair)
        outputs = long.head.outputs
        self._match(short.head.outputs, outputs)
        _require(self._sizes.isdisjoint(outputs))
        graph = Graph([*long.head.inputs, self._valid], [self._copies.get(value, value) for value in outputs])
        return Masked(graph, [self._padded[value] for value in outputs])

    def _pair(self, shorts: Sequence[Value], longs: Sequence[Value]) -> None:
        _require(len(shorts) == len(longs))
        for short, long in zip(shorts, longs, strict=True):
            _require(short.element == long.element and short.rank == long.rank)
            _require((short.data is None) == (long.data is None))
            axes = tuple(axis for axis in range(long.rank) if short.shape[axis] != long.shape[axis])
            _require(all((short.shape[axis], long.shape[axis]) == self._lengths for axis in axes))
            self._twins[long], self._padded[long] = short, axes
            if short.data is long.data:
                continue
            if not np.array_equal(short.known(), long.known()[tuple(map(slice, short.shape))]):
                _require(not axes and long.dtype.kind == "i")
                self._sizes.add(long)

    def _match(self, shorts: Sequence[Value], longs: Sequence[Value]) -> None:
        """Values not met before are constants that no step made."""
        _require(len(shorts) == len(longs))
        for short, long in zip(shorts, longs, strict=True):
            if long in self._twins:
                _require(self._twins[long] is short)
            else:
                self._pair([short], [long])

    def _step(self, short: Step, long: Step) -> None:
        node, results = long
        _require(_sizeless(short.node.op) == _sizeless(node.op))
        self._match(short.node.inputs, node.inputs)
        self._pair(short.results, results)
        axes = [self._padded[value] for value in (*node.inputs, *results)]
        folded = results[0].data is not None
        if not self._sizes.isdisjoint(node.inputs):
            _require(folded and not any(axes) and self._is_affine(node))
            return
        _require(self._sizes.isdisjoint(results))
        inputs = [self._copies.get(value, value) for value in node.inputs]
        for mask in _masks(node, axes, self._lengths[0]) if any(axes) else ():
            _require(not folded)
            if mask.filler or not all((node.inputs[mask.position], axis) in self._zeroed for axis in mask.axes):
                inputs[mask.position] = self._masked(inputs[mask.position], mask)
        if isinstance(node.op, ops.Softmax):
            self._zeroed.add((results[0], node.op.axis))
        if tuple(inputs) != node.inputs:
            self._copies.update(zip(results, node.op.apply(*inputs, name=node.call.name), strict=True))

    def _is_affine(self, node: Node) -> bool:
        varying = [value in self._sizes for value in node.inputs]
        match node.op:
            case ops.Binary(function=function) if function in COMPARISONS:
                short, long = (
                    [value.known() for value in x] for x in (map(self._twins.__getitem__, node.inputs), node.inputs)
                )
                return all(np.array_equal(order(*short), order(*long)) for order in (np.less, np.greater))
            case ops.Binary(function=function, clamp=None):
                return function in ("add", "sub") or (function == "mul" and not all(varying))
            case ops.Convert(output=element):
                return element.dtype in ("int32", "int64")
            case ops.Gather():
                return not varying[1]
        return isinstance(node.op, ops.Select | ops.Reshape | ops.Slice | ops.Concat | ops.Broadcast | ops.Transpose)

    def _masked(self, x: Value, mask: _Mask) -> Value:
        filler = constant(mask.filler or x.element.zero_point, x.element)
        for axis in mask.axes:
            valid = ops.Reshape(shape=(-1,) + (1,) * (x.rank - 1 - axis))(self._valid)
            x = ops.Select()(valid, x, filler)
        return x


def _sizeless(op: Operation) -> object:
    """The parameters, less those that only repeat the output's shape."""
    if isinstance(op, ops.Reshape | ops.Broadcast):
        return type(op)
    return (op.start, op.step) if isinstance(op, ops.Slice) else op


def _masks(node: Node, axes: Sequence[Axes], shortest: int) -> list[_Mask]:
    """What keeps padding from reaching the real positions. `axes` are the padded ones of each input and output."""
    op, x, y = node.op, node.inputs[0], node.outputs[0]
    own, *others, result = axes
    _require(type(op).__module__.startswith(ops.__name__))  # A plugin's subclass may compute anything.
    match op:
        case ops.Elementwise() | ops.Transpose() | ops.Broadcast() | ops.Reinterpret():
            pass
        case ops.Reshape():
            _require([math.prod(x.shape[:axis]) for axis in own] == [math.prod(y.shape[:axis]) for axis in result])
        case ops.Slice():
            _require(all((op.start[axis], op.step[axis]) == (0, 1) for axis in own + result))
        case ops.Concat():
            _require(op.axis not in result)
        case ops.CumSum():
            _require(op.axis not in own or not op.reverse)
        case ops.FullyConnected() | ops.LayerNorm():
            _require(x.rank - 1 not in own and not any(others))
        case ops.MatMul():
            if x.rank - 1 in own:
                return [_Mask(0, (x.rank - 1,), 0), _Mask(1, (node.inputs[1].rank - 2,), 0)]
        case ops.Softmax():
            if op.axis in own:
                _require(x.dtype.kind == "f" and op.beta > 0)
                return [_Mask(0, (op.axis,), -math.inf)]
        case ops.Reduce():
            if mixed := tuple(axis for axis in own if axis in op.axes):
                _require(op.function != "mean" and not x.quantization)
                return [_Mask(0, mixed, op.accumulation(x.type, y.type).initial)]
        case ops.Gather() | ops.GatherND():
            indices, picks = node.inputs[1], others[0]
            if indices.data is None:
                _require(not own or (isinstance(op, ops.Gather) and op.axis not in own))
                return [_Mask(1, picks, 0)] if picks else []
            columns = {op.axis: indices.data} if isinstance(op, ops.Gather) else _coordinates(indices.data)
            _require(all(_stay_real(columns[axis], picks, shortest) for axis in own if axis in columns))
        case _:
            raise _Unsafe
    return []


def _coordinates(indices: Array) -> dict[int, Array]:
    return dict(enumerate(np.moveaxis(indices, -1, 0)))


def _stay_real(indices: Array, padded: Axes, shortest: int) -> bool:
    """Whether none leads from a real position into the padding: each is small, or looks no further than itself."""
    furthest = np.maximum(np.indices(indices.shape, sparse=True)[padded[0]] if padded else 0, shortest - 1)
    return bool(((indices >= 0) & (indices <= furthest)).all())
