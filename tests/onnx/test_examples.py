import numpy as np
import pytest

import neurun
from tests.onnx.checks import assert_matches, kinds, onnx_runtime
from tests.onnx.models import COUNTING_LOOP, EXAMPLES, RESIDUAL_BLOCK, build, floats


@pytest.mark.parametrize("settings", [{}, {"backends": ["cpu"]}], ids=["default", "cpu"])
@pytest.mark.parametrize("name", EXAMPLES)
def test_matches_onnx_runtime(name, settings):
    data, feeds = EXAMPLES[name]
    session, peer = neurun.Session(data, **settings), onnx_runtime(data)
    for feed in feeds:
        assert_matches(session, peer, feed)


def test_a_channels_first_network_runs_channels_last():
    session = neurun.Session(RESIDUAL_BLOCK.data, ["cpu"])
    session.run(RESIDUAL_BLOCK.feeds[0])
    computed = [kind for kind in kinds(session) if kind != "Reshape"]
    assert computed[:3] == ["Transpose", "Conv2D", "DepthwiseConv2D"]
    assert computed.count("Transpose") == 1


def test_the_interface_is_the_models_own():
    session = neurun.Session(RESIDUAL_BLOCK.data)
    assert [(x.name, x.signature, x.dtype) for x in session.inputs] == [("x", (None, 4, None, None), np.float32)]
    assert [(y.name, y.signature, y.dtype) for y in session.outputs] == [("y", (None, 5), np.float32)]


def test_a_fused_tensor_can_be_asked_for_by_name():
    w, x = floats(2, 3, 1, 1), floats(1, 3, 2, 2)
    data = build("(float[1, 3, 2, 2] x) => (float[1, 2, 2, 2] y) { sums = Conv (x, w) \n y = Relu (sums) }", w=w)
    sums = neurun.Session(data, outputs=["sums"]).run(x)["sums"]
    np.testing.assert_allclose(sums, np.einsum("oc,nchw->nohw", w[:, :, 0, 0], x), atol=1e-5)


def test_float16_is_rounded_where_the_model_casts():
    data = build("(float[2] x) => (float[2] y) { half = Cast <to = 10> (x) \n y = Cast <to = 1> (half) }")
    assert neurun.Session(data).run(np.float32([2049, 1e6]))["y"].tolist() == [2048, np.inf]


def test_an_endless_loop_is_stopped():
    session = neurun.Session(COUNTING_LOOP.data, ["cpu"], limits=neurun.Limits(loop_seconds=0.05))
    with pytest.raises(neurun.errors.LoopTimeout):
        session.run({"x": np.float32([0, 0]), "limit": np.array(1, np.float32)})
