"""The operators that hold subgraphs: If, Loop and Scan."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from onnx import GraphProto, TensorProto

from neurun import Graph, Value, constant, ops, placeholder
from neurun.errors import Invalid, Unsupported
from neurun.plugin import Results, defer, number_tensor, sizes
from neurun.recipes.basic import binary, transpose
from neurun.recipes.scan import Scan
from neurun.recipes.shapes import expand_dims, pad_axes, reverse, slice_axes, stack, unstack
from neurun_onnx.faults import Blame
from neurun_onnx.nodes import OnnxNode
from neurun_onnx.operators.table import extent
from neurun_onnx.scopes import Scope, Tensor, declared_shape, tensors_like, values_of

_FIRST_ROOM_BYTES = 1 << 20

ImportGraph = Callable[[GraphProto, Scope], list[Tensor]]


class Subgraph:
    """`graph` takes the values of the given inputs, then those that it `captured` from the enclosing scope."""

    def __init__(
        self, node: OnnxNode, attribute: str, given: Sequence[Tensor], outer: Scope, import_graph: ImportGraph
    ) -> None:
        proto: GraphProto = node.get(attribute)
        # Up to IR version 3, every constant had to be listed among the inputs too.
        constants = {tensor.name for tensor in proto.initializer} if len(proto.input) > len(given) else set()
        self.declared_inputs = [info for info in proto.input if info.name not in constants]
        if len(self.declared_inputs) != len(given):
            raise Invalid(f"the subgraph takes {len(self.declared_inputs)} inputs, but is given {len(given)}")
        scope = outer.inner(node.op_type, [tensor.fed() for tensor in given])
        for info, tensor in zip(self.declared_inputs, scope.inputs, strict=True):
            scope.define(str(info.name), tensor)
        self.results = import_graph(proto, scope)
        self.captured = list(scope.captured)
        self.graph = Graph([*values_of(scope.inputs), *scope.captured.values()], values_of(self.results))


def _forms(tensors: Sequence[Tensor]) -> list[tuple[bool, bool]]:
    """Whether each is a sequence, and whether it is optional."""
    return [(tensor.shapes is not None, tensor.present is not None) for tensor in tensors]


def _require_tensors(tensors: Sequence[Tensor], what: str) -> None:
    if any(map(any, _forms(tensors))):
        raise Invalid(f"{what} must be tensors, not sequences or optionals")


def _like(value: Value) -> Value:
    return placeholder(None, None, value.dtype)


def _later(lower: Callable[..., Value], first: Value, *others: Value) -> Value:
    """A value of the first's dtype, made once shapes are known."""
    return defer("Collect", lower, [first, *others], [_like(first).type])[0]


def import_if(node: OnnxNode, inputs: Sequence[Tensor | None], scope: Scope, import_graph: ImportGraph) -> list[Tensor]:
    branches = [Subgraph(node, name, [], scope, import_graph) for name in ("then_branch", "else_branch")]
    if _forms(branches[0].results) != _forms(branches[1].results):
        raise Invalid("the branches give different numbers or types of results")
    fed = {value: _like(value) for branch in branches for value in branch.captured}
    then, otherwise = (Graph(list(fed.values()), b.graph.apply(*map(fed.__getitem__, b.captured))) for b in branches)
    (condition,) = filter(None, inputs)
    results = ops.If(then=then, otherwise=otherwise).apply(condition.value, *fed, name=node.name)
    return tensors_like(branches[0].results, results)


def import_loop(
    node: OnnxNode, inputs: Sequence[Tensor | None], scope: Scope, import_graph: ImportGraph
) -> list[Tensor]:
    """A While that carries the count, the condition, the trip limit, states, collected outputs and captures.

    A backend can run a While whole only if no shape changes in it. So where outputs are collected, an inner While
    fills the rows that there are, and each turn of an outer one makes room for more.
    """
    trips, condition = [*inputs, None, None][:2]
    states, proto = list(filter(None, inputs[2:])), node.get("body")
    counters = [Tensor(constant(np.int64(0)), TensorProto.INT64), Tensor(constant(True), TensorProto.BOOL)]
    body = Subgraph(node, "body", [*counters, *states], scope, import_graph)
    items = list(zip(proto.output, body.results, strict=True))[1 + len(states) :]
    _require_tensors([body.results[0], *(item for _, item in items)], "a Loop's condition and what it collects")
    if _forms(states) != _forms(body.results[1 : 1 + len(states)]):
        raise Invalid("the body must give back the types that it carries")
    collected = [
        constant(np.zeros([0, *(size or 0 for size in declared_shape(info) or ())], item.value.dtype))
        for info, item in items
    ]
    scalar = ops.Reshape(shape=())
    control = [
        constant(np.int64(0)),
        scalar(condition.value) if condition else constant(True),
        scalar(trips.value) if trips else constant(np.iinfo(np.int64).max),
    ]
    initial = [control, values_of(states), collected, body.captured]
    first_list = 3 + len(initial[1])
    # The body may declare its counter and its condition as vectors of one element.
    ranks = [len(declared_shape(info) or ()) for info in body.declared_inputs[:2]]

    def turn(carried: Sequence[Value], grows: bool) -> list[Value]:
        (count, going, limit), held = carried[:3], carried[3:first_list]
        lists, captured = carried[first_list : first_list + len(items)], carried[first_list + len(items) :]
        fed = [ops.Reshape(shape=(1,))(x) if rank else x for x, rank in zip((count, going), ranks, strict=True)]
        verdict, *results = body.graph.apply(*fed, *held, *captured)
        made = results[len(held) :]
        if grows:
            lists = [
                _later(partial(_with_room, not condition), rows, item, limit, *made)
                for rows, item in zip(lists, made, strict=True)
            ]
        filled = [_later(_write_row, rows, item, count) for rows, item in zip(lists, made, strict=True)]
        return [count + 1, scalar(verdict) if condition else going, limit, *results[: len(held)], *filled, *captured]

    def looping(fills: bool) -> ops.While:
        carried = [_like(value) for value in itertools.chain(*initial)]
        (count, going, limit), updated = carried[:3], turn(carried, grows=bool(items) and not fills)
        goes_on = binary("and", going, binary("less", count, limit))
        if fills:
            goes_on = binary("and", goes_on, binary("less", count, _later(_room, count, carried[first_list])))
        elif items:
            updated = list(looping(fills=True).apply(*updated, name=node.name))
            updated[2], updated[first_list + len(items) :] = limit, carried[first_list + len(items) :]
        return ops.While(condition=Graph(carried, goes_on), body=Graph(carried, updated))

    loop, held, lists = looping(fills=False), initial[1], collected
    total, _, _, *finals = loop.apply(*itertools.chain(*initial), name=node.name)
    outputs = [*finals[: len(held)], *(_later(_first_rows, rows, total) for rows in finals[len(held) :][: len(lists)])]
    return tensors_like(body.results[1:], outputs)[: len(node.outputs)]


