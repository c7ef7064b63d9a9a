"""A MatMul by weights that are dequantized in blocks keeps them narrow."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from neurun import Value
from neurun.plugin import Array, derive
from neurun.recipes.basic import adjoint
from neurun.recipes.block_weights import BlockProduct
from neurun_onnx.scopes import Origin
from neurun_onnx.tensors import KINDS, constant_of

_BITS = {KINDS["INT4"]: 4, KINDS["UINT4"]: 4, KINDS["INT8"]: 8, KINDS["UINT8"]: 8}


def blocked_form(origin: Origin) -> tuple[Callable[..., Value], list[Value | None]] | None:
    """A lowering and its inputs, where the blocks are whole, run down the columns, and have constant parameters."""
    if origin.node.op_type != "MatMul" or not (x := origin.inputs[0]) or not (w := origin.inputs[1]) or not w.origin:
        return None
    node, (codes, *parameters) = w.origin
    block, given = node.get("block_size"), [tensor.value for tensor in parameters if tensor]
    if node.op_type != "DequantizeLinear" or not block or block % 2 or node.get("axis", 1) not in (0, -2):
        return None
    if not codes or codes.kind not in _BITS or any(value.data is None for value in (codes.value, *given)):
        return None
    shape = codes.value.shape
    if len(shape) != 2 or shape[0] % block or any(value.shape != (shape[0] // block, shape[1]) for value in given):
        return None
    return partial(_product, _BITS[codes.kind], block), [x.value, codes.value, *given]


def _product(bits: int, block: int, x: Value, weights: Value, scales: Value, zeros: Value | None = None) -> Value:
    # Signed codes move up by the middle one, and so do their zero points.
    shift = 1 << bits - 1 if weights.dtype.kind == "i" else 0

    def pack() -> Array:
        codes = np.add(weights.known().T.view(np.uint8), shift, dtype=np.uint8, order="C")
        packed: Array = (codes if bits == 8 else codes[:, ::2] | codes[:, 1::2] << 4).reshape(
            len(codes), -1, block * bits // 8
        )
        packed.flags.writeable = False
        return packed

    inputs = [x, constant_of(derive(("blocked codes", bits, block), [weights.known()], pack)), adjoint(scales)]
    if not shift or (zeros and zeros.known().any()):
        stated = zeros.known().T if zeros else np.zeros(scales.shape[::-1])
        inputs.append(x.like(stated.astype(np.float32) + shift))
    return BlockProduct(bits=bits)(*inputs)
