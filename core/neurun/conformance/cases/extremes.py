"""Results worked out without any backend, at the edges of what the number types hold."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from neurun import ops
from neurun.conformance.case import Case, family
from neurun.conformance.data import Draw, given
from neurun.ir.types import ElementType, quantized
from neurun.ir.value import constant

_BYTE = quantized("uint8", 1)


@family
def extreme_sums(draw: Draw) -> Iterator[Case]:
    row = np.full((1, 40000), 255)
    y = ops.FullyConnected(output=quantized("int8", 255 * 255 * 400))(given(row, _BYTE), constant(row, _BYTE))
    yield Case("beyond_int32", y, [[[100]]])
    y = ops.FullyConnected(output=ElementType("float32"))(given(row, _BYTE), constant(row, _BYTE))
    yield Case("beyond_int32_as_float", y, [[[255 * 255 * 40000]]])
    weights = constant(np.full((2, 1, 1, 16), 100) * np.reshape([1, -1], (2, 1, 1, 1)), quantized("int8", 1))
    x, bias = given(np.full((1, 1, 1, 16), 200), _BYTE), constant([2**31 - 1, -(2**31)], "int32")
    yield Case("bias_at_the_limit", ops.Conv2D(output=quantized("int8", 2**25))(x, weights, bias), [[[[[64, -64]]]]])


@family
def extreme_resize(draw: Draw) -> Iterator[Case]:
    y = ops.Resize(size=(1, 8), mode="bilinear")(given(np.reshape([-np.inf, -np.inf, 0, 2], (1, 1, 4, 1))))
    yield Case("infinity_stays", y, [np.reshape([-np.inf] * 4 + [0, 1, 2, 2], (1, 1, 8, 1))])
    shrink = ops.Resize(size=(1, 5), mode="nearest", scales=(1, float(np.float32(0.8))))
    y = shrink(given(np.arange(7).reshape(1, 1, 7, 1)))
    yield Case("float32_scale", y, [np.reshape([0, 1, 2, 3, 5], (1, 1, 5, 1))])
