"""A batch gives what its samples give one by one, whatever the model has baked in."""

import numpy as np
import pytest

from neurun import Graph, Limits, Session, TensorType, ops, placeholder
from neurun.compiler.batching import batch_graph
from neurun.conformance import Case, all_cases
from neurun.errors import InputError, Invalid
from neurun.plugin import defer
from neurun.recipes.shapes import trim
from tests.runtime.support import accumulator, floats, lists

X = floats([[1, 2], [3, 4]], [[5, 6], [7, 8]], [[9, 10], [11, 12]])


def baked(batch, shape, declared):
    """As a frontend gives it: a reshape that is checked only once the input's shape is known."""
    x = placeholder("x", (batch, 2, 2))
    (flat,) = defer("RESHAPE", ops.Reshape(shape=shape), [x], [TensorType("float32", declared)])
    return Graph([x], {"y": flat})


@pytest.mark.parametrize(("batch", "shape"), [(1, (1, 4)), (1, (1, -1)), (1, (-1, 4)), (None, (1, 4)), (None, (-1, 4))])
def test_a_reshape_with_batch_one_baked_in(batch, shape):
    session = Session(baked(batch, shape, (batch, 4)))
    for count in (1, 3, 2, 1):
        assert lists(session.run(X[:count])) == {"y": X[:count].reshape(count, 4).tolist()}


@pytest.mark.parametrize("declared", [(1, None), (None, 4), (1, 4)])
def test_a_free_length_that_the_model_flattens_is_not_taken_for_a_batch(declared):
    assert Session(baked(None, (1, -1), declared)).run(X)["y"].shape == (1, 12)


def test_a_shape_that_no_batching_explains_is_an_error():
    with pytest.raises(Invalid, match=r"with inputs of shape \[3,2,2\]: .*cannot reshape 12 elements to \[2, 4\]"):
        Session(baked(None, (2, 4), (2, 4))).run(X)


def test_independent_rows_become_one_larger_product():
    x = placeholder("x", (1, 2, 2))
    session = Session(Graph([x], {"y": ops.FullyConnected()(ops.Reshape(shape=(1, 4))(x), floats([1, 1, 1, 1]))}))
    assert lists(session.run(X)) == {"y": [[10], [26], [42]]}
    assert session.placement[-1].node.outputs[0].shape == (3, 1)


def test_all_batch_sizes_share_one_plan(compilations):
    x = placeholder("x", (1, 100, 100, 64))
    session = Session(Graph([x], {"y": ops.Conv2D()(x, np.ones((64, 1, 1, 64), np.float32))}), threads=1)
    batch = np.arange(5, dtype=np.float32).reshape(5, 1, 1, 1) * np.ones(x.shape, np.float32)
    for count in (2, 5, 3):
        assert np.array_equal(session.run(batch[:count])["y"], batch[:count] * 64)
        assert session.placement[0].node.outputs[0].shape[0] == count
    assert len(compilations) == 2


MIXERS = {
    "sum_over_all": (lambda x: ops.Reduce(function="sum", axes=(0, 1, 2))(x), X.sum((1, 2))),
    "max_over_axis_0": (lambda x: ops.Reduce(function="max", axes=(0,), keep_dims=True)(x), X),
    "softmax_over_axis_0": (lambda x: ops.Softmax(axis=0)(x), np.ones_like(X)),
    "concat_on_axis_0": (lambda x: ops.Concat(axis=0)(x, x), np.repeat(X, 2, axis=0)),
    "running_sum": (lambda x: ops.CumSum()(ops.Reshape(shape=(4,))(x)), X.reshape(3, 4).cumsum(1).ravel()),
    "transposed": (lambda x: ops.Transpose(permutation=(1, 0, 2))(x), X.reshape(6, 1, 2)),
    "broadcast_up": (lambda x: x + np.zeros((3, 1, 1), np.float32), np.repeat(X, 3, axis=0)),
}


@pytest.mark.parametrize("name", MIXERS)
def test_operations_that_would_mix_the_samples_see_one_at_a_time(name):
    build, expected = MIXERS[name]
    x = placeholder("x", (1, 2, 2))
    assert lists(Session(Graph([x], {"y": build(x)})).run(X)) == {"y": expected.tolist()}


