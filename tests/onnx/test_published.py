"""Published models on the default backends, at several input sizes."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import neurun
from benchmarks.onnx_models import MODELS, SHARED_MODELS, minilm, tokens
from tests.environment import require_module, unavailable
from tests.onnx.checks import assert_matches, kinds, onnx_runtime


def downloaded(fetch):
    require_module("huggingface_hub")
    try:
        return fetch()
    except OSError as error:
        unavailable(f"the model cannot be downloaded: {error}")


def checked_session(path, feeds):
    session, peer = neurun.Session(path), onnx_runtime(path)
    for feed in feeds:
        assert_matches(session, peer, feed, tolerance=2e-3 if session.outputs[0].dtype == np.float16 else 1e-4)
    return session


def test_every_shared_model_is_listed(shared):
    assert {path.stem for path in shared.glob("models/*.onnx")} == SHARED_MODELS.keys()


@pytest.mark.parametrize("name", SHARED_MODELS)
def test_shared_model(shared, name):
    session = checked_session(MODELS[name].path(), MODELS[name].feeds)
    assert kinds(session).count("Transpose") <= 1


def test_minilm():
    downloaded(minilm)
    session = checked_session(minilm(), MODELS["MiniLM, 128 tokens"].feeds)
    assert [kinds(session).count(kind) for kind in ("LayerNorm", "gelu", "FullyConnected")] == [13, 6, 36]


@pytest.mark.filterwarnings("ignore")
def test_resnet50():
    require_module("torch")
    require_module("transformers")
    session = checked_session(downloaded(MODELS["ResNet-50"].path), MODELS["ResNet-50"].feeds)
    assert kinds(session).count("Transpose") == 1


@pytest.mark.parametrize("shape", [(1, 16), (2, 37)])
def test_quantized_minilm(shape):
    """Each integer operator is fed what neurun fed it, since one flipped rounding spreads through later layers."""
    path, feed = downloaded(lambda: minilm("model_quantized.onnx")), tokens(*shape)
    graph = onnx.load(path).graph
    nodes = [node for node in graph.node if node.op_type in ("DynamicQuantizeLinear", "MatMulInteger")]
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    names = {name for node in nodes for name in (*node.input, *node.output)} - constants.keys()
    tensors = neurun.Session(path, outputs=sorted(names)).run(feed) | constants
    assert len(nodes) == 60
    for node in nodes:
        wanted = ReferenceEvaluator(node).run(None, {name: tensors[name] for name in node.input})
        for name, array in zip(node.output, wanted, strict=True):
            np.testing.assert_array_equal(tensors[name], array, err_msg=name)

    got = neurun.Session(path).run(feed)["last_hidden_state"]
    (exact,), (peer,) = (onnx_runtime(model).run(None, feed) for model in (minilm(), path))
    assert np.linalg.norm(got - exact) < 1.2 * np.linalg.norm(peer - exact)
