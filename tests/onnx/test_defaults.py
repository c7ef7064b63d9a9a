"""Inputs that have an initializer as their default."""

import numpy as np
import pytest

import neurun
import neurun_onnx
from neurun.errors import InputError
from tests.environment import require_module
from tests.onnx.models import build, edited

X = np.float32([1, 2, 3, 4])
MODEL = build(
    "(float[4] x, float gain, int64[2] shape) => (float[] y) { scaled = Mul (x, gain) y = Reshape (scaled, shape) }",
    gain=2.0,
    shape=np.int64([1, 4]),
)


def test_a_default_holds_unless_the_run_names_the_input():
    session = neurun.Session(MODEL)
    assert [info.name for info in session.inputs] == ["x"]
    assert session.run({"x": X, "gain": np.array(5, np.float32)})["y"].tolist() == [[5, 10, 15, 20]]
    assert session.run({"x": X, "shape": np.int64([2, 2])})["y"].tolist() == [[2, 4], [6, 8]]
    assert session.run(X)["y"].tolist() == [[2, 4, 6, 8]]


def test_in_ir_version_3_it_is_a_constant():
    session = neurun.Session(edited(MODEL, lambda model: setattr(model, "ir_version", 3)))
    with pytest.raises(InputError, match="no input 'gain'"):
        session.run({"x": X, "gain": np.array(5, np.float32)})


def test_as_onnx_runtime_offers_it():
    for ort in (neurun_onnx, require_module("onnxruntime")):
        session = ort.InferenceSession(MODEL)
        assert sorted(arg.name for arg in session.get_overridable_initializers()) == ["gain", "shape"]
        assert session.run(None, {"x": X, "gain": np.array(5, np.float32)})[0].tolist() == [[5, 10, 15, 20]]
