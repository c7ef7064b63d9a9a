import re

import numpy as np
import pytest

import neurun
from neurun import Session
from neurun.errors import InputError
from tests.runtime.support import doubler, floats, lists, sum_and_difference

X = floats([1, 2, 3], [4, 5, 6])
DOUBLED = [[2, 4, 6], [8, 10, 12]]


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def unaligned(array):
    copy = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    assert not copy.flags.aligned
    return copy


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


WRITABLE_FORMS = {
    "plain": np.copy,
    "fortran": np.asfortranarray,
    "strided": lambda a: np.repeat(a, 2, axis=1)[:, ::2],
    "reversed": lambda a: a[::-1].copy()[::-1],
    "unaligned": unaligned,
    "byte_swapped": lambda a: a.astype(a.dtype.newbyteorder()),
}
FORMS = WRITABLE_FORMS | {
    "read_only": read_only,
    "dlpack": OnlyDLPack,
    "memoryview": memoryview,
    "narrower": lambda a: a.astype(np.float16),
    "nested_lists": lambda a: a.tolist(),
    "python_integers": lambda a: a.astype(int).tolist(),
    "list_of_rows": list,
    "subclass": lambda a: a.view(np.recarray),
}


@pytest.fixture(scope="module", params=["cpu", "acl_neon"])
def session(request):
    return Session(doubler(), [request.param])


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: [x], lambda x: {"x": x}], ids=["bare", "list", "dict"])
@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_a_tensor_gives_the_same_result(session, form, wrap):
    session.run(np.zeros_like(X))
    assert lists(session.run(wrap(FORMS[form](X)))) == {"y": DOUBLED}


def test_a_broadcast_input_is_read_in_full(session):
    assert lists(session.run(np.broadcast_to(np.float32(2), (2, 3)))) == {"y": [[4] * 3] * 2}


def test_inputs_go_by_order_or_by_name_and_outputs_keep_the_models_order():
    session, a, b = Session(sum_and_difference()), floats(5, 6, 7), floats(1, 2, 3)
    for inputs in ([a, b], (a, b), {"b": b, "a": a}):
        assert list(lists(session.run(inputs)).items()) == [("sum", [6, 8, 10]), ("difference", [4, 4, 4])]


@pytest.mark.parametrize("given", [3.0, 3, [3.0], np.float32(3), np.array(3, np.float32), [np.array(3, np.float32)]])
def test_a_scalar_input(given):
    assert lists(Session(doubler(())).run(given)) == {"y": 6}


def test_a_list_of_one_number_is_a_vector_where_the_input_is_one():
    assert lists(Session(doubler((1,))).run([3.0])) == {"y": [6]}


def test_the_caller_owns_the_outputs(session):
    first = session.run(X)["y"]
    session.run(X * 10)
    assert first.tolist() == DOUBLED
    assert first.flags.writeable


@pytest.mark.parametrize("backend", ["cpu", "acl_neon"])
def test_outputs_that_repeat_an_input_a_constant_or_each_other_are_separate_arrays(backend):
    x, seven = neurun.placeholder("x", (2, 3)), neurun.constant(floats(7))
    y = x + x
    session = Session(neurun.Graph([x], {"same": x, "y": y, "seven": seven, "again": y, "eight": seven}), [backend])
    for _ in range(2):
        outputs = session.run(X)
        assert lists(outputs) == {"same": X.tolist(), "y": DOUBLED, "seven": [7], "again": DOUBLED, "eight": [7]}
        assert not np.shares_memory(outputs["same"], X)
        assert not np.shares_memory(outputs["y"], outputs["again"])
        outputs["seven"][...] = 0


@pytest.mark.parametrize(
    ("dtype", "given", "message"),
    [
        ("float32", np.ones(2), "must be float32, got float64; convert it with .astype(np.float32)"),
        ("float32", [np.float64(1), np.float64(1)], "must be float32, got float64"),
        ("float32", np.ones(2, np.uint8), "must be float32, got uint8"),
        ("uint8", np.ones(2, np.int8), "must be uint8, got int8"),
        ("int32", np.ones(2, np.int64), "must be int32, got int64"),
        ("int32", [1, 2.5], "must be int32, which cannot hold 2.5"),
        ("uint8", [1, 256], "cannot hold 256"),
        ("uint8", [-1, 0], "cannot hold -1"),
        ("float32", [1e300, 0], "cannot hold 1e+300"),
        ("float32", [1j, 0], "cannot hold 1j"),
        ("float32", "cat.png", "must hold numbers, got a str"),
        ("float32", None, "must hold numbers, got a NoneType"),
        ("float32", {"x": [[1], [2, 3]]}, "cannot be read as an array"),
        (neurun.quantized("int8", 0.5, -3), np.ones(2, np.float32), "quantize it: round(x / 0.5) + -3, as int8"),
        (neurun.quantized("int16", 0.5), np.ones(2, np.int8), "must be int16, got int8"),
    ],
)
def test_a_lossy_or_mistaken_dtype_is_refused(dtype, given, message):
    with pytest.raises(InputError, match=f"input 'x' .*{re.escape(message)}"):
        Session(doubler((2,), dtype), ["cpu"]).run(given)


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((4, 5, 3), "got [4,5,3]; add a batch axis"),
        ((1, 3, 4, 5), "got [1,3,4,5]; move the channels last"),
        ((1, 5, 4, 3), "got [1,5,4,3]; resize or reshape"),
        ((0, 4, 5, 3), "got [0,4,5,3]; a batch needs at least one sample"),
    ],
)
def test_a_wrong_shape_is_refused_even_after_a_good_run(shape, message):
    session = Session(doubler((1, 4, 5, 3)))
    session.run(np.ones((1, 4, 5, 3), np.float32))
    with pytest.raises(InputError, match=re.escape(f"input 'x' must have shape [1,4,5,3], {message}")):
        session.run(np.ones(shape, np.float32))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"a": floats(1, 2, 3), "c": floats(1, 2, 3)}, "no input 'c'; choose from 'a', 'b'"),
        ({"a": floats(1, 2, 3)}, "no value was given for the input 'b'"),
        (floats([1, 2, 3], [1, 2, 3]), "has 2 inputs, but 1 came; pass 'a': float32[3], 'b': float32[3]"),
        ([floats(1, 2, 3)] * 3, "has 2 inputs, but 3 came"),
    ],
)
def test_wrong_names_and_counts(inputs, message):
    with pytest.raises(InputError, match=re.escape(message)):
        Session(sum_and_difference()).run(inputs)


