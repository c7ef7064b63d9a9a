"""Whatever `infer` accepts, generated code runs without checks. So whatever it accepts must be runnable."""

import random
import types
import typing

import numpy as np
import pytest

import neurun
from neurun import ElementType, Graph, NeurunError, Padding, Quantization, placeholder, quantized
from neurun.conformance import all_cases
from neurun.plugin import Composite

INTEGERS = (0, 1, 1, 2, 3, 4, 7, -1, -2, -5, 300, 2**30, 2**31 - 1, 2**31, 2**62, -(2**63))
FLOATS = (0.0, 1.0, -1.0, 0.5, 1e-45, 1e-30, 1e30, 1e300, np.inf, -np.inf, np.nan)
DTYPES = ("bool", "int8", "uint8", "int16", "uint16", "int32", "int64", "uint64", "float16", "float32", "complex64")
LIMITS = neurun.Limits(tensor_bytes=1 << 20)

SEEDS = {}
for case in all_cases():
    node = case.graph.nodes[0]
    if len(case.graph.nodes) == 1 and not isinstance(node.op, Composite) and node.inputs[0].type.size < 2000:
        SEEDS.setdefault(case.operation, []).append(node)


def any_element(rng, shape=()):
    dtype = rng.choice(DTYPES)
    if "int" not in dtype or rng.random() < 0.4:
        return ElementType(dtype)
    if shape and rng.random() < 0.4:
        axis = rng.randrange(len(shape))
        return ElementType(dtype, Quantization([rng.choice((0, 0.5)) for _ in range(min(shape[axis], 99))], 0, axis))
    return quantized(dtype, rng.choice((1e-45, 1e-20, 0.5, 1e20, 3e38)), rng.choice((0, 127)))


def changed(rng, item, annotation=None):
    """Another value of the same sort."""
    if isinstance(item, bool):
        return not item
    if isinstance(item, int | float):
        return rng.choice(INTEGERS if isinstance(item, int) else FLOATS)
    if isinstance(item, str):
        return rng.choice(typing.get_args(annotation))
    if isinstance(item, Padding):
        return rng.choice((Padding.same(), Padding.valid(), Padding.explicit(*changed(rng, tuple(item.value))[:4])))
    if isinstance(item, tuple):
        if not item or rng.random() < 0.15:
            return rng.choice((item[1:], (*item, 1)))
        position = rng.randrange(len(item))
        return (*item[:position], changed(rng, item[position]), *item[position + 1 :])
    if (isinstance(annotation, types.UnionType) and ElementType in typing.get_args(annotation)) or item is not None:
        return any_element(rng)
    return changed(rng, rng.choice((0, 0.0, (0.0, 1.0), (2, 2))))


def mutated(rng, node):
    op, inputs = node.op, [(value.shape, value.element) for value in node.inputs]
    for _ in range(rng.choice((1, 1, 2, 3))):
        position, fields, dice = rng.randrange(len(inputs)), type(op).model_fields, rng.random()
        shape, element = inputs[position]
        if dice < 0.45 and fields:
            name = rng.choice(list(fields))
            op = op.replace(**{name: changed(rng, getattr(op, name), fields[name].annotation)})
        elif dice < 0.65:
            inputs[position] = changed(rng, shape), element
        elif dice < 0.75 and shape:
            old, new = rng.choice(shape), rng.choice((0, 1))
            inputs = [(tuple(new if n == old else n for n in s), e) for s, e in inputs]
        elif dice < 0.85:
            inputs[position] = shape, any_element(rng, shape)
        else:
            new = any_element(rng)
            inputs = [(s, new if e == element else e) for s, e in inputs]
    values = [placeholder(None, shape, element) for shape, element in inputs]
    return Graph(values, op.apply(*values))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("operation", SEEDS)
def test_a_damaged_node_is_refused_or_runs(operation):
    rng, ran = random.Random(operation), 0
    for _ in range(250):
        try:
            graph = mutated(rng, rng.choice(SEEDS[operation]))
            session = neurun.Session(graph, ["cpu"], limits=LIMITS, optimize=False)
        except NeurunError:
            continue
        if all(value.type.is_concrete for value in graph.inputs):
            try:
                results = session.run([np.zeros(value.shape, value.dtype) for value in graph.inputs])
            except neurun.errors.IndexOutOfRange:
                assert any(value.dtype.kind == "i" for value in graph.inputs[1:])
                continue
            assert [result.shape for result in results.values()] == [value.shape for value in graph.outputs]
            ran += 1
    assert ran > 10
