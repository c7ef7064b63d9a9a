"""Branches, loops and recurrent layers, steered by constants, by sizes and by data."""

from onnx import TensorProto

from tests.random_graphs.building import require
from tests.random_graphs.drawing import step

FLOAT, BOOL, INT64 = TensorProto.FLOAT, TensorProto.BOOL, TensorProto.INT64
COUNTER_AND_CONDITION = (INT64, []), (BOOL, [])


def _layer(d, x, width):
    return d.op("Tanh", d.op("MatMul", x, d.normal(width, width, deviation=width**-0.5)))


@step(2)
def branch(d):
    x = d.tensor(fixed=[-1])
    if d.chance(0.5):
        condition = d.op("Greater", d.scalar_size(x, d.axis(x)), d.pick(1, 2, 5))
    else:
        condition = d.op("Greater", d.inputs["number"], 0)
    then = d.subgraph(lambda: [_layer(d, x, x.shape[-1])])
    # The branches' shapes may differ.
    otherwise = d.subgraph(lambda: [d.op("Concat", x, x, axis=0) if d.chance(0.3) else d.op("Sub", d.like(x), 1.0)])
    return d.op("If", condition, then_branch=then, else_branch=otherwise)


@step(2)
def loop(d):
    x, grows, stops_early = d.tensor(fixed=[-1]), d.chance(0.3), d.chance(0.3)
    count = d.pick(d.between(0, 3), d.inputs["number"], d.op("Min", d.scalar_size(x, 0), 4))
    require(x.rank > 1)

    def body(counter, going, state):
        going = d.op("Less", counter, d.inputs["number"]) if stops_early else going
        layer = _layer(d, x if grows else state, x.shape[-1])
        shifted = d.op("Add", layer, d.op("Cast", counter, to=FLOAT))
        return going, d.op("Concat", state, shifted, axis=-2) if grows else d.op("Add", shifted, x)

    graph = d.subgraph(body, *COUNTER_AND_CONDITION, (FLOAT, [None] * x.rank), results=(BOOL, FLOAT))
    return d.op("Loop", count, True, x, body=graph)


def _sequence(d):
    return d.tensor(3, fixed=[2], where=lambda x: x.least(0) and x.least(1) and x.most(1) <= 40)


@step()
def loop_along_a_sequence(d):
    x = _sequence(d)

    def advance(state, row):
        state = _layer(d, d.op("Add", state, row), x.shape[2])
        return state, state

    start = d.op("ConstantOfShape", d.sizes(d.size(x, 0), x.shape[2]))
    matrix = (FLOAT, [None, None])
    if d.chance(0.5):
        graph = d.subgraph(advance, matrix, matrix, results=(FLOAT, FLOAT))
        axes = {"scan_input_axes": [1], "scan_output_axes": [1], "scan_input_directions": [d.pick(0, 1)]}
        return d.pick(*d.op("Scan", start, x, body=graph, num_scan_inputs=1, outputs=2, **axes))

    def body(counter, going, state):
        return going, *advance(state, d.op("Gather", x, counter, axis=1))

    graph = d.subgraph(body, *COUNTER_AND_CONDITION, matrix, results=(BOOL, FLOAT, FLOAT))
    return d.pick(*d.op("Loop", d.scalar_size(x, 1), True, start, body=graph, outputs=2))


@step()
def recurrent_layer(d):
    x, units = _sequence(d), d.pick(3, 8)
    (kind, gates), (direction, sides) = d.pick(("LSTM", 4), ("GRU", 3)), d.pick(("forward", 1), ("bidirectional", 2))
    weights = [d.normal(sides, gates * units, depth, deviation=depth**-0.5) for depth in (x.shape[2], units)]
    steps = d.op("Transpose", x, perm=[1, 0, 2])
    states = d.op(kind, steps, *weights, d.normal(sides, 2 * gates * units), hidden_size=units, direction=direction)
    return d.op("Reshape", d.op("Transpose", states, perm=[2, 0, 1, 3]), [0, 0, -1])