def _with_room(is_counted: bool, rows: Value, item: Value, limit: Value, *items: Value) -> Value:
    """`rows` are full. All that a loop collects grow alike, and by enough that they seldom have to."""
    full = rows.shape[0]
    room = sizes.maximum(4 * full, _FIRST_ROOM_BYTES // (sizes.estimate(sum(x.type.nbytes for x in items)) + 1) + 1)
    if limit.is_known:
        room = extent(limit) if is_counted else sizes.minimum(room, extent(limit))
    if full:
        return pad_axes(rows, {0: (0, room - full)})
    return ops.Broadcast(shape=(room, *item.shape))(constant(0, item.element))


def _room(count: Value, rows: Value) -> Value:
    return number_tensor(rows.shape[0], count.dtype)


def _write_row(rows: Value, item: Value, count: Value) -> Value:
    if item.shape != rows.shape[1:]:
        raise Invalid(f"a Loop cannot collect items of shapes {list(rows.shape[1:])} and {list(item.shape)}")
    return ops.UpdateSlice()(rows, expand_dims(item, 0), count * np.eye(rows.rank, dtype=np.int64)[0])


def _first_rows(rows: Value, count: Value) -> Value:
    return slice_axes(rows, {0: slice(extent(count))})


def import_scan(
    node: OnnxNode, inputs: Sequence[Tensor | None], scope: Scope, import_graph: ImportGraph
) -> list[Tensor]:
    is_batched = scope.opsets[""] < 9
    if is_batched and inputs[0]:
        raise Unsupported("the sequence_lens of opset 8's Scan are not supported")
    given = list(filter(None, inputs))
    body = Subgraph(node, "body", given, scope, import_graph)
    _require_tensors([*given, *body.results], "a Scan's inputs and outputs")
    state_count = len(given) - node.get("num_scan_inputs")
    if not 0 <= state_count < len(given) or len(body.results) < state_count:
        raise Invalid("num_scan_inputs does not fit the inputs and outputs")

    def layout(side: str, count: int) -> list[tuple[int, int]]:
        axes, directions = (node.get(f"scan_{side}_{name}", [0] * count) for name in ("axes", "directions"))
        if is_batched and side == "input":
            directions = node.get("directions", directions)
        return [(axes[i], -1 if directions[i] else 1) for i in range(count)]

    sides = layout("input", len(given) - state_count), layout("output", len(body.results) - state_count)
    values = [*(tensor.value for tensor in given), *body.captured]
    declared = [_like(value).type for value in body.graph.outputs]
    lower = partial(_scan, body.graph, *sides)
    results = defer(
        "Scan", partial(_each_sample, lower, len(given)) if is_batched else lower, values, declared, node.name
    )
    return tensors_like(body.results, results)


def _each_sample(scan: Callable[..., Sequence[Value]], batched: int, *inputs: Value) -> Results:
    """In opset 8, the first `batched` inputs and all the outputs have a batch axis."""
    with Blame("Scan"):
        samples = zip(*(unstack(x, 0) for x in inputs[:batched]), strict=True)
        results = [scan(*sample, *inputs[batched:]) for sample in samples]
    return [_later(partial(_stack, 0), *parts) for parts in zip(*results, strict=True)]


def _scan(
    body: Graph, reads: Sequence[tuple[int, int]], writes: Sequence[tuple[int, int]], *inputs: Value
) -> list[Value]:
    """`reads` and `writes` give the axis and the direction of each scanned input and output."""
    count = len(body.outputs) - len(writes)
    with Blame("Scan"):
        sequences = [_time_first(x, *how) for x, how in zip(inputs[count:], reads, strict=False)]
    scan = Scan(body=body, states=count, sequences=len(reads))
    results = scan.apply(*inputs[:count], *sequences, *inputs[count + len(reads) :])
    placed = [_later(partial(_time_along, *how), x) for x, how in zip(results[count:], writes, strict=True)]
    return [*results[:count], *placed]


def _time_first(x: Value, axis: int, direction: int) -> Value:
    axis = x.type.axis(axis)
    return reverse(transpose(x, [axis, *(i for i in range(x.rank) if i != axis)]), [0] if direction < 0 else [])


def _time_along(axis: int, direction: int, x: Value) -> Value:
    order = list(range(1, x.rank))
    order.insert(x.type.axis(axis), 0)
    return transpose(reverse(x, [0] if direction < 0 else []), order)


def _stack(axis: int, *items: Value) -> Value:
    return stack(items, axis)


CONTROL_OPERATORS = {"If": import_if, "Loop": import_loop, "Scan": import_scan}