def test_shapes_replace_the_declared_ones():
    session = Session(doubler((2, 3)), shapes={"x": (None, 2)})
    assert session.inputs[0].signature == (None, 2)
    assert lists(session.run(floats([1, 2]))) == {"y": [[2, 4]]}
    with pytest.raises(InputError, match=r"must have shape \[\?,2\]"):
        session.run(X)
    assert lists(Session(doubler((2, 3)), shapes={"x": None}).run(floats(1))) == {"y": [2]}


def test_prepare_tells_the_shapes_of_the_outputs():
    session = Session(doubler((None, 3)))
    assert session.prepare([(5, 3)]) == session.prepare({"x": [5, 3]}) == {"y": (5, 3)}
    with pytest.raises(InputError, match="cannot be"):
        session.prepare([(-5, 3)])


@pytest.mark.parametrize("form", WRITABLE_FORMS)
def test_outputs_go_into_the_callers_arrays(session, form):
    for _ in range(2):
        target = WRITABLE_FORMS[form](np.zeros_like(X))
        assert session.run(X, out=target)["y"] is target
        assert target.tolist() == DOUBLED


def test_an_output_goes_into_a_dlpack_tensor(session):
    target = np.zeros_like(X)
    session.run(X, out={"y": OnlyDLPack(target)})
    assert target.tolist() == DOUBLED


def test_some_outputs_may_be_left_to_the_session():
    target = floats(0, 0, 0)
    outputs = Session(sum_and_difference()).run([floats(5, 6, 7), floats(1, 2, 3)], out={"difference": target})
    assert list(lists(outputs).items()) == [("sum", [6, 8, 10]), ("difference", [4, 4, 4])]
    assert outputs["difference"] is target


def test_outputs_may_overwrite_the_inputs():
    session, a, b = Session(sum_and_difference()), floats(5, 6, 7), floats(1, 2, 3)
    session.run([a, b], out=[a, b])
    assert (a.tolist(), b.tolist()) == ([6, 8, 10], [4, 4, 4])
    session.bind([a, b], [a, b])()
    assert (a.tolist(), b.tolist()) == ([10, 12, 14], [2, 4, 6])


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (np.zeros((3, 2), np.float32), "must have shape [2,3], got [3,2]"),
        (np.zeros((2, 3)), "must be float32, got float64"),
        (read_only(X), "is read-only"),
        ({"y": X.tolist()}, "is a list"),
        ({"z": X}, "no output 'z'"),
    ],
)
def test_an_unfit_output_array_is_refused(session, out, message):
    with pytest.raises(InputError, match=re.escape(message)):
        session.run(X, out=out)


@pytest.mark.parametrize("form", WRITABLE_FORMS)
def test_a_bound_run_reads_what_its_arrays_hold_at_the_time(session, form):
    x, y = WRITABLE_FORMS[form](np.zeros_like(X)), np.ones_like(X)
    run = session.bind(x, y)
    x[...] = X
    assert run()["y"] is y
    assert y.tolist() == DOUBLED


def test_any_tensor_can_be_asked_for_by_name():
    x = neurun.placeholder("x", (3,))
    graph = neurun.Graph([x], {"y": neurun.ops.Clamp(bounds=(0, 4))((x + x).named("doubled"))})
    assert lists(Session(graph, outputs=["doubled"]).run(floats(-1, 1, 3))) == {"doubled": [-2, 2, 6]}
    session = Session(graph)
    assert lists(session.run(floats(-1, 1, 3), outputs=["y", "doubled"])) == {"y": [0, 2, 4], "doubled": [-2, 2, 6]}
    assert list(session.run(floats(-1, 1, 3))) == ["y"]
    with pytest.raises(InputError, match=r"no tensor 'dubbed'; choose from .*'doubled'"):
        session.run(floats(-1, 1, 3), outputs=["dubbed"])


def test_two_outputs_cannot_share_one_array():
    x = neurun.placeholder("x", (2, 3))
    session, both = Session(neurun.Graph([x], {"twice": x * 2, "negated": -x})), np.zeros((2, 3, 2), np.float32)
    session.run(X, out=[both[..., 0], both[..., 1]])
    assert both[..., 0].tolist() == DOUBLED
    with pytest.raises(InputError, match="outputs 'twice' and 'negated' overlap"):
        session.run(X, out=[both[..., 0], both[..., 0]])


def test_outputs_have_the_shapes_that_follow_from_replaced_inputs():
    assert Session(doubler(), shapes={"x": (5, 7)}).outputs[0].shape == (5, 7)
