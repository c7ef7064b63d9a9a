"""Weights that a DequantizeLinear takes in blocks stay narrow, and large tensors stay in the file's bytes."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.parser import parse_model

from neurun import Session
from neurun.errors import ModelError

RANDOM = np.random.default_rng(0)


def model(text, *tensors):
    parsed = parse_model(f'<ir_version: 10, opset_import: ["": 21]> model {text}')
    parsed.graph.initializer.extend(tensors)
    return parsed


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(
    ("kind", "low", "high"), [("INT4", -8, 8), ("UINT4", 0, 16), ("INT8", -128, 128), ("UINT8", 0, 256)]
)
def test_a_product_with_dequantized_blocks(kind, low, high, has_zeros):
    codes, zeros = RANDOM.integers(low, high, (64, 20)), RANDOM.integers(low, high, (2, 20)) * has_zeros
    scales, x = RANDOM.random((2, 20), "f4"), RANDOM.standard_normal((3, 64), "f4")
    tensors = [
        helper.make_tensor(n, getattr(TensorProto, kind), a.shape, a.ravel()) for n, a in (("q", codes), ("z", zeros))
    ]
    text = f"""(float[n,64] x) => (float[n,20] y) {{
        w = DequantizeLinear<axis=0, block_size=32>(q, s{", z" * has_zeros}) y = MatMul(x, w) }}"""
    session = Session(model(text, *tensors, numpy_helper.from_array(scales, "s")))
    wanted = x @ ((codes - zeros.repeat(32, 0)) * scales.repeat(32, 0))
    np.testing.assert_allclose(session.run(x)["y"], wanted, atol=1e-5 * np.abs(wanted).max())
    assert [placed.node.op.kind for placed in session.placement] == ["BlockProduct"]


def large_product(name):
    weights = RANDOM.integers(-3, 4, (300, 256)).astype("f4")
    text = f"(float[1,300] x) => (float[1,256] y) {{ y = MatMul(x, {name}) }}"
    return model(text, numpy_helper.from_array(weights, name)).SerializeToString(), weights


@pytest.mark.parametrize("backend", ["acl_neon", "cpu"])
@pytest.mark.parametrize("name", ["w", "ww", "www", "wwww"])
def test_large_weights_are_read_where_they_lie_whatever_their_alignment(name, backend):
    data, weights = large_product(name)
    session = Session(data, [backend])
    np.testing.assert_array_equal(session.run(np.ones((1, 300), "f4"))["y"][0], weights.sum(0))
    assert backend == "cpu" or np.shares_memory(session.graph.tensors[name].data, np.frombuffer(data, "u1"))


def test_a_large_tensor_that_is_cut_short_or_too_short_is_refused():
    data, _ = large_product("w")
    short = onnx.load_from_string(data)
    short.graph.initializer[0].raw_data = short.graph.initializer[0].raw_data[:-4]
    for damaged in (data[: len(data) // 2], short.SerializeToString()):
        with pytest.raises(ModelError):
            Session(damaged)
