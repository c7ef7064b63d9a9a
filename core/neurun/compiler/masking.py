"""Making one graph serve a range of lengths, by padding its inputs and masking wherever positions mix.

The model is specialized at both ends of the range. If the two records agree step by step, and the length is only
ever moved about or used in affine arithmetic, then it runs the same steps at every length between.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from neurun import ops
from neurun.compiler.positions import Axes, Mask, needed_masks, require
from neurun.compiler.specializing import Specialized, Step
from neurun.formulas.functions import COMPARISONS
from neurun.ir.graph import Graph, Node
from neurun.ir.operation import Operation
from neurun.ir.types import Shape
from neurun.ir.value import Value, constant, placeholder


class Masked(NamedTuple):
    """`graph` takes inputs padded with zeros, then a bool for each position: true unless it is padding.

    Along `output_axes`, what its outputs hold in the padding means nothing.
    """

    graph: Graph
    output_axes: list[Axes]


def mask_padding(short: Specialized, long: Specialized, lengths: tuple[int, int]) -> Masked:
    """`long`, made to serve all the `lengths` from that of `short` to its own. May raise Unsafe."""
    require(not short.tail and not long.tail and len(short.steps) == len(long.steps))
    return _Masker(lengths).run(short, long)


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
        require(self._sizes.isdisjoint(outputs))
        graph = Graph([*long.head.inputs, self._valid], [self._copies.get(value, value) for value in outputs])
        return Masked(graph, [self._padded[value] for value in outputs])

    def _pair(self, shorts: Sequence[Value], longs: Sequence[Value]) -> None:
        require(len(shorts) == len(longs))
        for short, long in zip(shorts, longs, strict=True):
            axes: Axes = ()
            if short.shape != long.shape:
                require(short.rank == long.rank)
                axes = tuple([axis for axis, size in enumerate(short.shape) if size != long.shape[axis]])
                require({(short.shape[axis], long.shape[axis]) for axis in axes} == {self._lengths})
            require(short.element == long.element and (short.data is None) == (long.data is None))
            self._twins[long], self._padded[long] = short, axes
            if short.data is long.data:
                continue
            if short.known().tobytes() != long.known()[tuple(map(slice, short.shape))].tobytes():
                require(not axes and long.dtype.kind == "i")
                self._sizes.add(long)

    def _match(self, shorts: Sequence[Value], longs: Sequence[Value]) -> None:
        """Values not met before are constants that no step made."""
        require(len(shorts) == len(longs))
        for short, long in zip(shorts, longs, strict=True):
            if long in self._twins:
                require(self._twins[long] is short)
            else:
                self._pair([short], [long])

    def _step(self, short: Step, long: Step) -> None:
        node, results = long
        require(_sizeless(short.node.op) == _sizeless(node.op))
        self._match(short.node.inputs, node.inputs)
        self._pair(short.results, results)
        axes = [self._padded[value] for value in (*node.inputs, *results)]
        folded = results[0].data is not None
        if not self._sizes.isdisjoint(node.inputs):
            require(folded and not any(axes) and self._is_affine(node))
            return
        require(self._sizes.isdisjoint(results))
        inputs = [self._copies.get(value, value) for value in node.inputs]
        for mask in needed_masks(node, axes, self._lengths[0]) if any(axes) else ():
            require(not folded)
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

    def _masked(self, x: Value, mask: Mask) -> Value:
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


def shortened(graph: Graph, length: int, shorter: int) -> Graph:
    """A masked graph with less room for padding. No axis but the padded ones may have the size `length`."""

    def resized(shape: Shape) -> Shape:
        return tuple([shorter if size == length else size for size in shape])

    def copied(x: Value) -> Value:
        if x.data is None or length not in x.shape:
            return copies.get(x, x)
        return constant(x.data[tuple(map(slice, resized(x.shape)))], x.element)

    copies = {x: Value(x.type.with_shape(*resized(x.shape)), x.name) for x in graph.inputs}
    for node in graph.nodes:
        op, inputs, values = node.op, tuple(map(copied, node.inputs)), (*node.inputs, *node.outputs)
        axes = [tuple([axis for axis, size in enumerate(value.shape) if size == length]) for value in values]
        if any(axes):
            # The masks are in place. This only checks that the passes have left the positions apart.
            needed_masks(node, axes, shorter)
        if isinstance(op, ops.Reshape | ops.Broadcast):
            op = op.replace(shape=resized(op.shape))
        elif isinstance(op, ops.Slice):
            op = op.replace(size=resized(op.size))
        results = op.apply(*inputs, name=node.call.name)
        require([y.shape for y in results] == [resized(y.shape) for y in node.outputs])
        copies.update(zip(node.outputs, results, strict=True))
    return Graph(list(map(copied, graph.inputs)), list(map(copied, graph.outputs)))
