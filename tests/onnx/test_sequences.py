"""Sequences and optionals inside a graph."""

import numpy as np
import pytest

import neurun
from neurun.errors import IndexOutOfRange, InputError, Invalid, Unsupported
from tests.onnx.checks import assert_matches, kinds, onnx_runtime
from tests.onnx.models import build, floats

NUMBERS = {"zero": np.int64(0), "one": np.int64(1), "two": np.int64(2), "last": np.int64(-1), "yes": True}
GRAPHS = {
    "items of unlike shapes": """(float[N, 3] x, int64 n) => (float[] a, float[] b, int64 count) {
        total = ReduceSum <keepdims = 0> (x)
        pair = SequenceConstruct (x, total)
        turned = Transpose (x)
        three = SequenceInsert (pair, turned, last)
        a = SequenceAt (three, n)
        rest = SequenceErase (three, zero)
        b = SequenceAt (rest, zero)
        count = SequenceLength (rest)
    }""",
    "splitting and joining": """(float[N, 3] x, int64 n) => (float[] a, float[] b) {
        pairs = SplitToSequence (x, two)
        fewer = SequenceErase (pairs)
        a = ConcatFromSequence <axis = 0> (fewer)
        columns = SplitToSequence <axis = -1, keepdims = 0> (x)
        b = ConcatFromSequence <axis = 0, new_axis = 1> (columns)
    }""",
    "a list that a loop grows": """(float[N, 3] x, int64 n) => (float[] y) {
        rows = SplitToSequence (x)
        empty = SequenceEmpty ()
        trips = Add (n, one)
        grown = Loop (trips, yes, empty) <body = step (int64 i, bool going, seq(float[]) before) => (
            bool on, seq(float[]) after
        ) {
            on = Identity (going)
            row = SequenceAt (rows, i)
            times = Add (i, one)
            repeats = SequenceConstruct (times, one)
            shape = ConcatFromSequence <axis = 0, new_axis = 1> (repeats)
            repeated = Tile (row, shape)
            after = SequenceInsert (before, repeated)
        }>
        y = ConcatFromSequence <axis = 0> (grown)
    }""",
    "mapping": """(float[N, 3] x, int64 n) => (float[] y) {
        parts = SplitToSequence (x, two)
        top = ReduceMax (x)
        mapped = SequenceMap (parts, top) <body = each (float[A, B] part, float[1, 1] most) => (float[A, B] out) {
            lowered = Sub (part, most)
            out = Mul (lowered, top)
        }>
        y = ConcatFromSequence <axis = 0> (mapped)
    }""",
    "an optional from a branch": """(float[N, 3] x, int64 n) => (float[] y, bool has) {
        wanted = Equal (n, one)
        maybe = If (wanted) <
            then_branch = a () => (optional(float[]) some) { some = Optional (x) },
            else_branch = b () => (optional(float[]) none) { none = Optional <type = float[]> () }
        >
        has = OptionalHasElement (maybe)
        y = If (has) <
            then_branch = c () => (float[] got) { got = OptionalGetElement (maybe) },
            else_branch = d () => (float[] other) { other = Neg (x) }
        >
    }""",
}


@pytest.mark.parametrize("name", GRAPHS)
def test_matches_onnx_runtime(name):
    data = build(GRAPHS[name], **NUMBERS)
    session, peer = neurun.Session(data), onnx_runtime(data)
    for n, rows in enumerate((5, 4, 5)):
        assert_matches(session, peer, {"x": floats(rows, 3), "n": np.array(n)})


def test_an_item_is_read_without_joining_the_others():
    text = """(float[3] x) => (float[3] y) {
        a = Neg (x)
        b = Exp (x)
        both = SequenceConstruct (a, b)
        y = SequenceAt (both, one)
    }"""
    assert kinds(neurun.Session(build(text, **NUMBERS))) == ["exp"]


@pytest.mark.parametrize(
    ("nodes", "error", "message"),
    [
        ("s = SequenceConstruct (x) y = SequenceAt (s, one)", IndexOutOfRange, "a sequence of 1 has no position 1"),
        ("s = SequenceConstruct (x) y = Neg (s)", Invalid, "takes tensors"),
        ("y = SequenceAt (x, zero)", Invalid, "input 0 must be a sequence"),
        ("y = SequenceConstruct (x)", Unsupported, "cannot be an output"),
        ("s = Optional <type = float[]> () y = OptionalGetElement (s)", InputError, "the optional is empty"),
    ],
)
def test_misuse_is_named(nodes, error, message):
    with pytest.raises(error, match=message):
        neurun.Session(build(f"(float[3] x) => (float[] y) {{ {nodes} }}", **NUMBERS)).run(floats(3))
