"""The operators that hold subgraphs: If, Loop and Scan."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from onnx import GraphProto, TensorProto

from neurun import Graph, Value, constant, ops, placeholder
from neurun.errors import Invalid, Unsupported
from neurun.plugin import Results, defer
from neurun.recipes.basic import binary, reshape
from neurun.recipes.shapes import concat, expand_dims, slice_axes, stack, unstack
from neurun_onnx.faults import Blame
from neurun_onnx.nodes import OnnxNode
from neurun_onnx.scopes import Scope, Tensor, declared_shape
from neurun_onnx.tensors import Kind

ImportGraph = Callable[[GraphProto, Scope], list[Tensor]]


class _Subgraph:
    """`graph` takes the given inputs, then the values that it `captured` from the enclosing scope."""

    def __init__(self, proto: GraphProto, kinds: Sequence[Kind], outer: Scope, import_graph: ImportGraph) -> None:
        if len(proto.input) != len(kinds):
            raise Invalid(f"the subgraph takes {len(proto.input)} inputs, but is given {len(kinds)}")
        scope, fed = outer.inner(), [Tensor.fed(kind) for kind in kinds]
        for info, tensor in zip(proto.input, fed, strict=True):
            scope.define(str(info.name), tensor)
        results = import_graph(proto, scope)
        self.kinds, self.captured = [tensor.kind for tensor in results], list(scope.captured)
        self.graph = Graph([t.value for t in (*fed, *scope.captured.values())], [t.value for t in results])


def _like(value: Value) -> Value:
    return placeholder(None, None, value.dtype)


def _later(lower: Callable[..., Value], first: Value, *others: Value) -> Value:
    """A value of the first's dtype, made once shapes are known."""
    return defer("Collect", lower, [first, *others], [_like(first).type])[0]


def import_if(node: OnnxNode, inputs: Sequence[Tensor | None], scope: Scope, import_graph: ImportGraph) -> list[Tensor]:
    branches = [_Subgraph(node.get(name), [], scope, import_graph) for name in ("then_branch", "else_branch")]
    fed = {value: _like(value) for branch in branches for value in branch.captured}
    then, otherwise = (Graph(list(fed.values()), b.graph.apply(*map(fed.__getitem__, b.captured))) for b in branches)
    (condition,) = filter(None, inputs)
    results = ops.If(then=then, otherwise=otherwise).apply(condition.value, *fed, name=node.name)
    return list(map(Tensor, results, branches[0].kinds))


def import_loop(
    node: OnnxNode, inputs: Sequence[Tensor | None], scope: Scope, import_graph: ImportGraph
) -> list[Tensor]:
    """A While that carries the count, the condition, the trip limit, states, collected outputs and captures."""
    trips, condition = [*inputs, None, None][:2]
    states, proto = list(filter(None, inputs[2:])), node.get("body")
    body = _Subgraph(proto, [TensorProto.INT64, TensorProto.BOOL, *(s.kind for s in states)], scope, import_graph)
    collected = [
        constant(np.zeros([0, *(size or 0 for size in declared_shape(info) or ())], value.dtype))
        for info, value in list(zip(proto.output, body.graph.outputs, strict=True))[1 + len(states) :]
    ]
    scalar = ops.Reshape(shape=())
    control = [
        constant(np.int64(0)),
        scalar(condition.value) if condition else constant(True),
        scalar(trips.value) if trips else constant(np.iinfo(np.int64).max),
    ]
    initial = [control, [state.value for state in states], collected, body.captured]
    (count, going, limit), held, lists, captured = (list(map(_like, values)) for values in initial)
    carried = [count, going, limit, *held, *lists, *captured]
    verdict, *results = body.graph.apply(count, going, *held, *captured)
    appended = [_later(_append, rows, item, count) for rows, item in zip(lists, results[len(held) :], strict=True)]
    updated = [count + 1, scalar(verdict) if condition else going, limit, *results[: len(held)], *appended, *captured]
    loop = ops.While(
        condition=Graph(carried, binary("and", going, binary("less", count, limit))), body=Graph(carried, updated)
    )
    total, _, _, *finals = loop.apply(*itertools.chain(*initial), name=node.name)
    outputs = [*finals[: len(held)], *(_later(_first_rows, rows, total) for rows in finals[len(held) :][: len(lists)])]
    return list(map(Tensor, outputs, body.kinds[1:]))[: len(node.outputs)]


