"""One program serves every shape."""

import numpy as np
import pytest

from neurun import Graph, Session, ops, placeholder
from neurun.conformance.cases import layers
from neurun.errors import IndexOutOfRange
from neurun.tools.profiling import profile
from neurun_acl_cl import programs
from neurun_acl_cl.codegen.free_sizes import division_multiplier, division_shift
from tests.acl_cl.support import open_session, pretend


def test_division_by_a_multiplication_is_exact():
    random = np.random.default_rng(0)
    powers = [(1 << n) + d for n in range(1, 31) for d in (-1, 0, 1)]
    for divisor in [*powers, 2**31 - 1, *random.integers(1, 1 << 20, 200).tolist()]:
        multiplier, last = division_multiplier(divisor), (2**31 - 1) // divisor * divisor
        assert multiplier < 1 << 32
        for a in (0, divisor - 1, divisor, last - 1, last, 2**31 - 1):
            assert a * multiplier >> 31 + division_shift(divisor) == a // divisor


@pytest.mark.parametrize(("gpu", "precision", "tolerance"), [(False, "float32", 1e-5), (True, "float16", 1e-2)])
@pytest.mark.parametrize("name", ["images", "attention"])
def test_a_stream_of_shapes_builds_nothing_after_its_first_call(monkeypatch, draw, name, gpu, precision, tolerance):
    pretend(monkeypatch, gpu=gpu)
    if name == "images":
        x = placeholder("x", (None, None, None, 4))
        y = ops.Conv2D(padding=layers.SAME, stride=(2, 2))(x, draw.constant((8, 3, 3, 4)))
        y = ops.AvgPool2D(kernel=(3, 3), padding=layers.SAME)(y)
        graph = Graph([x], [y, ops.Reduce(function="mean", axes=(1, 2))(y)])
        shapes = [(2, 9, 8, 4), (3, 17, 30, 4), (1, 4, 5, 4), (9, 250, 251, 4), (2, 9, 8, 4)]
    else:
        x = placeholder("x", (None, None, 8))
        scores = ops.MatMul()(x, ops.Transpose(permutation=(0, 2, 1))(x))
        graph = Graph([x], ops.MatMul()(ops.Softmax()(scores), x))
        shapes = [(2, 7, 8), (3, 33, 8), (1, 2, 8), (4, 300, 8), (2, 7, 8)]
    monkeypatch.setenv("NEURUN_PRECISION", precision)
    session, reference = open_session(graph), Session(graph, ["cpu"])
    for shape in shapes:
        given = draw.random.uniform(-1, 1, shape).astype(np.float32)
        for got, wanted in zip(session.run(given).values(), reference.run(given).values(), strict=True):
            np.testing.assert_allclose(got, wanted, atol=tolerance)
        monkeypatch.setattr(programs.Program, "__init__", lambda *_, **__: pytest.fail("it built a program"))


def test_an_index_is_checked_against_the_size_of_its_own_run():
    x, indices = placeholder("x", (None, None)), placeholder("indices", (1,), "int32")
    session = open_session(Graph([x, indices], {"y": ops.Gather()(x, indices)}))
    table = np.arange(12, dtype=np.float32).reshape(6, 2)
    assert session.run([table, np.int32([5])])["y"].tolist() == [[10, 11]]
    with pytest.raises(IndexOutOfRange, match="index 5 is outside a dimension of 4"):
        session.run([table[:4], np.int32([5])])


def test_a_profile_at_free_sizes():
    x = placeholder("x", (None, None))
    rows = profile(open_session(Graph([x], ops.Softmax()(x))), [np.ones((3, 5), np.float32)], runs=1).rows
    assert [row.seconds > 0 for row in rows if row.nodes] == [True]
