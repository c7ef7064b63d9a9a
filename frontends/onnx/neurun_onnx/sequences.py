"""Sequences and optionals inside a graph.

A sequence is two values. One holds the elements of all the items, end to end. The other holds their shapes, each as
its rank and then its sizes. The shapes are known while planning, so an operator here becomes slices and reshapes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto

from neurun import Graph, TensorType, Value, constant, ops
from neurun.errors import IndexOutOfRange, InputError, Invalid
from neurun.plugin import DType, defer
from neurun.recipes import shapes
from neurun.recipes.basic import reshape
from neurun_onnx.control import ImportGraph, Subgraph
from neurun_onnx.faults import Blame
from neurun_onnx.nodes import OnnxNode
from neurun_onnx.operators.movement import shape_of
from neurun_onnx.operators.table import extents, number
from neurun_onnx.scopes import Scope, Tensor, values_of
from neurun_onnx.tensors import WORKING, Kind, native_dtype

Items = list[Value]
Operands = Sequence[Tensor | None]


def _packed(items: Items, dtype: DType) -> tuple[Value, Value]:
    if not items:
        return constant(np.empty(0, dtype)), constant(np.empty(0, np.int64))
    table = [part for item in items for part in (constant([item.rank], "int64"), shape_of(item))]
    return shapes.concat([reshape(item, (item.type.size,)) for item in items], 0), shapes.concat(table, 0)


def _unpacked(elements: Value, table: Value) -> Items:
    numbers = iter(extents(table))
    item_shapes = [[next(numbers) for _ in range(rank)] for rank in numbers]
    sizes, call = [math.prod(shape) for shape in item_shapes], elements.producer
    # Where the items were joined in this very plan, they are taken from before the join, and nothing is copied.
    if call and isinstance(call.op, ops.Concat) and [part.type.size for part in call.inputs] == sizes:
        parts = list(call.inputs)
    else:
        parts = shapes.split(elements, sizes, 0)
    return [reshape(part, shape) for part, shape in zip(parts, item_shapes, strict=True)]


def _arguments(widths: Sequence[int], values: Sequence[Value]) -> list[Any]:
    """For each operand, by how many of the values it has: None, a value, or a sequence's items."""
    supply = iter(values)
    groups = [[next(supply) for _ in range(width)] for width in widths]
    return [_unpacked(*group) if len(group) > 1 else next(iter(group), None) for group in groups]


def _sequence_types(dtype: DType) -> list[TensorType]:
    return [TensorType(dtype, None), TensorType("int64", None)]


def _later(node: OnnxNode, compute: Callable[..., Any], operands: Operands, kind: Kind, *, sequence: bool) -> Tensor:
    """`compute` runs once shapes are known. It takes a sequence as a list of values, and may give one."""
    label, dtype = node.label, WORKING[kind]
    widths = [len(operand.values) if operand else 0 for operand in operands]

    def lower(*values: Value) -> Sequence[Value]:
        with Blame(label):
            result = compute(*_arguments(widths, values))
            return _packed(result, dtype) if sequence else [result]

    declared = _sequence_types(dtype)[: 1 + sequence]
    value, *table = defer(label, lower, values_of(filter(None, operands)), declared, node.name)
    return Tensor(value, kind, shapes=next(iter(table), None))


def _checked(operands: Operands, *sequences: int) -> Kind:
    """The first one's type, provided that those at the given positions are sequences and the others tensors."""
    for position, operand in enumerate(operands):
        if operand and (operand.present or (operand.shapes is not None) != (position in sequences)):
            raise Invalid(f"input {position} must be a {'sequence' if position in sequences else 'tensor'}")
    assert operands[0] is not None
    return operands[0].kind


def _place(position: Value | None, count: int, room: int = 0) -> int:
    """By default the last. An insertion has `room` for one more."""
    place = count + room - 1 if position is None else int(number(position))
    if not -count <= place < count + room:
        raise IndexOutOfRange(f"a sequence of {count} has no position {place}")
    return place + count if place < 0 else place


def _empty(node: OnnxNode, operands: Operands) -> Tensor:
    kind = node.get("dtype", TensorProto.FLOAT)
    native_dtype(kind)
    elements, table = _packed([], WORKING[kind])
    return Tensor(elements, kind, shapes=table)


def _construct(node: OnnxNode, operands: Operands) -> Tensor:
    return _later(node, lambda *items: list(items), operands, _checked(operands), sequence=True)


def _insert(node: OnnxNode, operands: Operands) -> Tensor:
    def insert(items: Items, item: Value, position: Value | None = None) -> Items:
        place = _place(position, len(items), room=1)
        return [*items[:place], item, *items[place:]]

    if _checked(operands, 0) != _checked(operands[1:]):
        raise Invalid("the tensor must have the type of the sequence")
    return _later(node, insert, operands, _checked(operands, 0), sequence=True)