def _append(rows: Value, item: Value, count: Value) -> Value:
    row = expand_dims(item, 0)
    if not rows.shape[0]:
        return row
    if count.data is not None:
        return concat([rows, row], 0)
    return _later(_write_row, rows, row, count, binary("greater_equal", count, rows.shape[0]))


def _write_row(rows: Value, row: Value, count: Value, is_full: Value) -> Value:
    """Room doubles, so that a loop which is not unrolled meets few shapes and needs few plans."""
    if row.shape[1:] != rows.shape[1:]:
        raise Invalid(f"a Loop cannot collect items of shapes {list(rows.shape[1:])} and {list(row.shape[1:])}")
    if is_full.known():
        rows = concat([rows, rows], 0)
    return ops.UpdateSlice()(rows, row, ops.Pad(amounts=((0, rows.rank - 1),))(reshape(count, (1,))))


def _first_rows(rows: Value, count: Value) -> Value:
    return slice_axes(rows, {0: slice(int(count.known()))})


def import_scan(
    node: OnnxNode, inputs: Sequence[Tensor | None], scope: Scope, import_graph: ImportGraph
) -> list[Tensor]:
    if scope.opsets[""] < 9:
        raise Unsupported("the batched Scan of opset 8 is not supported")
    given = list(filter(None, inputs))
    body = _Subgraph(node.get("body"), [tensor.kind for tensor in given], scope, import_graph)
    state_count = len(given) - node.get("num_scan_inputs")
    if not 0 <= state_count < len(given) or len(body.kinds) < state_count:
        raise Invalid("num_scan_inputs does not fit the inputs and outputs")

    def layout(side: str, count: int) -> list[tuple[int, int]]:
        axes, directions = (node.get(f"scan_{side}_{name}", [0] * count) for name in ("axes", "directions"))
        return [(axes[i], -1 if directions[i] else 1) for i in range(count)]

    sides = layout("input", len(given) - state_count), layout("output", len(body.kinds) - state_count)
    values = [*(tensor.value for tensor in given), *body.captured]
    declared = [_like(value).type for value in body.graph.outputs]
    results = defer("Scan", partial(_unroll_scan, body.graph, *sides), values, declared, node.name)
    return list(map(Tensor, results, body.kinds))


def _unroll_scan(
    body: Graph, reads: Sequence[tuple[int, int]], writes: Sequence[tuple[int, int]], *inputs: Value
) -> Results:
    """`reads` and `writes` give the axis and the direction of each scanned input and output."""
    count = len(body.outputs) - len(writes)
    states, captured, steps = inputs[:count], inputs[count + len(reads) :], []
    with Blame("Scan"):
        sequences = [unstack(x, axis)[::step] for x, (axis, step) in zip(inputs[count:], reads, strict=False)]
        for items in zip(*sequences, strict=True):
            results = body.apply(*states, *items, *captured)
            states = results[:count]
            steps.append(results[count:])
    if writes and not steps:
        raise Unsupported("a Scan of no steps cannot tell the shapes of its outputs")
    stacked = [
        _later(partial(_stack, axis), *[results[i] for results in steps[::step]])
        for i, (axis, step) in enumerate(writes)
    ]
    return [*states, *stacked]


def _stack(axis: int, *items: Value) -> Value:
    return stack(items, axis)


CONTROL_OPERATORS = {"If": import_if, "Loop": import_loop, "Scan": import_scan}
