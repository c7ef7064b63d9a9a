"""Products with weights of a few bits, which have a scale for each block of a row."""

from __future__ import annotations

from typing import Literal

import numpy as np

from neurun import ops
from neurun.errors import Invalid
from neurun.ir.operation import Decomposable
from neurun.ir.types import TensorType
from neurun.ir.value import Value
from neurun.recipes.basic import binary, convert, reshape


def unpacked(packed: Value, bits: int) -> Value:
    """The numbers that the bytes along the last axis hold, from the low bits up."""
    if packed.dtype != "uint8":
        raise Invalid(f"packed numbers must be uint8, not {packed.dtype}")
    if bits == 8:
        return packed
    fields = binary("shift_right", reshape(packed, (*packed.shape, 1)), np.arange(0, 8, bits))
    return reshape(binary("and", fields, (1 << bits) - 1), (*packed.shape[:-1], packed.shape[-1] * 8 // bits))


class BlockProduct(Decomposable):
    """A FullyConnected of x [..., K] whose weights are `(code - zero point) * scale`.

    The codes are uint8 [N, blocks, bytes], as `unpacked` reads them. The scales and the zero points are [N, blocks],
    of the type of x. Without zero points, the middle code stands for 0. If the model says that a backend
    `may_quantize_input`, that may round each block of x to 8 bits of the block's greatest magnitude.
    """

    bits: Literal[2, 4, 8]
    may_quantize_input: bool = False

    def infer(
        self, x: TensorType, codes: TensorType, scales: TensorType, zeros: TensorType | None = None
    ) -> TensorType:
        units, blocks, size = codes.require_axes("NBC")
        depth, each = blocks * size * 8 // self.bits, TensorType(x.element, (units, blocks))
        if codes.element != codes.with_element("uint8").element or x.dtype.kind != "f" or x.shape[-1:] != (depth,):
            raise Invalid(f"expected uint8 codes, and a floating-point input whose last dimension is {depth}")
        if scales != each or zeros not in (None, each):
            raise Invalid(f"the scales and the zero points must be {each}")
        return x.with_shape(*x.shape[:-1], units)

    def decompose(self, x: Value, codes: Value, scales: Value, zeros: Value | None = None) -> Value:
        each = (*scales.shape, 1)
        steps = convert(unpacked(codes, self.bits), x.element)
        weights = (steps - (reshape(zeros, each) if zeros else 1 << (self.bits - 1))) * reshape(scales, each)
        return ops.FullyConnected()(x, reshape(weights, (each[0], x.shape[-1])))
