import pickle

import numpy as np
import pytest

from neurun import ElementType, Graph, Padding, Quantization, Session, State, constant, ops, placeholder, quantized
from neurun.errors import Invalid
from neurun.formulas.expression import Formula, operand
from neurun.plugin import UNKNOWN, unique_names

IMAGE = placeholder("image", (1, 4, 4, 3))
INTEGERS = placeholder("integers", (3,), "uint8")
BYTES = placeholder("bytes", (1, 4, 4, 3), quantized("int8", 0.5))


def ones(*shape, element="float32"):
    return constant(np.ones(shape), element)


def test_operators():
    x = placeholder("x", (1, 2))
    y = -(np.float32([1, 2]) - x) * 2 / [1, 4] @ [[1], [100]] + 8 / x
    assert Session(Graph([x], {"y": y}), ["cpu"]).run(np.float32([[2, 4]]))["y"].tolist() == [[106, 104]]


@pytest.mark.parametrize(
    ("size", "kernel", "stride", "dilation", "before_and_after"),
    [(5, 3, 1, 1, (1, 1)), (6, 3, 2, 1, (0, 1)), (7, 3, 2, 1, (1, 1)), (8, 2, 4, 1, (0, 0)), (5, 2, 1, 3, (1, 2))],
)
def test_same_padding_is_resolved_for_backends(size, kernel, stride, dilation, before_and_after):
    op = ops.MaxPool2D(kernel=(kernel, 1), stride=(stride, 1), dilation=(dilation, 1), padding=Padding.same())
    y = op(placeholder("x", (1, size, 2, 1)))
    assert y.producer.op.padding == Padding.explicit(0, 0, *before_and_after)
    assert y.shape == (1, -(-size // stride), 2, 1)


def test_free_dimensions_are_carried_where_they_can_be():
    x = placeholder("x", (None, 8, None, 3))
    assert ops.Conv2D(stride=(2, 2))(x, ones(5, 2, 2, 3)).shape == (UNKNOWN, 4, UNKNOWN, 5)
    assert not ops.GatherND()(IMAGE, placeholder("places", (None,), "int32")).type.ranked


def test_missing_and_repeated_names_become_unique():
    assert unique_names(["a", None, "a", "a#2", "x_1", "a"], "x") == ("a", "x_1#2", "a#3", "a#2", "x_1", "a#4")


def test_a_long_graph_pickles():
    x = y = placeholder("x", ())
    for _ in range(2000):
        y = -y
    assert len(pickle.loads(pickle.dumps(Graph([x], y))).nodes) == 2000


def test_constants_are_brought_to_the_form_that_kernels_assume():
    assert constant(np.array([1, 256], ">i4")).data.tobytes() == np.int32([1, 256]).tobytes()
    assert constant(np.uint8([0, 2, 255]).view(bool)).data.tobytes() == bytes([0, 1, 1])
    assert constant(np.frombuffer(bytes(9), "float32", offset=1)).data.flags.aligned


def test_an_operation_prints_as_it_was_written():
    op = ops.Conv2D(padding=Padding.explicit(top=1), output=quantized("int8", 0.5, 3))
    assert repr(op) == "Conv2D(output=ElementType('int8', Quantization(0.5, 3)), padding=Padding.explicit(top=1))"


REFUSALS = {
    "greater than or equal to 0": lambda: Padding.explicit(left=-1),
    "stride.0=0": lambda: ops.Conv2D(stride=(0, 1)),
    "strides=": lambda: ops.Conv2D(strides=(1, 1)),
    "k: Input should be less than": lambda: ops.TopK(k=10**5000),
    "kernel is missing": lambda: ops.MaxPool2D(),
    "lower bound": lambda: ops.Clamp(bounds=(float("nan"), 1)),
    "wrong number of inputs": lambda: ops.Conv2D()(IMAGE),
    "3 input channels do not fit": lambda: ops.Conv2D()(IMAGE, ones(2, 1, 1, 2)),
    "exceeds padded input": lambda: ops.Conv2D()(IMAGE, ones(2, 5, 1, 3)),
    "bias must have shape": lambda: ops.Conv2D()(IMAGE, ones(2, 1, 1, 3), ones(3)),
    "needs quantized": lambda: ops.Conv2D()(BYTES, ones(2, 1, 1, 3)),
    "along axis 0, not 3": lambda: ops.Conv2D()(
        BYTES, ones(3, 1, 1, 3, element=ElementType("int8", Quantization([1, 2, 3], axis=3)))
    ),
    "stride, dilation, padding or output size": lambda: ops.TransposeConv(stride=(2**30, 1), output_size=(2, 2))(
        IMAGE, ones(1, 1, 1, 3)
    ),
    "far larger than the image": lambda: ops.MaxPool2D(kernel=(2**30, 1), padding=Padding.same())(IMAGE),
    "do not lie within 3": lambda: ops.Slice(start=(1,), size=(3,), step=(-1,))(INTEGERS),
    "not a permutation": lambda: ops.Transpose(permutation=(0, 1, 1, 3))(IMAGE),
    "cannot reshape 48": lambda: ops.Reshape(shape=(-1, 5))(IMAGE),
    "does not fit a dimension of 3": lambda: ops.Pad(amounts=((3, 0),), mode="reflect")(INTEGERS),
    "padding value 0.5": lambda: ops.Pad(amounts=((1, 0),), value=0.5)(INTEGERS),
    "do not broadcast": lambda: IMAGE + ones(4),
    "equal element types": lambda: IMAGE + INTEGERS,
    "uint8 cannot hold 0.5": lambda: INTEGERS * 0.5,
    "cannot make a constant": lambda: INTEGERS + 300,
    "a bare number has no scale": lambda: BYTES + 1,
    "not a dtype": lambda: placeholder("x", (1,), "flaot32"),
    "empty shape": lambda: placeholder("x", (0, 2**40)),
    "not a positive number": lambda: Quantization([0.0], axis=0),
    "outside the range of uint8": lambda: quantized("uint8", 1, -1),
    "not among its inputs": lambda: Graph([], -IMAGE),
    "appears twice": lambda: Graph([IMAGE, IMAGE], IMAGE),
    "Values, not ndarray": lambda: Graph([], {"y": np.ones(1)}),
    "starts as float64": lambda: Graph([], [], [State(IMAGE, -IMAGE, np.zeros(IMAGE.shape))]),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_a_refusal_names_its_cause(cause):
    with pytest.raises(Invalid) as refusal:
        REFUSALS[cause]()
    assert cause in str(refusal.value)


@pytest.mark.parametrize("backend", ["cpu", "acl_neon"])
def test_a_graph_keeps_its_weights_when_the_callers_array_is_reused(backend):
    x, scratch = placeholder("x", (None, 2)), np.float32([1, 2])
    y = x * scratch
    scratch[:] = 10
    session = Session(Graph([x], {"y": y + scratch[:]}), [backend])
    scratch[:] = 0
    assert session.run([[1, 1]])["y"].tolist() == [[11, 12]]


def test_a_constant_shares_memory_that_is_read_only():
    weights = np.frombuffer(bytes(16), "float32")
    assert np.shares_memory(constant(weights).data, weights)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: constant([1.5], "int8"), "int8 cannot hold"),
        (lambda: constant(np.array([300]), "int8"), "int8 cannot hold"),
        (lambda: constant({}, "float32"), "cannot make a constant"),
        (lambda: Quantization(1, 0.5), "whole number"),
        (lambda: Quantization("a"), "cannot read the scale"),
        (lambda: placeholder("x", [1.5, 3]), "is not a shape"),
        (lambda: placeholder("x", 3), "is not a shape"),
        (lambda: Graph([IMAGE], None), "outputs are Values"),
        (lambda: Graph([], IMAGE, [State(IMAGE, IMAGE, [0.0])]), "start as an array"),
        (lambda: Padding(type="same", value=(1, 0, 0, 0)), "takes no amounts"),
    ],
)
def test_what_would_be_changed_or_ignored_is_refused(build, message):
    with pytest.raises(Invalid, match=message):
        build()


def test_formulas_tell_the_two_zeros_apart():
    x = operand(0, "float32")
    assert Formula.of(x * 0.0) != Formula.of(x * -0.0)
