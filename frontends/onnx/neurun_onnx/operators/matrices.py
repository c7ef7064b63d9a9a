"""The determinant, and the matrix of a mel filter bank."""

from __future__ import annotations

import math

from neurun import Value, constant, ops
from neurun.errors import Invalid
from neurun.recipes import shapes
from neurun.recipes.basic import binary, convert, reshape, unary
from neurun_onnx.operators.table import number, operator


@operator("Det")
def determinant(x: Value) -> Value:
    """Gaussian elimination. Each step takes out the first column, and the row in which that is largest."""
    if x.rank < 2 or x.shape[-1] != x.shape[-2]:
        raise Invalid(f"{x.type} holds no square matrices")
    count, pick = math.prod(x.shape[:-2]), ops.Gather(axis=1, batch_dims=1)
    matrices, result = reshape(x, (count, *x.shape[-2:])), shapes.full((count, 1, 1), x.like(1))
    for size in range(x.shape[-1], 0, -1):
        best = ops.ArgReduce(function="max", axis=1)(unary("abs", shapes.slice_axes(matrices, {2: slice(1)})))
        others = shapes.arange(size - 1) + convert(binary("greater_equal", shapes.arange(size - 1), best), "int32")
        (pivot, row), (column, rest) = (shapes.split(pick(matrices, rows), [1, -1], 2) for rows in (best, others))
        # Moving a row to the top swaps it with each row above.
        result = result * pivot * reshape(convert(1 - binary("and", best, 1) * 2, x.element), (count, 1, 1))
        matrices = rest - column / ops.Select()(binary("equal", pivot, 0), x.like(1), pivot) * row
    return reshape(result, x.shape[:-2])


@operator("MelWeightMatrix")
def mel_weights(bands: Value, dft_length: Value, sample_rate: Value, lowest: Value, highest: Value) -> Value:
    """For each bin of the spectrum, its share in each band. A band is a triangle over three consecutive edges."""
    count, length = number(bands), number(dft_length)
    low, high = (math.log1p(number(hertz) / 700) for hertz in (lowest, highest))
    hertz = (unary("exp", shapes.arange(count + 2, "float64") * ((high - low) / (count + 2)) + low) - 1) * 700
    edges = unary("floor", hertz * (length + 1) / number(sample_rate))
    left, peak, right = (shapes.slice_axes(edges, {0: slice(first, first + count)}) for first in range(3))
    bins, one = shapes.expand_dims(shapes.arange(length // 2 + 1, "float64"), 1), constant(1, "float64")
    slope = ops.Select()(binary("less", bins, peak), (bins - left) / (peak - left), (right - bins) / (right - peak))
    return ops.Select()(binary("equal", bins, peak), one, binary("max", slope, 0))
