"""FixedPointActivation."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from neurun import ops
from neurun.conformance.case import Case, family
from neurun.conformance.data import Draw, given
from neurun.ir.types import quantized


@family
def fixed_point(draw: Draw) -> Iterator[Case]:
    steps = np.append(np.arange(-32768, 32768, 97), [0, 32767])
    for function, ends in ("sigmoid", [0, 16384, 32767]), ("tanh", [-32767, 0, 32767]):
        op = ops.FixedPointActivation(function=function, integer_bits=6)
        yield Case(f"{function}_ends", op(given([-32768, 0, 32767], quantized("int16", 2**-9))), [ends])
        for bits in (0, 3, 6):
            x = given(steps, quantized("int16", 2.0 ** (bits - 15)))
            yield Case(f"{function}_{bits}", op.replace(integer_bits=bits)(x))
