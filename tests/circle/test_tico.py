"""Models that ONE's converter for PyTorch writes, against PyTorch."""

import numpy as np
import pytest

import neurun
from tests.circle.writing import as_zip, package_files
from tests.environment import require_module

torch, tico = require_module("torch"), require_module("tico")
nn = torch.nn


class DecoderLayer(nn.Module):
    """As in Llama: rotary positions, causal attention by two heads, and a gated feed-forward layer."""

    def __init__(self, width=16, length=6):
        super().__init__()
        self.norms = nn.ModuleList(nn.RMSNorm(width, eps=1e-5) for _ in range(2))
        self.q, self.k, self.v, self.o, self.gate, self.up, self.down = (
            nn.Linear(width, width, False) for _ in range(7)
        )
        self.register_buffer("angles", torch.outer(torch.arange(length), torch.rand(width // 4)).repeat(1, 2))
        self.register_buffer("mask", torch.full((length, length), -1e9).triu(1))

    def turned(self, x):
        return x * self.angles.cos() + torch.cat([-x[..., 4:], x[..., :4]], -1) * self.angles.sin()

    def forward(self, x):
        q, k, v = (layer(self.norms[0](x)).view(1, -1, 2, 8).transpose(1, 2) for layer in (self.q, self.k, self.v))
        shares = torch.softmax(self.turned(q) @ self.turned(k).transpose(2, 3) / 8**0.5 + self.mask, -1)
        x = x + self.o((shares @ v).transpose(1, 2).reshape(x.shape))
        normed = self.norms[1](x)
        return x + self.down(nn.functional.silu(self.gate(normed)) * self.up(normed))


@pytest.fixture(scope="module")
def converted():
    """By name: the module, an input and the file. The first gives what the second takes."""
    torch.manual_seed(0)
    convolutional = nn.Sequential(
        nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU6(), nn.Conv2d(8, 8, 3, padding=1, groups=8),
        nn.InstanceNorm2d(8, affine=True), nn.MaxPool2d(2), nn.ConvTranspose2d(8, 6, 2, 2), nn.AvgPool2d(2),
        nn.Flatten(2),
    )  # fmt: skip
    examples = {"convolutional": (convolutional, (1, 3, 16, 16)), "decoder": (DecoderLayer(), (1, 6, 16))}
    made = {name: (module.eval(), torch.randn(shape)) for name, (module, shape) in examples.items()}
    return {name: (module, x, bytes(tico.convert(module, (x,)).circle_binary)) for name, (module, x) in made.items()}


def assert_matches(model, module, x):
    (got,) = neurun.Session(model).run(x.numpy()).values()
    np.testing.assert_allclose(got, module(x).detach().numpy(), atol=2e-5)


@pytest.mark.parametrize("name", ["convolutional", "decoder"])
def test_alone_and_in_a_package(converted, name):
    module, x, data = converted[name]
    assert_matches(data, module, x)
    assert_matches(as_zip(package_files({"model.circle": data})), module, x)


def test_both_connected_in_a_package(converted):
    (first, x, first_file), (second, _, second_file) = converted.values()
    ends = {"pkg_inputs": ["0:0:0"], "pkg_outputs": ["1:0:0"], "model_connect": [{"from": "0:0:0", "to": ["1:0:0"]}]}
    package = as_zip(package_files({"a.circle": first_file, "b.circle": second_file}, **ends))
    assert_matches(package, nn.Sequential(first, second), x)
