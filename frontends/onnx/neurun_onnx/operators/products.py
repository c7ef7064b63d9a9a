"""Matrix products."""

from __future__ import annotations

from neurun import ElementType, Value, ops
from neurun.recipes import shapes
from neurun.recipes.basic import adjoint, transpose
from neurun.recipes.einsum import einsum
from neurun_onnx.operators.table import operator


@operator("MatMul")
def matmul(a: Value, b: Value, *, output: ElementType | None = None) -> Value:
    """A vector counts as a row on the left, and as a column on the right."""
    rows, columns = (shapes.expand_dims(x, axis) if x.rank == 1 else x for x, axis in ((a, 0), (b, 1)))
    product = ops.MatMul(output=output)(rows, columns)
    added = [axis for x, axis in ((a, -2), (b, -1)) if x.rank == 1]
    return shapes.squeeze(product, added) if added else product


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
