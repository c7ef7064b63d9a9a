"""Seeded random graphs give what `cpu` alone gives, wherever their nodes run and under either executor."""

import random
import time

import numpy as np
import pytest

from neurun import ElementType, Graph, Padding, Session, constant, ops, placeholder, quantized
from tests.acl_cl.support import require_device
from tests.runtime.support import CountingMemory, backend, session_on

SHAPE = (1, 6, 6, 8)
ELEMENTS = [ElementType("float32"), quantized("int8", 0.05, 3), quantized("uint8", 0.05, 120)]


def numbers(generator, shape, element):
    if element.dtype.kind == "f":
        return generator.uniform(-1, 1, shape).astype(np.float32)
    return (generator.integers(-100, 100, shape) + element.zero_point).astype(element.dtype)


def random_graph(seed, size):
    """Every tensor has one type, so any can feed any node, and few kernels need compiling."""
    choose, generator, element = random.Random(seed), np.random.default_rng(seed), ELEMENTS[seed % len(ELEMENTS)]
    weight = quantized(element.dtype, 0.003, element.zero_point) if element.quantization else element

    def weights(*shape):
        return constant(numbers(generator, shape, weight), weight)

    def halves(a, b):
        half = ops.Slice(start=(0, 0, 0, 2), size=(1, 6, 6, 4), step=(1, 1, 1, 1))
        return ops.Concat()(half(a), half(b))

    layers = [
        lambda a, b: ops.Conv2D(clamp=(-2, 2))(a, weights(8, 1, 1, 8)),
        lambda a, b: ops.DepthwiseConv2D(padding=Padding.same(), clamp=(-2, 2))(a, weights(1, 3, 3, 8)),
        lambda a, b: ops.MaxPool2D(kernel=(3, 3), padding=Padding.same())(a),
        lambda a, b: ops.Binary(function="add")(a, b),
        lambda a, b: ops.Binary(function="sub")(a, b),
        lambda a, b: ops.Unary(function="tanh")(a),
        lambda a, b: ops.Transpose(permutation=(0, 2, 1, 3))(a),
        halves,
    ]
    inputs = [placeholder(name, SHAPE, element) for name in "ab"]
    values = list(inputs)
    for _ in range(size):
        values.append(choose.choice(layers)(choose.choice(values[-4:]), choose.choice(values)))
    outputs = [*values[-3:], *choose.choices(values, k=2)]
    return Graph(inputs, outputs), [[numbers(generator, SHAPE, element) for _ in inputs] for _ in range(2)]


def check(seed, size, backends, executor):
    graph, runs = random_graph(seed, size)
    alone, choose = Session(graph, ["cpu"]), random.Random(seed)
    names = [getattr(kind, "name", kind) for kind in backends]
    pins, current = {}, None
    for record in alone.placement:
        current = choose.choice(names) if not current or choose.random() < 0.6 else current
        pins[record.node] = current
    with session_on(graph, *backends, placement=pins, executor=executor) as mixed:
        assert [record.backend for record in mixed.placement] == list(pins.values())
        for inputs in runs:
            for got, wanted in zip(mixed.run(inputs).values(), alone.run(inputs).values(), strict=True):
                tolerance = 1e-4 if wanted.dtype.kind == "f" else 0
                np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance)


@pytest.mark.parametrize("executor", ["linear", "dataflow"])
@pytest.mark.parametrize("seed", range(9))
def test_over_the_built_in_backends(seed, executor):
    require_device()
    check(seed, 14, ["cpu", "acl_neon", "acl_cl"], executor)


@pytest.mark.parametrize("executor", ["linear", "dataflow"])
@pytest.mark.parametrize("seed", range(40))
def test_over_several_memories_with_uneven_pace(seed, executor):
    pace = random.Random(seed)

    def dawdle(node):
        time.sleep(pace.choice([0, 0, 0.001]))

    shared = CountingMemory()
    memories = {"host": None, "own": CountingMemory(), "first_sharer": shared, "second_sharer": shared}
    check(seed, 30, ["cpu", *(backend(name, memory=m, before=dawdle) for name, m in memories.items())], executor)
