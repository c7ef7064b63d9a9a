"""What .circle files have and .tflite files lack."""

import numpy as np
import pytest

import neurun
from neurun.errors import ModelError, Unsupported
from tests.circle.writing import circle, one_operator, pack, table
from tests.environment import require_module

TYPES = circle.TensorType.TensorType


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def assert_gives(model, x, wanted):
    np.testing.assert_allclose(neurun.Session(pack(model)).run(x)["y"], wanted, atol=1e-5)


def test_instance_norm_with_an_activation():
    x, scale, shift = floats(2, 3, 4, 5), floats(5), floats(1)
    model = one_operator(
        "INSTANCE_NORM", x.shape, [scale, shift], x.shape, "InstanceNormOptions", epsilon=0.5, fusedActivationFunction=1
    )
    standard = (x - x.mean((1, 2), keepdims=True)) / np.sqrt(x.var((1, 2), keepdims=True) + 0.5)
    assert_gives(model, x, np.maximum(standard * scale + shift, 0))


@pytest.mark.parametrize("is_early", [False, True])
def test_rms_norm_under_either_field_for_its_number(is_early):
    x, scale = floats(2, 3, 8), floats(8)
    model = one_operator("RMS_NORM", x.shape, [scale], x.shape, "RmsNormOptions", epsilon=0.5)
    if is_early:
        model.operatorCodes[0].builtinCode = 0
    assert_gives(model, x, x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.5) * scale)


def test_rope_turns_pairs_of_features():
    x, angles = floats(1, 2, 1, 8), floats(1, 1, 1, 4)
    tables = [np.tile(function(angles), 2) for function in (np.sin, np.cos)]
    turned = (x[..., :4] + 1j * x[..., 4:]) * np.exp(1j * angles)
    wanted = np.concatenate([turned.real, turned.imag], -1)
    assert_gives(one_operator("ROPE", x.shape, tables, x.shape, "RoPEOptions"), x, wanted)


def test_gru_as_pytorchs_with_its_first_two_gates_swapped():
    torch = require_module("torch")
    layer, x, state = torch.nn.GRU(3, 4), floats(5, 1, 3), floats(1, 1, 4)
    parts = layer.weight_ih_l0, layer.bias_ih_l0, layer.weight_hh_l0, layer.bias_hh_l0
    constants = [part.detach().numpy()[np.r_[4:8, 0:4, 8:12]] for part in parts]
    _, wanted = layer(torch.from_numpy(x), torch.from_numpy(state))
    assert_gives(one_operator("GRU", x.shape, [*constants, state[0]], (1, 1, 4), "GRUOptions"), x, wanted.detach())


def with_nibbles(model):
    """Its first constant becomes 0.5 * ([1, 2, 15, 0] - 8)."""
    weights = model.subgraphs[0].tensors[1]
    weights.type, weights.quantization = TYPES.UINT4, table("QuantizationParameters", scale=[0.5], zeroPoint=[8])
    model.buffers[1].data = np.uint8([0x21, 0x0F])
    return model


def test_unsigned_nibbles_are_dequantized():
    model = with_nibbles(one_operator("DEQUANTIZE", (1,), [floats(4)], (4,)))
    model.subgraphs[0].operators[0].inputs = [1]
    assert_gives(model, floats(1), [-3.5, -3, 3.5, -4])


def product(edit=lambda model: None):
    model = one_operator("FULLY_CONNECTED", (1, 2), [floats(2, 2)], (1, 2))
    edit(model)
    return pack(model)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pack(one_operator("ATTENTION", (1,), [], (1,))), "unsupported operators: ATTENTION"),
        (pack(one_operator("BCQ_GATHER", (1,), [], (1,))), "unsupported operators: BCQ_GATHER"),
        (product(with_nibbles), "FULLY_CONNECTED of floats by unsigned weights"),
        (product(lambda model: setattr(model.subgraphs[0].tensors[1], "type", TYPES.GGML_Q4_0)), "ggml_q4_0"),
        (product(lambda model: setattr(model.subgraphs[0].tensors[1], "compressionType", 1)), "compression"),
    ],
    ids=lambda given: "" if isinstance(given, bytes) else None,
)
def test_what_is_not_supported_is_named(data, message):
    with pytest.raises(Unsupported, match=message):
        neurun.Session(data)


def test_a_file_that_is_cut_short_is_called_by_its_own_name():
    with pytest.raises(ModelError, match=r"the \.circle file is truncated"):
        neurun.Session(product()[:60])