def _erase(node: OnnxNode, operands: Operands) -> Tensor:
    def erase(items: Items, position: Value | None = None) -> Items:
        del items[_place(position, len(items))]
        return items

    return _later(node, erase, operands, _checked(operands, 0), sequence=True)


def _at(node: OnnxNode, operands: Operands) -> Tensor:
    return _later(
        node, lambda items, at: items[_place(at, len(items))], operands, _checked(operands, 0), sequence=False
    )


def _length(node: OnnxNode, operands: Operands) -> Tensor:
    _checked(operands, 0)
    return _later(node, lambda items: constant(np.int64(len(items))), operands, TensorProto.INT64, sequence=False)


def _concat(node: OnnxNode, operands: Operands) -> Tensor:
    join = partial(shapes.stack if node.get("new_axis") else shapes.concat, axis=node.get("axis"))
    return _later(node, join, operands, _checked(operands, 0), sequence=False)


def _split(node: OnnxNode, operands: Operands) -> Tensor:
    axis, keeps_axis = node.get("axis", 0), node.get("keepdims", 1)

    def split(x: Value, sizes: Value | None = None) -> Items:
        if sizes is None and not keeps_axis:
            return shapes.unstack(x, axis)
        if sizes and sizes.rank:
            return shapes.split(x, extents(sizes), axis)
        if (step := number(sizes or 1)) < 1:
            raise Invalid(f"cannot split into parts of {step}")
        return [shapes.slice_axes(x, {axis: slice(i, i + step)}) for i in range(0, x.shape[x.type.axis(axis)], step)]

    return _later(node, split, operands, _checked(operands), sequence=True)


def _optional(node: OnnxNode, operands: Operands) -> Tensor:
    if content := next(iter(operands), None):
        return content._replace(origin=None, present=constant(True))
    if (stated := node.get("type")) is None:
        raise Invalid("it needs an input or a type")
    is_sequence = stated.HasField("sequence_type")
    kind = (stated.sequence_type.elem_type if is_sequence else stated).tensor_type.elem_type
    native_dtype(kind)
    elements, table = _packed([], WORKING[kind])
    return Tensor(elements, kind, shapes=table if is_sequence else None, present=constant(False))


def _has_element(node: OnnxNode, operands: Operands) -> Tensor:
    given = next(iter(operands), None)
    return Tensor((given and given.present) or constant(given is not None), TensorProto.BOOL)


def _get_element(node: OnnxNode, operands: Operands) -> Tensor:
    (given,) = filter(None, operands)
    if given.present is None:
        return given
    declared = [TensorType(given.value.dtype, None)]
    (value,) = defer(node.label, _if_present, [given.value, given.present], declared, node.name)
    return Tensor(value, given.kind, shapes=given.shapes)


def _if_present(value: Value, present: Value) -> Value:
    if not present.known():
        raise InputError("the optional is empty")
    return value


def import_map(node: OnnxNode, operands: Operands, scope: Scope, import_graph: ImportGraph) -> list[Tensor]:
    given = list(filter(None, operands))
    _checked(given, 0, *(position for position, tensor in enumerate(given) if tensor.shapes))
    body = Subgraph(node, "body", [tensor._replace(shapes=None) for tensor in given], scope, import_graph)
    if len(body.graph.outputs) != len(body.results):
        raise Invalid("the body must give tensors")
    widths = [len(tensor.values) for tensor in given] + [1] * len(body.captured)
    declared = [type for value in body.graph.outputs for type in _sequence_types(value.dtype)]
    lower = partial(_map, body.graph, widths)
    results = defer(node.label, lower, [*values_of(given), *body.captured], declared, node.name)
    pairs = zip(body.results, results[::2], results[1::2], strict=True)
    return [Tensor(elements, item.kind, shapes=table) for item, elements, table in pairs]


def _map(body: Graph, widths: Sequence[int], *values: Value) -> list[Value]:
    arguments = _arguments(widths, values)
    columns = [given if isinstance(given, list) else [given] * len(arguments[0]) for given in arguments]
    if len(set(map(len, columns))) > 1:
        raise Invalid("the sequences of a SequenceMap must have one length")
    rows = [body.apply(*items) for items in zip(*columns, strict=True)]
    return [
        value for i, output in enumerate(body.outputs) for value in _collect([row[i] for row in rows], output.dtype)
    ]


def _collect(items: Items, dtype: DType) -> Sequence[Value]:
    """`_packed`, for items whose shapes are not known yet."""
    return defer("Collect", lambda *known: _packed(list(known), dtype), items, _sequence_types(dtype))


SEQUENCE_OPERATORS: dict[str, Callable[[OnnxNode, Operands], Tensor]] = {
    "ConcatFromSequence": _concat,
    "Optional": _optional,
    "OptionalGetElement": _get_element,
    "OptionalHasElement": _has_element,
    "SequenceAt": _at,
    "SequenceConstruct": _construct,
    "SequenceEmpty": _empty,
    "SequenceErase": _erase,
    "SequenceInsert": _insert,
    "SequenceLength": _length,
    "SplitToSequence": _split,
}
