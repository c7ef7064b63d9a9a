"""Running LiteRT, and judging results against it by the numerical rules."""

import copy

import numpy as np

from tests.environment import require_module
from tests.tflite.building import pack, schema

litert = require_module("ai_edge_litert.interpreter")

REFERENCE = litert.OpResolverType.BUILTIN_REF
OPTIMIZED = litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
XNNPACK = litert.OpResolverType.BUILTIN

FLOAT_ERROR, HYBRID_ERROR = 1e-3, 3e-2
BACKENDS = {"cpu": ["cpu"], "default": None}

_NARROW = (schema.TensorType.INT8, schema.TensorType.UINT8, schema.TensorType.INT16)


class LiteRT:
    def __init__(self, data, kernels=REFERENCE, **options):
        self.interpreter = litert.Interpreter(model_content=data, experimental_op_resolver_type=kernels, **options)
        self.interpreter.allocate_tensors()

    def run(self, arrays):
        interpreter = self.interpreter
        for detail, array in zip(interpreter.get_input_details(), arrays, strict=True):
            interpreter.set_tensor(detail["index"], array)
        interpreter.invoke()
        return [self.read(detail) for detail in interpreter.get_output_details()]

    def read(self, detail):
        # LiteRT refuses to give some empty tensors.
        if 0 in detail["shape"]:
            return np.empty(detail["shape"], detail["dtype"])
        return self.interpreter.get_tensor(detail["index"])


def assert_close(ours, theirs, tolerance, what=""):
    """Floats by their relative L2 error, and anything else exactly."""
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), what
    finite = np.isfinite(theirs) & (theirs.dtype.kind in "fc")
    np.testing.assert_array_equal(ours[~finite], theirs[~finite], what)
    wanted = theirs[finite].astype(complex)
    assert np.linalg.norm(ours[finite] - wanted) <= tolerance * np.linalg.norm(wanted), what


def assert_within_a_step(ours, theirs, exact_steps, what=""):
    """Each element is within one step of LiteRT's, or nearer than that to `exact_steps()`."""
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), what
    far = np.abs(ours.astype(np.int64) - theirs) > 1
    if far.any():
        limits = np.iinfo(ours.dtype)
        exact = np.clip(exact_steps(), limits.min, limits.max)[far]
        worse = np.abs(ours[far] - exact) > np.abs(theirs[far] - exact)
        assert not worse.any(), f"{what}: {ours[far][worse]}, LiteRT {theirs[far][worse]}, exactly {exact[worse]}"


def has_scale(tensor):
    return tensor.quantization is not None and tensor.quantization.scale is not None and len(tensor.quantization.scale)


def is_quantized(tensor):
    return tensor.type in _NARROW and has_scale(tensor)


def _scales(tensor, rank):
    q = tensor.quantization
    shape = [-1 if axis == min(q.quantizedDimension, rank - 1) else 1 for axis in range(rank)]
    return np.reshape(q.scale, shape), np.reshape(q.zeroPoint, shape)


def exact_steps(model, operator, inputs, position=0):
    """An integer operator's result, in unrounded steps: LiteRT runs it in float32 on the dequantized `inputs`."""
    tensors = model.subgraphs[0].tensors
    real = copy.copy(model)
    subgraph = schema.SubGraphT([copy.copy(tensor) for tensor in tensors], [], operator.outputs, [operator])
    real.subgraphs, real.signatureDefs, real.buffers, real.metadata = [subgraph], None, [schema.BufferT()], None
    for index, tensor in enumerate(subgraph.tensors):
        array, tensor.buffer = inputs.get(index), 0
        if has_scale(tensor):
            if array is not None:
                scales, zero_points = _scales(tensor, array.ndim)
                array = ((array - zero_points) * scales).astype(np.float32)
            tensor.type, tensor.quantization = schema.TensorType.FLOAT32, None
        if array is not None:
            tensor.buffer, tensor.shape, tensor.isVariable = len(real.buffers), array.shape, False
            real.buffers.append(schema.BufferT(np.frombuffer(array.tobytes(), np.uint8)))
    result = LiteRT(pack(real)).run([])[position]
    scales, zero_points = _scales(tensors[operator.outputs[position]], result.ndim)
    return result / scales + zero_points
