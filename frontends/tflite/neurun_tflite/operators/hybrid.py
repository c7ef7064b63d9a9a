"""Products of float activations and 8-bit weights. As in LiteRT, each run quantizes the activations by their range."""

from __future__ import annotations

from typing import NamedTuple

from neurun import ElementType, Padding, Value, constant, ops, quantized
from neurun.recipes.basic import binary, convert, reshape, stored, unary
from neurun.recipes.shapes import pad_axes

_STEPS = quantized("int8", 1.0)
_SUMS = ElementType("float32")
# Keeps the reciprocal finite for a sample of zeros.
_LEAST_RANGE = 1e-30
_ALMOST_HALF = 0.5 - 2**-25


class _Grid(NamedTuple):
    """real = scale * (step - zero_point)"""

    scale: Value
    inverse: Value
    zero_point: Value | None


def is_hybrid(x: Value, weights: Value) -> bool:
    quantization = weights.quantization
    if x.dtype != "float32" or weights.dtype != "int8" or quantization is None:
        return False
    return bool(x.type.size) and not any(quantization.zero_points)


def hybrid_product(op: ops.Product, x: Value, weights: Value, bias: Value | None, is_asymmetric: bool) -> Value:
    """Each row of a matrix, or each image, gets a scale of its own, and if `is_asymmetric` a zero point."""
    assert weights.quantization is not None
    axes = (1, 2, 3) if isinstance(op, ops.Windowed) else (-1,)
    grid = _asymmetric_grid(x, axes) if is_asymmetric else _symmetric_grid(x, axes)
    summing = op.replace(clamp=None, output=_SUMS)
    if grid.zero_point is None:
        sums = summing(convert(_rounded(x * grid.inverse), _STEPS), weights)
    else:
        if isinstance(op, ops.Windowed):
            # The product would pad with the step 0, which is not the real zero.
            left, right, top, bottom = op.explicit_padding(x.type, weights.type)
            x, summing = pad_axes(x, {1: (top, bottom), 2: (left, right)}), summing.replace(padding=Padding.valid())
        sums = summing(convert(_rounded(x * grid.inverse) + grid.zero_point, _STEPS), weights)
        taps = (0, 1, 2) if isinstance(op, ops.DepthwiseConv2D) else tuple(range(1, weights.rank))
        totals = ops.Reduce(function="sum", axes=taps)(convert(stored(weights), "float32"))
        sums = sums - grid.zero_point * totals
    y = sums * (grid.scale * constant(weights.quantization.scales, "float32"))
    if bias is not None:
        y = y + reshape(bias, y.shape[-1:])
    return ops.Clamp(bounds=op.clamp)(y) if op.clamp else y


def _rounded(x: Value) -> Value:
    """Halves go away from zero, as in LiteRT. Scaled pixels are full of halves."""
    return unary("trunc", x + ops.Select()(binary("less", x, 0), -_ALMOST_HALF, _ALMOST_HALF))


def _symmetric_grid(x: Value, axes: tuple[int, ...]) -> _Grid:
    reach = binary("max", ops.Reduce(function="max", axes=axes, keep_dims=True)(unary("abs", x)), _LEAST_RANGE)
    return _Grid(reach / 127, 127 / reach, None)


def _asymmetric_grid(x: Value, axes: tuple[int, ...]) -> _Grid:
    low = binary("min", ops.Reduce(function="min", axes=axes, keep_dims=True)(x), 0)
    high = binary("max", ops.Reduce(function="max", axes=axes, keep_dims=True)(x), 0)
    span = binary("max", high - low, _LEAST_RANGE)
    # A tie, as for an image from -1 to 1, goes down.
    return _Grid(span / 255, 1 / (span / 255), unary("ceil", -128.5 - 255 * (low / span)))
