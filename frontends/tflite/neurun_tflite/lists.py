"""Recognises how TensorFlow's converter stores one item of a list that a loop fills.

It writes concat(list[:i], item, list[i + 1:]). Taken literally, the sizes of those slices differ for each i, and a
loop that does not unroll would need a plan for each of its steps.
"""

from __future__ import annotations

import numpy as np

from neurun import Value, ops
from neurun.errors import Invalid
from neurun.recipes.basic import reshape
from neurun.recipes.shapes import concat, slice_axes
from neurun_tflite.operators.lowering import Lowering
from neurun_tflite.operators.operands import index, integer
from neurun_tflite.records import Operator, Subgraph, Use


def as_item_store(subgraph: Subgraph, operator: Operator) -> Operator | None:
    """The operator with the inputs of `STORE_ITEM`, if it is such a concatenation."""

    def inputs(tensor: int | None, name: str) -> tuple[int | None, ...]:
        producer = None if tensor is None else subgraph.producers.get(tensor)
        return producer.inputs if producer and _is_plain(producer, name) else ()

    def holds_only(tensor: int | None, number: int) -> bool:
        if tensor is None or (constant := subgraph.tensors[tensor]).data is None or constant.type_name != "INT32":
            return False
        return constant.data.tobytes() == np.int32(number).tobytes() * (constant.data.size // 4)

    def first_entry(vector: int | None, others: int) -> int | None:
        match inputs(vector, "CONCATENATION"):
            case [first, rest] if holds_only(rest, others):
                return next(iter(inputs(first, "RESHAPE") or inputs(first, "EXPAND_DIMS")), None)
        return None

    if not _is_plain(operator, "CONCATENATION") or len(operator.inputs) != 3:
        return None
    head, item, tail = operator.inputs
    match inputs(head, "SLICE"), inputs(tail, "SLICE"):
        case [items, origin, head_size], [same, tail_start, rest] if items == same:
            position = first_entry(head_size, -1)
            match inputs(first_entry(tail_start, 0), "ADD"):
                case [counter, step] if counter == position and holds_only(step, 1):
                    if holds_only(origin, 0) and holds_only(rest, -1):
                        return operator._replace(inputs=(items, item, position))
    return None


def _is_plain(operator: Operator, name: str) -> bool:
    options = operator.options
    return operator.name == name and not (operator.is_custom or options["Axis"] or options["FusedActivationFunction"])


def _store_item(use: Use, items: Value, item: Value, position: Value) -> Value:
    if position.data is None and item.shape[:1] == (1,) and item.element == items.element == use.output:
        return ops.ScatterND()(items, reshape(index(position), (1, 1)), item)
    if not 0 <= (i := integer(position)) < items.shape[items.type.axis(0)]:
        raise Invalid(f"item {i} is outside the list {items.type}")
    return concat(
        [slice_axes(items, {0: slice(i)}), item, slice_axes(items, {0: slice(i + 1, None)})], 0, use.requantized
    )


STORE_ITEM = Lowering(_store_item, required=3, accepted=3)
