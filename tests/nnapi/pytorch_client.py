"""Runs a small MobileNet through PyTorch's NNAPI client and eagerly, and saves the results in the given file."""

import sys

import numpy as np
import torch
from torch import nn
from torch.ao import quantization
from torch.backends._nnapi.prepare import convert_model_to_nnapi


class InvertedResidual(nn.Module):
    def __init__(self, channels, filters, stride):
        super().__init__()
        wide = 4 * channels
        self.layers = nn.Sequential(
            nn.Conv2d(channels, wide, 1),
            nn.ReLU(),
            nn.Conv2d(wide, wide, 3, stride, 1, groups=wide),
            nn.ReLU(),
            nn.Conv2d(wide, filters, 1),
        )
        self.sum = nn.quantized.FloatFunctional() if (channels, 1) == (filters, stride) else None

    def forward(self, x):
        return self.layers(x) if self.sum is None else self.sum.add(x, self.layers(x))


def mobilenet():
    blocks = [InvertedResidual(*block) for block in [(8, 8, 1), (8, 16, 2), (16, 16, 1), (16, 24, 2), (24, 24, 1)]]
    head = nn.AdaptiveAvgPool2d((1, 1)), nn.Flatten(), nn.Linear(24, 10)
    network = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU(), *blocks, *head)
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
    return network.eval()


def quantized(network, image):
    torch.backends.quantized.engine = "qnnpack"
    model = nn.Sequential(quantization.QuantStub(), network)
    model.qconfig = quantization.get_default_qconfig("qnnpack")
    model = quantization.prepare(model)
    model(image)
    quantize, network = quantization.convert(model)
    return network.eval(), quantize(image)


def both_ways(network, image, channels_last):
    if channels_last:
        image = image.contiguous(memory_format=torch.channels_last)
        image.nnapi_nhwc = True
    client = convert_model_to_nnapi(torch.jit.trace(network, image), image)
    results = client(image), network(image)
    return np.stack([(result.int_repr() if result.is_quantized else result).numpy() for result in results])


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    network, image = mobilenet(), torch.randn(1, 3, 64, 64)
    np.savez(
        sys.argv[1],
        float_nchw=both_ways(network, image, channels_last=False),
        float_nhwc=both_ways(network, image, channels_last=True),
        quantized_nchw=both_ways(*quantized(network, image), channels_last=False),
        quantized_nhwc=both_ways(*quantized(network, image), channels_last=True),
    )