def test_inputs_without_a_batch_axis_serve_every_sample():
    x, bias, other = placeholder("x", (1, 2)), placeholder("bias", (2,)), placeholder("other", (1, 2))
    session = Session(Graph([x, bias, other], {"y": x + bias + other}))
    assert lists(session.run([X[0], floats(10, 20), X[1]])) == {"y": [[16, 28], [20, 32]]}
    with pytest.raises(InputError, match=r"as many samples of each input, but has \{'x': 2, 'other': 1\}"):
        session.run([X[0], floats(10, 20), X[1, :1]])


def test_a_batch_too_large_for_the_limits_runs_sample_by_sample():
    x = placeholder("x", (1, 1))
    wide = ops.FullyConnected()(x, np.ones((100, 1), np.float32))
    session = Session(Graph([x], {"y": ops.Reduce(function="sum", axes=(1,))(wide)}), limits=Limits(tensor_bytes=500))
    assert lists(session.run(floats([1], [2], [3]))) == {"y": [100, 200, 300]}


def test_outputs_whose_size_depends_on_data_are_joined_only_if_alike():
    x, count = placeholder("x", (1, 3)), placeholder("count", (1,), "int32")
    session = Session(Graph([x, count], {"y": trim(x, count, axis=1)}))
    rows = floats([1, 2, 3], [4, 5, 6])
    assert lists(session.run([rows, [2, 2]])) == {"y": [[1, 2], [4, 5]]}
    with pytest.raises(InputError, match=r"unlike shapes.*one by one"):
        session.run([rows, [2, 1]])


def test_a_model_with_state_takes_no_batch():
    with pytest.raises(InputError, match="one sample at a time"):
        Session(accumulator((1, 2))).run(X[0])


def small_cases():
    cases = [case for case in all_cases() if isinstance(case, Case) and not case.raises and case.inputs]
    by_operation = {}
    for case in cases:
        values = [value for node in case.graph.nodes for value in (*node.inputs, *node.outputs)]
        if all(value.type.is_concrete and value.type.size < 20_000 for value in values):
            by_operation.setdefault(case.operation, []).append(case)
    return [case for alike in by_operation.values() for case in alike[:: len(alike) // 25 + 1]]


def test_every_rewritten_conformance_case_equals_its_samples():
    generator, rewritten = np.random.default_rng(0), set()
    for case in small_cases():
        varying = [0, *(i for i in range(1, len(case.inputs)) if generator.random() < 0.7)]
        batched = batch_graph(case.graph, varying, 2)
        if batched is None:
            continue
        rewritten.add(case.operation)
        shuffled = [generator.permutation(x.ravel()).reshape(x.shape) for x in case.inputs]
        samples = [case.inputs, [shuffled[i] if i in varying else x for i, x in enumerate(case.inputs)]]
        single = Session(case.graph, ["cpu"], optimize=False)
        joined = [
            np.stack(pair).reshape(value.shape) if i in varying else pair[0]
            for i, (value, *pair) in enumerate(zip(batched.inputs, *samples, strict=True))
        ]
        outputs = Session(batched, ["cpu"], optimize=False).run(joined).values()
        for got, *wanted in zip(outputs, *(single.run(sample).values() for sample in samples), strict=True):
            tolerance = 1e-2 if got.dtype == np.float16 else 1e-4 if got.dtype.kind == "f" else 0
            wanted = np.stack(wanted).reshape(got.shape).astype(np.complex128)
            np.testing.assert_allclose(got.astype(np.complex128), wanted, tolerance, tolerance, err_msg=case.name)
    assert rewritten >= {"Conv2D", "Binary", "MatMul", "Concat", "Gather", "Slice", "Softmax", "Reduce", "graph"}


@pytest.mark.parametrize("name", ["micro_speech_int8", "mobilenet_v1_075_192_uint8", "ssd_mobilenet_v1_uint8"])
def test_real_models_with_batch_one(shared, name):
    session = Session(shared / "models" / f"{name}.tflite")
    (info,) = session.inputs
    assert info.signature[0] == 1
    batch = np.random.default_rng(0).integers(0, 128, (2, *info.shape[1:])).astype(info.dtype)
    singles = [session.run(sample[None]) for sample in batch]
    for name, array in session.run(batch).items():
        np.testing.assert_array_equal(array, np.concatenate([single[name] for single in singles]))
