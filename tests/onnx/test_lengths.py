"""Sequences of many lengths share plans, where padding them cannot change a result."""

import gc
import weakref

import numpy as np
import onnx
import pytest

import neurun
from neurun.compiler.pipeline import Compiler
from neurun.runtime import buckets
from tests.onnx.checks import assert_matches, onnx_runtime
from tests.onnx.models import ATTENTION, NUMBERS, build, edited, floats


@pytest.fixture
def plans(monkeypatch):
    """The graphs that get planned. No length earns a plan of its own by running long."""
    planned, plan = [], Compiler.plan
    monkeypatch.setattr(
        Compiler, "plan", lambda self, graph, rewrite: planned.append(graph) or plan(self, graph, rewrite)
    )
    monkeypatch.setattr(buckets, "_PLANNING_SECONDS", np.inf)
    return planned


def tokens(length):
    return {"ids": NUMBERS.integers(0, 20, (2, length))}


def with_positions(count):
    def lengthen(model):
        (table,) = (tensor for tensor in model.graph.initializer if tensor.name == "positions")
        table.CopyFrom(onnx.numpy_helper.from_array(floats(count, 8), table.name))

    return edited(ATTENTION.data, lengthen)


@pytest.mark.parametrize("positions", [50, 255, 512])
def test_a_new_length_needs_no_new_plan(plans, positions):
    data = with_positions(positions)
    session, peer = neurun.Session(data), onnx_runtime(data)
    for length in range(2, 49):
        assert_matches(session, peer, tokens(length))
    assert [graph.inputs[0].shape[1] for graph in plans] == [2, 8, 16, 24, 32, 40, 48]


def test_padding_changes_no_bit(plans):
    session = neurun.Session(ATTENTION.data)
    for length in (3, 4, 5, 17, 22):
        feed = tokens(length)
        np.testing.assert_array_equal(session.run(feed)["y"], neurun.Session(ATTENTION.data).run(feed)["y"])


def test_lengths_at_the_end_of_the_position_table_run_exactly(plans):
    data = with_positions(32)
    session, peer = neurun.Session(data, ["cpu"]), onnx_runtime(data)
    for length in (3, 30, 9):
        assert_matches(session, peer, tokens(length))
    assert [graph.inputs[0].shape[1] for graph in plans] == [3, 30, 16]
    with pytest.raises(neurun.NeurunError, match="broadcast"):
        session.run(tokens(33))


def test_a_length_that_keeps_coming_gets_its_own_plan(plans, monkeypatch):
    monkeypatch.setattr(buckets, "_PLANNING_SECONDS", 0)
    session, peer = neurun.Session(ATTENTION.data, ["cpu"]), onnx_runtime(ATTENTION.data)
    for length in (3, 9, 9, 9):
        assert_matches(session, peer, tokens(length))
    assert [graph.inputs[0].shape[1] for graph in plans] == [3, 16, 9]


def test_closing_a_session_frees_its_padded_plans():
    session = neurun.Session(ATTENTION.data, ["cpu"])
    session.run(tokens(3))
    session.run(tokens(9))
    gc.disable()
    try:
        operation = weakref.ref(session.placement[-1].node.op)
        session.close()
        del session
        assert operation() is None
    finally:
        gc.enable()


LENGTH = "shape = Shape (x) \n length = Gather (shape, one) \n"


@pytest.mark.parametrize(
    "nodes",
    [
        "y = ReduceMean <axes = [1]> (x)",
        "a = Exp (x) \n y = ReduceMin <axes = [1]> (a)",
        "a = Exp (x) \n y = ReduceProd <axes = [1]> (a)",
        "a = Log (x) \n b = Transpose <perm = [0, 2, 1]> (a) \n y = MatMul (b, a)",
        "y = CumSum <reverse = 1> (x, one)",
        "y = Gather <axis = 1> (x, last)",
        "y = Slice (x, last, first, ones, last)",
        "y = Concat <axis = 1> (x, x)",
        "a = Transpose <perm = [0, 2, 1]> (x) \n b = Shape (x) \n y = Reshape (a, b)",
        "a = Transpose <perm = [0, 2, 1]> (x) \n y = MaxPool <kernel_shape = [2], pads = [0, 1]> (a)",
        "a = Sub (x, x) \n b = Transpose <perm = [0, 2, 1]> (a) \n y = Hardmax (b)",
        LENGTH + "n = Cast <to = 1> (length) \n y = Div (x, n)",
        LENGTH + "odd = Equal (length, eleven) \n n = Cast <to = 1> (odd) \n y = Add (x, n)",
        LENGTH + "rest = Mod (length, seven) \n n = Cast <to = 1> (rest) \n y = Add (x, n)",
    ],
)
def test_no_result_depends_on_the_padding(nodes):
    constants = {"one": 1, "ones": [1], "last": [-1], "first": [-99], "eleven": 11, "seven": 7}
    data = build(f"(float[1, L, 3] x) => (float[A, B, C] y) {{ {nodes} }}", **constants)
    session, peer = neurun.Session(data, ["cpu"]), onnx_runtime(data)
    for length in (3, 4, 11, 13, 6):
        assert_matches(session, peer, {"x": np.abs(floats(1, length, 3)) + 0.1})
