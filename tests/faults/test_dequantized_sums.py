"""A float product that a frontend runs on integers does not wrap either."""

import numpy as np

from tests.faults.models import onnx_model


def test_a_float_product_of_dequantized_bytes(run):
    text = """g (uint8[1,40000] x) => (float[1,2] y) {
        a = DequantizeLinear(x, scale)  b = DequantizeLinear(w, scale)  y = MatMul(a, b) }"""
    model = onnx_model(text, scale=np.float32(1 / 255), w=np.full((40000, 2), 255, "uint8"))
    np.testing.assert_allclose(run(model, np.full((1, 40000), 255, "uint8")), [[40000, 40000]], rtol=1e-6)
