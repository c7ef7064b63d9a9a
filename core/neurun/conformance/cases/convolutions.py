"""Conv2D, DepthwiseConv2D and TransposeConv."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

import numpy as np

from neurun import ops
from neurun.conformance.case import Case, family
from neurun.conformance.cases.layers import COMMON, RARE, SAME, VALID, Settings, conv, depthwise, dims, transpose_conv
from neurun.conformance.data import Draw, fed, given
from neurun.ir.padding import Padding
from neurun.ir.value import constant

WINDOWS: Settings = {
    "same": {"kernel": (3, 3), "padding": SAME},
    "valid": {"kernel": (3, 3), "padding": VALID, "clamp": ops.RELU},
    "same_stride_2": {"kernel": (3, 3), "stride": (2, 2), "padding": SAME, "clamp": ops.RELU6},
    "five_stride_2": {"kernel": (5, 5), "stride": (2, 2), "padding": SAME},
    "even_kernel": {"kernel": (2, 4), "padding": SAME, "clamp": ops.RELU1},
    "asymmetric_padding": {"kernel": (3, 4), "stride": (1, 2), "padding": Padding.explicit(3, 0, 1, 2)},
    "stride_above_kernel": {"kernel": (2, 1), "stride": (3, 4), "padding": VALID},
    "dilation": {"kernel": (3, 2), "dilation": (2, 3), "padding": SAME},
    "dilation_and_stride": {"kernel": (2, 3), "dilation": (3, 2), "stride": (2, 3), "padding": SAME},
    "kernel_above_input": {"kernel": (13, 11), "padding": SAME},
}

_PADDING_ONLY: Settings = {
    "window_in_padding": {"kernel": (2, 2), "padding": Padding.explicit(3, 2, 2, 4)},
    "padded_pointwise": {"kernel": (1, 1), "padding": Padding.explicit(1, 0, 0, 2)},
}


@family
def window(draw: Draw) -> Iterator[Case]:
    for kind, (label, settings) in product(COMMON, {**WINDOWS, **_PADDING_ONLY}.items()):
        yield Case(label, conv(draw, draw.input((2, 10, 9, 5), kind), 7, **settings))
        yield Case(label, depthwise(draw, draw.input((2, 10, 9, 19), kind), **settings))
    for kind, label in product(RARE, ("same", "asymmetric_padding", "dilation_and_stride")):
        yield Case(label, conv(draw, draw.input((2, 10, 9, 5), kind), 18, **WINDOWS[label]))
        yield Case(label, depthwise(draw, draw.input((2, 10, 9, 19), kind), **WINDOWS[label]))


@family
def pointwise(draw: Draw) -> Iterator[Case]:
    """Pixels, input channels and filters below, at and above the tiles that kernels use."""
    sizes = (
        (1, 1, 1, 1), (1, 5, 3, 15), (2, 3, 16, 16), (1, 7, 17, 17), (4, 7, 8, 32), (29, 1, 2, 33), (3, 9, 33, 63),
        (7, 8, 64, 64), (5, 3, 65, 65), (1, 1, 130, 129), (13, 11, 24, 4),
    )  # fmt: skip
    for kind, (height, width, depth, filters) in product(COMMON, sizes):
        x = draw.input((1, height, width, depth), kind)
        yield Case(dims(height, width, depth, filters), conv(draw, x, filters))
    for kind in COMMON:
        yield Case("stride_2", conv(draw, draw.input((2, 7, 8, 12), kind), 20, stride=(2, 2)))


@family
def three_by_three(draw: Draw) -> Iterator[Case]:
    """From 16 channels up a backend may use Winograd, whose tiles then overhang the image."""
    for kind in COMMON:
        for shape, filters in (((1, 1, 1, 16), 16), ((1, 8, 8, 16), 32), ((2, 13, 10, 17), 19), ((1, 5, 31, 64), 65)):
            yield Case(dims(*shape, filters), conv(draw, draw.input(shape, kind), filters, (3, 3)))
        x = draw.input((1, 15, 14, 32), kind)
        yield Case("valid", conv(draw, x, 24, (3, 3), padding=VALID, clamp=ops.RELU))
        yield Case("asymmetric_padding", conv(draw, x, 16, (3, 3), padding=Padding.explicit(2, 0, 0, 1)))
        yield Case("dilated", conv(draw, x, 16, (3, 3), dilation=(2, 2)))
        yield Case("one_filter", conv(draw, x, 1, (3, 3)))
        yield Case("stem", conv(draw, draw.input((1, 32, 61, 3), kind), 32, (3, 3), stride=(2, 2)))
        yield Case("grey_stem", conv(draw, draw.input((1, 9, 30, 1), kind), 8, (3, 3)))


@family
def filters_on_and_off_the_tile(draw: Draw) -> Iterator[Case]:
    for filters in (15, 16, 17, 32):
        yield Case(f"dilated_{filters}", conv(draw, draw.input((1, 7, 6, 3)), filters, (3, 2), dilation=(2, 1)))
        yield Case(f"batch_{filters}", conv(draw, draw.input((2, 4, 5, 3)), filters, (3, 3)))


@family
def depthwise_tiles(draw: Draw) -> Iterator[Case]:
    for kind, (width, channels) in product(COMMON, ((1, 1), (29, 3), (7, 16), (28, 33), (2, 64), (15, 65))):
        stride = draw.choice((1, 2))
        x = draw.input((1, 6, width, channels), kind)
        yield Case(dims(width, channels), depthwise(draw, x, stride=(stride, stride)))
    for kind, (channels, multiplier) in product(COMMON, ((1, 8), (3, 2), (17, 3))):
        x = draw.input((2, 5, 6, channels), kind)
        yield Case(f"multiplier_{dims(channels, multiplier)}", depthwise(draw, x, (3, 2), multiplier))


@family
def groups(draw: Draw) -> Iterator[Case]:
    for kind, (count, depth, filters) in product(COMMON, ((2, 3, 5), (3, 16, 16), (6, 1, 2))):
        x = draw.input((2, 5, 6, count * depth), kind)
        yield Case(dims(count, depth, filters), conv(draw, x, count * filters, (3, 2), count))


_TRANSPOSED: Settings = {
    "stride_1": {"kernel": (3, 3)},
    "stride_2": {"kernel": (3, 3), "stride": (2, 2), "clamp": ops.RELU},
    "kernel_equals_stride": {"kernel": (2, 2), "stride": (2, 2), "padding": VALID},
    "four_stride_2": {"kernel": (4, 4), "stride": (2, 2)},
    "stride_above_kernel": {"kernel": (1, 2), "stride": (3, 3)},
    "valid": {"kernel": (3, 5), "stride": (2, 3), "padding": VALID},
    "asymmetric_padding": {"kernel": (4, 3), "stride": (3, 2), "padding": Padding.explicit(2, 0, 1, 3)},
    "odd_output": {"kernel": (3, 4), "stride": (2, 2), "output_size": (9, 11)},
    "output_beyond_taps": {"kernel": (3, 3), "stride": (2, 2), "padding": VALID, "output_size": (12, 14)},
    "dilation": {"kernel": (2, 3), "stride": (2, 2), "dilation": (3, 2), "padding": Padding.explicit(1, 1, 0, 1)},
}


@family
def transposed(draw: Draw) -> Iterator[Case]:
    for kind, (label, settings) in (*product(COMMON, _TRANSPOSED.items()), *product(RARE, [*_TRANSPOSED.items()][1:2])):
        x = draw.input((draw.choice((1, 2)), 5, 6, draw.choice((3, 16, 17))), kind)
        yield Case(label, transpose_conv(draw, x, draw.choice((1, 7, 16, 33)), **settings))


@family
def operands(draw: Draw) -> Iterator[Case]:
    """No bias, and weights and bias that arrive at run time."""
    layouts = (
        (ops.Conv2D, (6, 3, 3, 6), 0),
        (ops.DepthwiseConv2D, (1, 3, 3, 6), 3),
        (ops.TransposeConv, (6, 3, 3, 6), 0),
    )
    for kind, (layer, shape, axis) in product(COMMON, layouts):
        x = draw.input((1, 5, 4, 6), kind)
        weights = draw.weights(x, shape, axis, terms=27)
        bias, op = draw.bias(x, weights, 6), layer(padding=SAME, output=draw.output(x))
        yield Case("no_bias", op(x, weights))
        yield Case("fed_weights", op(x, fed(weights), fed(bias)))
        yield Case("fed_bias", op(x, weights, fed(bias)))
        yield Case("empty_batch", op(draw.input((0, 5, 4, 6), x.element), weights, bias))


@family
def sparse_weights(draw: Draw) -> Iterator[Case]:
    """Mostly zeros, with some filters and some input channels all zeros."""
    for kind in ("float32", "qint8"):
        x = draw.input((1, 9, 7, 48), kind)
        weights = draw.weights(x, (37, 1, 1, 48), terms=8)
        kept = draw.random.random(weights.shape) < 0.12
        kept[::5], kept[..., ::7] = False, False
        pruned = constant(weights.known() * kept, weights.element)
        yield Case("", ops.Conv2D(output=draw.output(x))(x, pruned, draw.bias(x, weights, 37)))


@family
def not_finite(draw: Draw) -> Iterator[Case]:
    """NaN and infinity pass the clamp, and stay within their own windows."""
    pixels = draw.random.uniform(-1, 1, (1, 7, 8, 3))
    pixels[0, 0, 0, 0], pixels[0, 5, 6, 2] = np.nan, np.inf
    yield Case("", conv(draw, given(pixels), 9, (3, 3), clamp=ops.RELU))
    yield Case("", depthwise(draw, given(pixels), clamp=ops.RELU6))
    yield Case("", transpose_conv(draw, given(pixels), 9, (3, 3), stride=(2, 2)))
