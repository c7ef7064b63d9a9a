"""Matrix products by NumPy's rules."""

from __future__ import annotations

from neurun import ops
from neurun.ir.types import ElementType
from neurun.ir.value import Value
from neurun.recipes import shapes


def matmul(a: Value, b: Value, *, output: ElementType | None = None) -> Value:
    """A vector counts as a row on the left, and as a column on the right."""
    rows, columns = (shapes.expand_dims(x, axis) if x.rank == 1 else x for x, axis in ((a, 0), (b, 1)))
    product = ops.MatMul(output=output)(rows, columns)
    added = [axis for x, axis in ((a, -2), (b, -1)) if x.rank == 1]
    return shapes.squeeze(product, added) if added else product
