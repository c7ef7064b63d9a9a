"""Models with subgraphs and variables. Each function gives a model's bytes and the inputs of successive runs."""

import numpy as np

from tests.tflite.building import Op, Subgraph, Tensor, build, const, options

VECTOR = np.array([1, -2, 3], np.float32)
PROGRAMS = {}


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def vector(name=None):
    return Tensor(shape=(3,), name=name)


def handle(name):
    """A resource tensor, and the operator that makes it."""
    tensor = Tensor("resource")
    return tensor, Op("VAR_HANDLE", [], [tensor], options("VarHandle", container="", sharedName=name))


def scaling(factor):
    x, y = vector(), vector()
    return Subgraph([Op("MUL", [x, const(factor)], [y])], [x])


def counting_below(limit, *others):
    """The condition of a loop that carries a counter and `others`."""
    i, more = Tensor("int32"), Tensor("bool")
    return Subgraph([Op("LESS", [i, const(limit)], [more])], [i, *others])


def call_while(inputs, outputs, condition=1, body=2):
    return Op("WHILE", inputs, outputs, options("While", condSubgraphIndex=condition, bodySubgraphIndex=body))


def call_if(inputs, outputs, then=1, otherwise=2):
    return Op("IF", inputs, outputs, options("If", thenSubgraphIndex=then, elseSubgraphIndex=otherwise))


def call_composite(inputs, outputs, subgraph=1):
    table = options("StableHLOComposite", name="example.layer", decompositionSubgraphIndex=subgraph)
    table.compositeAttributes = [0]
    return Op("STABLEHLO_COMPOSITE", inputs, outputs, table)


def initializing(name, value):
    variable, make = handle(name)
    return Subgraph([make, Op("ASSIGN_VARIABLE", [variable, const(value)], [])], [], [])


def accumulate(variable, x, total):
    before = vector()
    return [
        Op("READ_VARIABLE", [variable], [before]),
        Op("ADD", [before, x], [total]),
        Op("ASSIGN_VARIABLE", [variable, total], []),
    ]


