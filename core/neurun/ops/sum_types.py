"""The types in which sums of quantized products cannot wrap."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from neurun.formulas.expression import Expr
from neurun.ir.types import Array, DType, ElementType, integer_range
from neurun.ir.value import Value

_INT32, _INT64 = np.dtype("int32"), np.dtype("int64")


class SumTypes(NamedTuple):
    """`products` holds every sum of products, and `total` every such sum plus its bias.

    They are kept apart because a quantizer gives a nearly dead channel a bias at the limit of int32. Only the one
    addition then needs 64 bits, and the multiplications keep their speed.
    """

    products: DType
    total: DType
    saturates: bool = False
    """Whether an int64 bias, for which no type is wide enough, stops the total at the limits of int64."""

    def add_bias(self, products: Expr, bias: Expr) -> Expr:
        products = products.cast(self.total)
        if not self.saturates or bias.dtype != _INT64:
            return products + bias.cast(self.total)
        low, high = integer_range(_INT64)
        room_below, room_above = low - bias.apply("min", 0), high - bias.apply("max", 0)
        return products.apply("max", room_below).apply("min", room_above) + bias


def byte_sum_types(x: ElementType, w: Value, channel_axis: int, terms: int, bias: Value | None = None) -> SumTypes:
    """For sums of `terms` products of 8-bit factors: int32 wherever no input can make it wrap."""
    limit = integer_range(_INT32)[1]
    largest_bias = 0 if bias is None else _largest_bias(bias)
    largest = terms * _largest_distance(x) * _largest_distance(w.element)
    if largest > limit and w.data is not None:
        largest = _largest_distance(x) * _heaviest_filter(w.data, w.element, channel_axis)
    products, total = (_INT32 if bound <= limit else _INT64 for bound in (largest, largest + largest_bias))
    return SumTypes(products, total)


def _largest_distance(element: ElementType) -> int:
    """From a zero point to a stored integer."""
    low, high = integer_range(element.dtype)
    zero_points = element.quantization.zero_points if element.quantization else (0,)
    return max(high - min(zero_points), max(zero_points) - low)


def _largest_bias(bias: Value) -> int:
    low, high = integer_range(bias.dtype) if bias.data is None else (bias.data.min(initial=0), bias.data.max(initial=0))
    return max(-int(low), int(high))


def _heaviest_filter(weights: Array, element: ElementType, channel_axis: int) -> int:
    """The greatest sum of one channel's distances from its zero point."""
    assert element.quantization is not None
    filters = np.moveaxis(weights, channel_axis, 0)
    zero_points = np.broadcast_to(np.array(element.quantization.zero_points, np.int16), len(filters))
    return max(
        (int(np.abs(row - zero).sum(dtype=np.int64)) for row, zero in zip(filters, zero_points, strict=True)), default=0
    )
