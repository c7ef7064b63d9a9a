"""DequantizePacked: weights in the block formats of GGUF files. Each decoder takes the bytes as [block, byte]."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

import numpy as np

from neurun import ElementType, Value, ops
from neurun.errors import Invalid
from neurun.recipes import shapes
from neurun.recipes.basic import binary, convert, reinterpret, reshape
from neurun.recipes.block_weights import unpacked
from neurun_onnx.operators.table import operator
from neurun_onnx.tensors import Kind, native_dtype

Format = Literal[
    "gguf:q4_0", "gguf:q4_1", "gguf:q5_0", "gguf:q5_1", "gguf:q8_0", "gguf:q2_k", "gguf:iq4_nl", "gguf:mxfp4"
]

_NONLINEAR = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], np.float32)
# Twice the values of the 4-bit floats, and half those of the 8-bit exponents, so that none of them overflows.
_FLOAT4 = np.array([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12], np.float32)
_EXPONENTS = np.exp2(np.arange(256) - 128).astype(np.float32)


def _real(x: Value) -> Value:
    return convert(x, "float32")


def _half(pair: Value) -> Value:
    return shapes.expand_dims(_real(reinterpret(pair, ElementType("float16"))), 1)


def _planes(data: Value, bits: int) -> Value:
    """The lowest field of every byte along the last axis, then the next field of every byte, and so on."""
    fields = binary("shift_right", shapes.expand_dims(data, -2), np.arange(0, 8, bits)[:, None])
    return reshape(binary("and", fields, (1 << bits) - 1), (*data.shape[:-1], data.shape[-1] * 8 // bits))


def _linear(bits: int, has_offset: bool, blocks: Value) -> Value:
    scale, offset, fifths, low = shapes.split(blocks, [2, 2 * has_offset, 4 * (bits - 4), 16], 1)
    steps = _real(_planes(low, 4) + unpacked(fifths, 1) * 16 if bits == 5 else _planes(low, 4))
    return steps * _half(scale) + _half(offset) if has_offset else (steps - (1 << (bits - 1))) * _half(scale)


def _bytes(blocks: Value) -> Value:
    scale, steps = shapes.split(blocks, [2, 32], 1)
    return _real(reinterpret(steps, ElementType("int8"))) * _half(scale)


def _nonlinear(blocks: Value) -> Value:
    scale, codes = shapes.split(blocks, [2, 16], 1)
    return ops.Gather()(_NONLINEAR, convert(_planes(codes, 4), "int32")) * _half(scale)


def _float4(blocks: Value) -> Value:
    exponent, codes = shapes.split(blocks, [1, 16], 1)
    scale = ops.Gather()(_EXPONENTS, convert(exponent, "int32"))
    return ops.Gather()(_FLOAT4, convert(_planes(codes, 4), "int32")) * scale


def _two_bits(blocks: Value) -> Value:
    """Each 16 elements have 4 bits of their own for the scale, and 4 for the offset."""
    count, (factors, codes, scale, offset) = blocks.shape[0], shapes.split(blocks, [16, 64, 2, 2], 1)
    scales, offsets = shapes.split(_real(_planes(factors, 4)), 2, 1)
    steps = _real(reshape(_planes(reshape(codes, (count, 2, 32)), 2), (count, 16, 16)))
    return steps * shapes.expand_dims(scales * _half(scale), 2) - shapes.expand_dims(offsets * _half(offset), 2)


# The elements in a block, its bytes, and its decoder.
_FORMATS: dict[Format, tuple[int, int, Callable[[Value], Value]]] = {
    "gguf:q4_0": (32, 18, partial(_linear, 4, False)),
    "gguf:q4_1": (32, 20, partial(_linear, 4, True)),
    "gguf:q5_0": (32, 22, partial(_linear, 5, False)),
    "gguf:q5_1": (32, 24, partial(_linear, 5, True)),
    "gguf:q8_0": (32, 34, _bytes),
    "gguf:q2_k": (256, 84, _two_bits),
    "gguf:iq4_nl": (32, 18, _nonlinear),
    "gguf:mxfp4": (32, 17, _float4),
}


@operator("DequantizePacked")
def dequantize_packed(data: Value, *, result: Kind, format: Format, shape: Sequence[int]) -> Value:
    elements, size, decode = _FORMATS[format]
    count = math.prod(shape) // elements
    if shape[-1] % elements or data.shape != (count * size,):
        raise Invalid(f"{data.type} does not hold {list(shape)} in blocks of {elements} elements and {size} bytes")
    return convert(reshape(decode(reshape(data, (count, size))), shape), native_dtype(result))
