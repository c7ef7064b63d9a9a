"""MediaPipe's custom operators. Their options are C structs of 32-bit integers."""

from __future__ import annotations

import math
import struct

from neurun import Padding, Value, ops
from neurun.errors import Invalid, Unsupported
from neurun.recipes.basic import binary, convert, reshape, transpose
from neurun.recipes.shapes import arange, pad_axes, windows
from neurun_tflite.operators.lowering import operator
from neurun_tflite.operators.operands import CLAMPS
from neurun_tflite.operators.products import product_inputs
from neurun_tflite.records import Use

Pair = tuple[int, int]

_SAME, _VALID = 1, 2
# MediaPipe stores positions as floats, a little above the integer.
_POSITION_OFFSET = 0.1


def _options(use: Use, count: int) -> tuple[Padding, Pair, list[int]]:
    """The padding, the stride and the fields that follow them."""
    if len(use.custom_options) < 4 * count:
        raise Invalid(f"{use.name} needs {4 * count} bytes of options, got {len(use.custom_options)}")
    padding, across, down, *rest = struct.unpack_from(f"<{count}i", use.custom_options)
    if padding not in (_SAME, _VALID) or min(down, across) < 1:
        raise Invalid(f"{use.name} cannot have the padding code {padding} and the stride {(down, across)}")
    return Padding.same() if padding == _SAME else Padding.valid(), (down, across), rest


@operator("Convolution2DTransposeBias", custom=True)
def transpose_conv_bias(use: Use, x: Value, weights: Value, bias: Value) -> Value:
    padding, stride, _ = _options(use, 3)
    op = ops.TransposeConv(stride=stride, padding=padding)
    # Under SAME padding several output sizes fit one input, and only the declared shape says which is meant.
    declared = use.outputs[0].shape[1:3]
    if padding == Padding.same() and x.shape[1:3] == tuple(-(-n // s) for n, s in zip(declared, stride, strict=False)):
        op = op.replace(output_size=declared)
    return op(*product_inputs(x, weights, bias))


@operator("MaxPoolingWithArgmax2D", custom=True)
def max_pool_with_argmax(use: Use, x: Value) -> list[Value]:
    """Also gives the position of each maximum within its window."""
    padding, stride, (columns, rows, activation) = _options(use, 6)
    if activation not in CLAMPS or x.dtype.kind != "f":
        raise Unsupported(f"{use.name} on {x.element} with the activation {activation} is not supported")
    pool = ops.MaxPool2D(kernel=(rows, columns), stride=stride, padding=padding, clamp=CLAMPS[activation])
    greatest = pool(x)
    left, right, top, bottom = pool.explicit_padding(x.type)
    padded = pad_axes(x, {1: (top, bottom), 2: (left, right)}, -math.inf)
    patches = transpose(windows(windows(padded, 2, columns, stride[1]), 1, rows, stride[0]), (0, 1, 3, 2, 4, 5))
    flat = reshape(patches, (*greatest.shape[:3], rows * columns, x.shape[3]))
    return [greatest, convert(ops.ArgReduce(function="max", axis=3)(flat), "float32") + _POSITION_OFFSET]


@operator("MaxUnpooling2D", custom=True)
def max_unpool(use: Use, x: Value, positions: Value) -> Value:
    _, stride, (columns, rows) = _options(use, 5)
    if stride != (rows, columns):
        raise Unsupported(f"{use.name} with the stride {stride} and the window {(rows, columns)} is not supported")
    batch, height, width, channels = x.type.require_axes("NHWC")
    apart = (batch, height, 1, width, 1, channels)
    places = reshape(arange(rows * columns), (rows, 1, columns, 1))
    chosen = binary("equal", reshape(convert(positions, "int32"), apart), places)
    return reshape(ops.Select()(chosen, reshape(x, apart), 0.0), (batch, height * rows, width * columns, channels))
