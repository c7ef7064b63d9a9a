import numpy as np

from tests.environment import require_module


def onnx_model(text, opset=21, **constants):
    onnx = require_module("onnx")
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]>{text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(a), name) for name, a in constants.items())
    return model.SerializeToString()
