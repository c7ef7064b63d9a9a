"""Attention with fewer heads of keys and values than of queries.

Exporters repeat each key and value for all the heads that share it, which copies the whole cache for every token.
"""

from __future__ import annotations

from neurun import ops
from neurun.ir.graph import Node
from neurun.ir.sizes import is_fixed
from neurun.ir.value import Call, Value
from neurun.passes.matching import is_real, scaled
from neurun.passes.rewrite import Rewrite, Uses
from neurun.recipes.basic import adjoint, reshape


def share_repeated_heads(op: ops.MatMul, node: Node, uses: Uses) -> Value | None:
    """The heads that multiply by the same matrix become the rows of one product."""
    (a, b), (y,) = node.inputs, node.outputs
    if not is_real(a) or a.rank != 4 or b.rank != 4 or a.shape[:2] != b.shape[:2]:
        return None
    factor, is_transposed = 1.0, False
    while True:
        match b.producer:
            case Call(op=ops.Transpose(permutation=(0, 1, 3, 2)), inputs=(b,)):
                is_transposed = not is_transposed
            case Call(op=ops.Binary()) if (found := scaled(b)) and found[0].shape == b.shape:
                b, factor = found[0], factor * found[1]
            case _:
                break
    shared = _before_repeating(b)
    if shared is None:
        return None
    batch, groups = shared.shape[:2]
    rows = reshape(a if factor == 1 else a * factor, (batch, groups, a.shape[1] // groups * a.shape[2], a.shape[3]))
    return reshape(op(rows, adjoint(shared) if is_transposed else shared), y.shape)


def _before_repeating(heads: Value) -> Value | None:
    """[batch, groups, rows, columns], if `heads` has each of those matrices several times in a row."""
    match heads.producer:
        case Call(op=ops.Reshape(), inputs=(Value(producer=Call(op=ops.Broadcast() as repeat, inputs=(source,))),)):
            (batch, count, *matrix), groups = heads.shape, source.shape[1] if source.rank == 5 else 0
            if groups and is_fixed(groups, count) and source.shape == (batch, groups, 1, *matrix):
                is_repeat = repeat.shape == (batch, groups, count // groups, *matrix)
                return reshape(source, (batch, groups, *matrix)) if is_repeat else None
    return None


REWRITES: list[Rewrite] = [share_repeated_heads]
