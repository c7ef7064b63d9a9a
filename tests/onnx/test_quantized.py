"""Quantized models run on integer kernels. `onnx.reference` is the judge, since ONNX Runtime saturates on AVX2."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import neurun
from tests.environment import require_module
from tests.onnx.checks import onnx_runtime
from tests.onnx.models import build, floats, integers

NETWORK = build(
    """(float[1, 3, 10, 10] x) => (float[1, 6] y) {
        a = Conv <pads = [1, 1, 1, 1]> (x, w, b)
        c = Relu (a)
        d = Conv <pads = [1, 1, 1, 1], group = 8> (c, depthwise, b)
        e = Add (c, d)
        f = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (e)
        g = Sigmoid (f)
        h = Concat <axis = 1> (f, g)
        pooled = GlobalAveragePool (h)
        flat = Flatten (pooled)
        hidden = Gemm <transB = 1> (flat, dense, b)
        y = MatMul (hidden, last)
    }""",
    w=floats(8, 3, 3, 3) / 5,
    b=floats(8),
    depthwise=floats(8, 1, 3, 3) / 3,
    dense=floats(8, 16),
    last=floats(8, 6),
)


def products(session):
    return [placed.node for placed in session.placement if isinstance(placed.node.op, neurun.ops.Product)]


def assert_as_reference(data, feed, steps=0):
    session = neurun.Session(data)
    for got, wanted in zip(session.run(feed).values(), ReferenceEvaluator(data).run(None, feed), strict=True):
        tolerance = {"rtol": 1e-5, "atol": 1e-5} if wanted.dtype.kind == "f" else {"rtol": 0, "atol": steps}
        assert got.dtype == wanted.dtype
        np.testing.assert_allclose(got.astype(float), wanted.astype(float), **tolerance)
    assert products(session)
    assert all(node.inputs[0].quantization for node in products(session))


class Calibration:
    def __init__(self, samples):
        self._feeds = iter([{"x": sample} for sample in samples])

    def get_next(self):
        return next(self._feeds, None)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_what_onnx_runtimes_quantizer_writes(tmp_path, form, per_channel):
    tools, path = require_module("onnxruntime.quantization"), tmp_path / "quantized.onnx"
    samples, model = floats(8, 1, 3, 10, 10), onnx.load_from_string(NETWORK)
    del model.opset_import[1:]
    # Seven-bit weights keep ONNX Runtime from saturating.
    settings = {"per_channel": per_channel, "reduce_range": True}
    if form == "dynamic":
        tools.quantize_dynamic(model, path, weight_type=tools.QuantType.QUInt8, **settings)
    else:
        activations = tools.QuantType.QInt8 if form == "QDQ" else tools.QuantType.QUInt8
        settings |= {"quant_format": tools.QuantFormat[form], "activation_type": activations}
        tools.quantize_static(model, path, Calibration(samples), **settings)
    session, peer = neurun.Session(path), onnx_runtime(path, optimize=False)
    for sample in samples:
        (wanted,) = peer.run(None, {"x": sample})
        np.testing.assert_allclose(session.run(sample)["y"], wanted, atol=0.02 * np.abs(wanted).max())
    assert [node.inputs[0].dtype.itemsize for node in products(session)] == [1] * 4
    if form == "QDQ":
        # A product that nothing requantizes gives its integer sums as float32; no other node may dequantize early.
        nodes = [placed.node for placed in session.placement if placed.node.inputs[0].quantization]
        inner = [None if isinstance(node.op, neurun.ops.Product) else node.outputs[0].dtype for node in nodes]
        assert np.float32 not in inner[:-1]


def test_integer_sums_do_not_saturate():
    data = build("(uint8[1, 4] x) => (int32[1, 1] y) { y = MatMulInteger (x, w) }", w=np.full((4, 1), 127, np.int8))
    assert neurun.Session(data).run(np.full((1, 4), 255, np.uint8))["y"].item() == 129540


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_zero_points_that_the_run_computes(dtype):
    name = np.dtype(dtype).name
    data = build(
        f"""({name}[2, 3, 5, 5] x, {name} zero, {name}[5, 4] v) => (int32[2, 4, 3, 5] a, int32[2, 3, 5, 4] b) {{
            a = ConvInteger <pads = [1, 1, 1, 1], strides = [2, 1]> (x, w, zero, w_zero)
            b = MatMulInteger (x, v, zero, zero)
        }}""",
        w=integers(dtype, 4, 3, 3, 3),
        w_zero=dtype(3),
    )
    feed = {"x": integers(dtype, 2, 3, 5, 5), "zero": np.array(101, dtype), "v": integers(dtype, 5, 4)}
    assert_as_reference(data, feed)


@pytest.mark.parametrize("ending", ["y = Identity (clipped)", "y = QuantizeLinear (clipped, step, zero)"])
@pytest.mark.parametrize("bias", ["floating", "integer"])
@pytest.mark.parametrize(("op_type", "axis"), [("Conv", 0), ("ConvTranspose", 1)])
def test_dequantized_factors_are_multiplied_as_integers(op_type, axis, bias, ending):
    scales = np.float32([0.01, 0.02, 0.03])
    data = build(
        f"""(int8[1, 3, 7] q) => ({"int8" if "Quantize" in ending else "float"}[1, 3, L] y) {{
            x = DequantizeLinear (q, step, zero)
            w = DequantizeLinear <axis = {axis}> (stored, scales)
            integer = DequantizeLinear <axis = 0> (sums, sum_scales)
            product = {op_type} <strides = [2]> (x, w, {bias})
            clipped = Clip (product, low, high)
            {ending}
        }}""",
        opset=21,
        step=0.05,
        zero=np.int8(-3),
        stored=integers(np.int8, 3, 3, 2),
        scales=scales,
        sums=np.int32([900, -2000, 5]),
        sum_scales=scales * np.float32(0.05),
        floating=floats(3),
        low=-2.0,
        high=6.0,
    )
    assert_as_reference(data, {"q": integers(np.int8, 1, 3, 7)}, steps=1)


def test_weights_that_the_model_itself_quantizes():
    data = build(
        """(float[1, 2, 4, 4] x) => (float[1, 3, 2, 2] y) {
            same_step = Identity (step)
            q = QuantizeLinear (x, step, zero)
            a = DequantizeLinear (q, same_step, zero)
            stored = QuantizeLinear <axis = 0> (trained, scales, zeros)
            w = DequantizeLinear <axis = 0> (stored, scales, zeros)
            y = Conv (a, w)
        }""",
        opset=21,
        step=0.05,
        zero=np.int8(0),
        trained=floats(3, 2, 3, 3),
        scales=np.float32([0.01, 0.02, 0.03]),
        zeros=np.zeros(3, np.int8),
    )
    assert_as_reference(data, {"x": floats(1, 2, 4, 4)})


def test_four_bit_weights_in_blocks():
    steps, scales, x = np.arange(-8, 8).reshape(8, 2), floats(2, 2), floats(3, 8)
    model = onnx.load_from_string(
        build(
            """(float[3, 8] x) => (float[3, 2] y) {
                w = DequantizeLinear <axis = 0, block_size = 4> (stored, scales)
                y = MatMul (x, w)
            }""",
            opset=21,
            scales=scales,
        )
    )
    model.graph.initializer.append(onnx.helper.make_tensor("stored", onnx.TensorProto.INT4, (8, 2), steps))
    got = neurun.Session(model.SerializeToString()).run(x)["y"]
    np.testing.assert_allclose(got, x @ (steps * scales.repeat(4, 0)), atol=1e-4)
