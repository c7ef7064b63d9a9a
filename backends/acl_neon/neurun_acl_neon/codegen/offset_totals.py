"""Scaling an integer total without converting it to a float first, where a ReLU follows.

The bits of the float 2**23, plus a total from 0 up to 2**23, are the float 2**23 + total. So the bias takes those bits,
and one fused multiply-add gives `(2**23 + total) * m - 2**23 * m`, which is `total * m` rounded once. A negative total
comes out nearer to 0 than it should, but is still not positive, and the ReLU leaves nothing of it.
"""

from __future__ import annotations

from typing import cast

import numpy as np

from neurun.formulas.expression import Expr, Formula, Primitive

OFFSET, OFFSET_BITS = 2**23, 0x4B000000
# The range of totals. Below it, the bits would reach the sign.
LEAST_TOTAL, GREATEST_TOTAL = -OFFSET_BITS, OFFSET

# A primitive that only this backend makes and renders: of an offset total, `m` below 1, and `-OFFSET * m`.
SCALE_OFFSET_TOTAL = cast(Primitive, "scale_offset_total")


def scaled(total: Expr, multiplier: Expr, addend: Expr) -> Expr:
    return Expr(SCALE_OFFSET_TOTAL, (total, multiplier, addend), np.dtype("float32"))


def addend_operands(formula: Formula) -> set[int]:
    """Arm's multiply-add overwrites these. Loading each again is free, but a copy would take a multiplier's turn."""
    addends = (formula.terms[term.arguments[2]] for term in formula.terms if term.primitive == SCALE_OFFSET_TOTAL)
    return {term.payload for term in addends if term.primitive == "operand"}