def call_once(subgraph):
    return Op("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=subgraph))


@program
def branches():
    flag, x = Tensor("bool", (1,)), vector()
    main = Subgraph([call_if([flag, x], [vector()])], [flag, x])
    return build(main, scaling(2.0), scaling(-1.0)), [[np.array([flag]), VECTOR] for flag in (True, False, True)]


@program
def branches_of_different_shapes():
    flag, x, inner = Tensor("bool", (1,)), vector(), vector()
    doubled = Subgraph([Op("TILE", [inner, const([2])], [Tensor(shape=(6,))])], [inner])
    main = Subgraph([call_if([flag, x], [Tensor(shape=(1,), signature=(-1,))])], [flag, x])
    return build(main, doubled, scaling(3.0)), [[np.array([flag]), VECTOR] for flag in (True, False)]


def _halving_loop(start):
    x, i, carried, following, halved = vector(), Tensor("int32"), vector(), Tensor("int32"), vector()
    main = Subgraph(
        [call_while([start, x], [Tensor("int32"), vector()])], [x] if start.data is not None else [start, x]
    )
    steps = [Op("ADD", [i, const(1)], [following]), Op("MUL", [carried, const(0.5)], [halved])]
    return build(main, counting_below(5, vector()), Subgraph(steps, [i, carried], [following, halved]))


@program
def counted_loop():
    return _halving_loop(const(0)), [[VECTOR], [-VECTOR]]


@program
def loop_whose_length_is_an_input():
    return _halving_loop(Tensor("int32")), [[np.array(start, np.int32), VECTOR] for start in (0, 3, 9)]


@program
def loop_that_grows_a_tensor():
    def growing():
        return Tensor(shape=(3,), signature=(-1,))

    start, x, i, carried, following, longer = (
        Tensor("int32"),
        vector(),
        Tensor("int32"),
        growing(),
        Tensor("int32"),
        growing(),
    )
    main = Subgraph([call_while([start, x], [Tensor("int32"), growing()])], [start, x])
    steps = [
        Op("ADD", [i, const(1)], [following]),
        Op("CONCATENATION", [carried, const([7.0])], [longer], options("Concatenation")),
    ]
    data = build(main, counting_below(3, growing()), Subgraph(steps, [i, carried], [following, longer]))
    return data, [[np.array(start, np.int32), VECTOR] for start in (0, 2)]


def filling_a_list(length):
    """A loop that stores its counter times a vector in each row, as the converter writes that."""

    def rows():
        return Tensor(shape=(length, 3), signature=(-1, 3))

    def vector_of(first, second):
        wrapped, joined = Tensor("int32", (1,)), Tensor("int32", (2,))
        steps.append(Op("RESHAPE", [first, const([1])], [wrapped]))
        steps.append(Op("CONCATENATION", [wrapped, const([second])], [joined], options("Concatenation")))
        return joined

    start, empty = Tensor("int32"), rows()
    main = Subgraph([call_while([start, empty], [Tensor("int32"), rows()])], [start, empty])
    i, following, factor, item = Tensor("int32"), Tensor("int32"), Tensor(), Tensor(shape=(1, 3))
    before, head, tail, after = rows(), rows(), rows(), rows()
    steps = [
        Op("ADD", [i, const(1)], [following]),
        Op("CAST", [i], [factor]),
        Op("MUL", [factor, const(VECTOR[None])], [item]),
    ]
    head_size, tail_start = vector_of(i, -1), vector_of(following, 0)
    steps += [
        Op("SLICE", [before, const([0, 0]), head_size], [head]),
        Op("SLICE", [before, tail_start, const([-1, -1])], [tail]),
        Op("CONCATENATION", [head, item, tail], [after], options("Concatenation")),
    ]
    data = build(main, counting_below(length, rows()), Subgraph(steps, [i, before], [following, after]))
    return data, [[np.array(start, np.int32), np.ones((length, 3), np.float32)] for start in (0, 2)]


@program
def loop_that_fills_a_list():
    return filling_a_list(5)


@program
def nested_composites():
    x, middle, inner, scaled = vector(), vector(), vector(), vector()
    main = Subgraph([call_composite([x], [middle]), call_composite([middle], [vector()])], [x])
    layer = Subgraph([call_composite([inner], [scaled], 2), Op("TANH", [scaled], [vector()])], [inner])
    return build(main, layer, scaling(0.3)), [[VECTOR]]


@program
def running_total():
    (variable, make), x, total = handle("total"), vector(), vector()
    main = Subgraph([call_once(1), make, *accumulate(variable, x, total)], [x], [total])
    return build(main, initializing("total", [10.0, 20.0, 30.0])), [[VECTOR * step] for step in range(4)]


@program
def computed_initial_value():
    (variable, make), x, total = handle("total"), vector(), vector()
    main = Subgraph([call_once(1), make, *accumulate(variable, x, total)], [x], [total])
    (variable, make), filled = handle("total"), vector()
    steps = [make, Op("FILL", [const([3]), const(4.0)], [filled]), Op("ASSIGN_VARIABLE", [variable, filled], [])]
    return build(main, Subgraph(steps, [], [])), [[VECTOR]] * 2


@program
def variable_that_grows():
    (variable, make), x = handle("history"), vector()
    before, after = Tensor(), Tensor()
    steps = [
        Op("READ_VARIABLE", [variable], [before]),
        Op("CONCATENATION", [before, x], [after], options("Concatenation")),
        Op("ASSIGN_VARIABLE", [variable, after], []),
    ]
    main = Subgraph([call_once(1), make, *steps], [x], [after])
    return build(main, initializing("history", [5.0, 6.0])), [[VECTOR]] * 3


@program
def variable_changed_in_a_branch():
    (variable, make), flag, x, seen = handle("total"), Tensor("bool", (1,)), vector(), vector()
    steps = [call_once(3), make, call_if([flag, x], [vector()]), Op("READ_VARIABLE", [variable], [seen])]
    (variable, make), inner, total = handle("total"), vector(), vector()
    adding = Subgraph([make, *accumulate(variable, inner, total)], [inner], [total])
    data = build(Subgraph(steps, [flag, x], [seen]), adding, scaling(1.0), initializing("total", [1.0, 1.0, 1.0]))
    return data, [[np.array([flag]), VECTOR] for flag in (True, False, True)]


@program
def variable_passed_through_a_loop():
    (variable, make), start, returned, seen = handle("total"), Tensor("int32"), Tensor("resource"), vector()
    loop = call_while([start, variable], [Tensor("int32"), returned])
    main = Subgraph([call_once(3), make, loop, Op("READ_VARIABLE", [returned], [seen])], [start], [seen])
    i, following, passed = Tensor("int32"), Tensor("int32"), Tensor("resource")
    steps = [Op("ADD", [i, const(1)], [following]), *accumulate(passed, const(VECTOR), vector())]
    body = Subgraph(steps, [i, passed], [following, passed])
    data = build(main, counting_below(4, Tensor("resource")), body, initializing("total", [0.0, 1.0, 2.0]))
    return data, [[np.array(start, np.int32)] for start in (0, 4, 3)]


@program
def signatures_that_share_a_variable():
    """`add` adds to a total, and `scaled` multiplies it."""
    (variable, make), x, total = handle("total"), vector("x"), vector("total")
    add = Subgraph([call_once(2), make, *accumulate(variable, x, total)], [x], [total], "add")
    (variable, make), factor, held, product = handle("total"), Tensor(name="factor"), vector(), vector("product")
    steps = [call_once(2), make, Op("READ_VARIABLE", [variable], [held]), Op("MUL", [held, factor], [product])]
    scaled = Subgraph(steps, [factor], [product], "scaled")
    return build(add, scaled, initializing("total", [1.0, 1.0, 1.0])), [[VECTOR]] * 2
