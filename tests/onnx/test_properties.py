"""What an ONNX model says about itself."""

import onnx

import neurun
from neurun import samples
from tests.onnx.models import build


def test_a_session_gives_the_models_metadata():
    model = onnx.load_from_string(build("(float[2] x) => (float[2] y) { y = Neg (x) }"))
    model.producer_name, model.model_version = "maker", 7
    onnx.helper.set_model_props(model, {"sample_rate": "16000"})
    wanted = {"producer_name": "maker", "model_version": "7", "sample_rate": "16000"}
    assert neurun.Session(model.SerializeToString()).metadata == wanted
    assert neurun.Session(samples.MODEL).metadata == {}
