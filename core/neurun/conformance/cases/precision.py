"""Thousands of quantized results each, to tell sound rounding from a biased or a coarse one by their statistics.

Every element of a truncating backend is within one step, and yet a network of fifty such layers is ruined.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from neurun import ops
from neurun.conformance.case import Case, family
from neurun.conformance.cases.layers import binary, conv, dense, depthwise, transpose_conv, unary
from neurun.conformance.data import Draw, given
from neurun.conformance.tolerances import PRECISE
from neurun.ir.types import ElementType, integer_range, quantized
from neurun.ir.value import Value

_IMAGE = (1, 12, 12, 32)


def _one_sided(draw: Draw, x: Value, reach: float, end: int) -> ElementType:
    """Zero lies at one end of the range, so results are up to 255 steps from it and an error of scale shows most."""
    return quantized(x.dtype, reach / 255 * draw.random.uniform(0.9, 1.1), integer_range(x.dtype)[end])


@family
def precision(draw: Draw) -> Iterator[Case]:
    """No multiplier is large or a power of two, and no window has an even size, so ties are rare."""
    for kind in ("quint8", "qint8"):
        for end, label in enumerate(("positive", "negative")):
            x = draw.input(_IMAGE, kind)
            for result in (
                conv(draw, x, 32, (3, 3), output=_one_sided(draw, x, 2, end)),
                depthwise(draw, x, (5, 5), output=_one_sided(draw, x, 2, end)),
                transpose_conv(draw, x, 32, (3, 3), output=_one_sided(draw, x, 2, end)),
                dense(draw, x, 32, output=_one_sided(draw, x, 2, end)),
                ops.Binary(function="add", output=_one_sided(draw, x, 4, end))(x, draw.input(_IMAGE, kind)),
                ops.AvgPool2D(kernel=(3, 3), output=_one_sided(draw, x, 1.5, end))(x),
                ops.Reduce(function="mean", axes=(1, 2), output=_one_sided(draw, x, 1.5, end))(
                    draw.input((16, 3, 3, 256), x.element)
                ),
            ):
                yield Case(label, result, tolerance=PRECISE)
        x = draw.input(_IMAGE, kind)
        # These have multipliers near 1 or come from tables, so only their bias is judged.
        yield Case("mul", binary(draw, "mul", x, draw.input(_IMAGE, kind)))
        yield Case("hard_swish", unary(draw, "hard_swish", x))
        yield Case("requantized", ops.Convert(output=draw.element(kind, 3.7))(x))
        yield Case(f"to_{kind}", ops.Convert(output=x.element)(given(np.linspace(-3, 3, 4001))))
        yield Case("bilinear", ops.Resize(size=(17, 19), mode="bilinear", coordinates="half_pixel")(x))
