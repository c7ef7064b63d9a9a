"""A single-operator model, and the means to derive its quantized forms from the float one."""

import zlib
from dataclasses import dataclass, replace

import numpy as np

from tests.tflite.building import Op, Subgraph, Tensor, assemble, build, const, fed
from tests.tflite.oracle import REFERENCE, LiteRT

FLOAT = ("float32",)
INT8 = (*FLOAT, "int8")
BYTES = (*INT8, "uint8")
SIGNED = (*INT8, "int16")
QUANTIZED = (*BYTES, "int16")


def noise(*shape, low=-2.0, high=2.0, dtype="float32", salt=0):
    """The same numbers for the same arguments, so that cases do not depend on their order."""
    generator = np.random.default_rng(zlib.crc32(repr((shape, low, high, salt)).encode()))
    numbers = generator.uniform(low, high, shape)
    if dtype == "complex64":
        return np.asarray(numbers + 1j * generator.uniform(low, high, shape), dtype)
    return np.asarray(numbers > 0 if dtype == "bool" else numbers, dtype)


def x(*shape, **how):
    return fed(noise(*shape, **how))


def whole(*shape, dtype="int32", low=-20, high=20, salt=0):
    return x(*shape, dtype=dtype, low=0 if dtype.startswith("u") else low, high=high, salt=salt)


class Weights(Tensor):
    """Quantized symmetrically, along `axis` in the per-channel forms."""


class Bias(Tensor):
    """Quantized in units of the product of the input's and the weights' scales."""


def weights(*shape, axis=0, salt=0):
    return Weights("float32", shape, noise(*shape, low=-0.5, high=0.5, salt=salt), axis=axis)


def bias(size, salt=0):
    return Bias("float32", (size,), noise(size, salt=salt))


@dataclass
class Case:
    """`outputs` are dtypes or tensors; by default there is one, like the first float input or else the first.

    `scales` is "own" if each tensor of a quantized form is calibrated alone, "shared" if all have one scale, or
    for each dtype the (scale, zero point) that LiteRT demands of the output.
    """

    name: str
    inputs: list
    options: object = None
    outputs: list | None = None
    forms: tuple = FLOAT
    scales: object = "own"
    subgraphs: tuple = ()
    intermediates: tuple = ()
    kernels: object = REFERENCE
    runs: int = 1

    def op(self, form="float32"):
        given = [tensor for tensor in self.inputs if tensor]
        like = next((tensor for tensor in given if tensor.dtype == "float32"), given[0])
        outputs = [Tensor(o) if isinstance(o, str) else o for o in self.outputs or [like.dtype]]
        op = Op(self.name, list(self.inputs), outputs, self.options, list(self.intermediates))
        return op if form == "float32" else _in_form(op, form, self.scales)

    def model(self, form="float32"):
        """The schema's objects, and the arrays to feed."""
        main = Subgraph([self.op(form)])
        return assemble(main, *self.subgraphs), [tensor.data for tensor in main.inputs]


def _in_form(op, form, scales):
    """A form is the activations' dtype or "hybrid", then maybe "/tensor" for weights with one scale, or "/int4"."""
    dtype, _, detail = form.partition("/")
    if dtype == "hybrid":
        return replace(op, inputs=[_weights(t, "int8", detail) if isinstance(t, Weights) else t for t in op.inputs])
    main = Subgraph([op])
    results = LiteRT(build(main)).run([tensor.data for tensor in main.inputs])
    arrays = {t: t.data for t in op.inputs if type(t) is Tensor} | dict(zip(op.outputs, results, strict=True))
    arrays = {tensor: array for tensor, array in arrays.items() if tensor.dtype == "float32"}
    everything = np.concatenate([array.ravel() for array in arrays.values()])
    changed = {}
    for tensor, array in arrays.items():
        scale, zero_point = calibrate(everything if scales == "shared" else array, dtype)
        if isinstance(scales, dict) and tensor in op.outputs:
            scale, zero_point = scales[dtype]
        changed[tensor] = quantize(tensor, dtype, scale, zero_point)
    unit = next(iter(changed.values())).scale
    for tensor in op.inputs:
        if isinstance(tensor, Weights):
            changed[tensor] = _weights(tensor, "uint8" if dtype == "uint8" else "int8", detail)
            unit = unit * changed[tensor].scale
        elif isinstance(tensor, Bias):
            changed[tensor] = quantize(tensor, "int64" if dtype == "int16" else "int32", unit, 0)
    return replace(op, inputs=[changed.get(t, t) for t in op.inputs], outputs=[changed.get(t, t) for t in op.outputs])


def calibrate(array, dtype):
    low, high = min(array.min(initial=0), 0), max(array.max(initial=0), 1e-3)
    if dtype == "int16":
        return np.float32(max(-low, high) / 32767), 0
    scale = np.float32((high - low) / 255)
    return scale, round(float(np.iinfo(dtype).min - low / scale))


def quantize(tensor, dtype, scale, zero_point=0):
    if tensor.data is None:
        return replace(tensor, dtype=dtype, scale=scale, zero_point=zero_point)
    along = [-1 if axis == tensor.axis else 1 for axis in range(tensor.data.ndim)]
    steps = np.round(tensor.data / np.reshape(scale, along).astype(float)) + zero_point
    data = np.asarray(np.clip(steps, np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)
    return replace(tensor, dtype=dtype, data=data, scale=scale, zero_point=zero_point)


def _weights(tensor, dtype, detail):
    if dtype == "uint8":
        return replace(quantize(tensor, dtype, *calibrate(tensor.data, dtype)), axis=0)
    others = tuple(axis for axis in range(tensor.data.ndim) if axis != tensor.axis or detail == "tensor")
    scale = (np.abs(tensor.data).max(others) / (7 if detail == "int4" else 127)).astype(np.float32)
    narrow = quantize(tensor, dtype, scale)
    return as_int4(narrow) if detail == "int4" else replace(narrow, axis=0 if detail == "tensor" else tensor.axis)


def as_int4(tensor):
    nibbles = np.append(tensor.data.ravel(), [0] * (tensor.data.size % 2)).astype(np.uint8) & 15
    return replace(tensor, dtype="int4", stored=(nibbles[::2] | nibbles[1::2] << 4).tobytes())


def ints(*values, dtype="int32"):
    return const(np.array(values, dtype))
