import pytest

from neurun import Session
from tests.environment import require_module

torch = require_module("torch")
architectures = require_module("tests.torch.architectures")


@pytest.mark.parametrize("name", ["bert", "llama", "wav2vec2", "segformer", "hf_resnet"])
def test_one_plan_serves_an_exported_network_at_any_size(name, compilations):
    require_module("transformers")
    network = architectures.TRANSFORMERS[name](small=True)
    session = Session(network.exported(), threads=1)
    for batch, size in zip((3, 2), network.sizes[1:], strict=True):
        inputs = network.inputs(batch, size)
        with torch.no_grad():
            assert architectures.relative_error(session.run(inputs)["output_0"], network.module(*inputs)) < 1e-3
    assert len(compilations) == 1


@pytest.mark.parametrize("name", ["gpt2", "t5_encoder"])
def test_a_compiled_network_runs_whole(name, caplog, compilations):
    require_module("transformers")
    network = architectures.TRANSFORMERS[name](small=True)
    inputs = network.inputs(2, 24)
    with torch.no_grad():
        result = torch.compile(network.module, backend="neurun", fullgraph=True)(*inputs)
        assert architectures.relative_error(result, network.module(*inputs)) < 1e-3
    assert "left to PyTorch" not in caplog.text
    assert len(compilations) == 1
