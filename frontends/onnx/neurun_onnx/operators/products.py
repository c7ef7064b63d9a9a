"""Matrix products."""

from __future__ import annotations

from neurun import ElementType, Value, ops
from neurun.recipes.basic import adjoint, transpose
from neurun.recipes.einsum import einsum
from neurun.recipes.products import matmul
from neurun_onnx.operators.table import operator


@operator("Gemm")
def gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    output: ElementType | None = None,
) -> Value:
    b.type.require_axes("KN")
    if transA and a.rank > 1:
        a = adjoint(a)
    weights = b if transB else transpose(b, (1, 0))
    if c and c.shape == weights.shape[:1] and alpha == beta == 1:
        return ops.FullyConnected(output=output)(a, weights, c)
    product = ops.FullyConnected(output=output)(a, weights)
    product = product if alpha == 1 else product * alpha
    return product + (c if beta == 1 else c * beta) if c and beta else product


operator("Einsum")(einsum)
operator("MatMul")(matmul)
