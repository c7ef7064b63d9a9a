"""MaxPool2D, AvgPool2D and L2Pool2D."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

import numpy as np

from neurun import ops
from neurun.conformance.case import Case, family
from neurun.conformance.cases.convolutions import WINDOWS
from neurun.conformance.cases.layers import COMMON, RARE, SAME, dims
from neurun.conformance.data import Draw, given
from neurun.ir.padding import Padding
from neurun.ir.types import quantized

_POOLS = (ops.MaxPool2D, ops.AvgPool2D, ops.L2Pool2D)


@family
def pool_window(draw: Draw) -> Iterator[Case]:
    for pool, (label, settings) in product(_POOLS, WINDOWS.items()):
        for kind in ("float32", draw.choice(("quint8", "qint8"))):
            yield Case(label, pool(**settings)(draw.input((2, 10, 9, draw.choice((3, 8, 19))), kind)))
    for pool, kind in product(_POOLS, RARE):
        if (pool, kind) != (ops.L2Pool2D, "qint16"):
            yield Case("same_stride_2", pool(**WINDOWS["same_stride_2"])(draw.input((2, 10, 9, 19), kind)))


@family
def pool_tiles(draw: Draw) -> Iterator[Case]:
    for pool, kind, (width, channels) in product(_POOLS[:2], COMMON, ((58, 1), (6, 16), (4, 65))):
        x = draw.input((1, 4, width, channels), kind)
        yield Case(dims(width, channels), pool(kernel=(2, 2), stride=(2, 2))(x))


@family
def pool_whole_image(draw: Draw) -> Iterator[Case]:
    for pool, kind in product(_POOLS, COMMON):
        x = draw.input((2, 7, 7, 70), kind)
        yield Case("requantized" if x.quantization else "", pool(kernel=(7, 7), output=draw.output(x))(x))
    bright = given(np.full((1, 40, 40, 3), 255), quantized("uint8", 0.5))
    for pool in _POOLS:
        yield Case("sum_above_16_bits", pool(kernel=(40, 40))(bright), [np.full((1, 1, 1, 3), 255)])


@family
def pool_edges(draw: Draw) -> Iterator[Case]:
    pixels = draw.random.uniform(-1, 1, (1, 6, 6, 17))
    pixels[0, 0, 0, 0], pixels[0, 3, 3, 16], pixels[0, 5, 5, 2], pixels[0, :, :, 5] = np.nan, np.nan, np.inf, -np.inf
    for pool in _POOLS:
        yield Case("not_finite", pool(kernel=(3, 3), padding=SAME)(given(pixels)))
        yield Case("empty_batch", pool(kernel=(2, 2))(draw.input((0, 4, 4, 3))))
        for kind in ("float32", "qint8"):
            op = pool(kernel=(2, 2), padding=Padding.explicit(3, 0, 0, 2))
            yield Case("window_in_padding", op(draw.input((1, 3, 4, 5), kind)))
