"""Short spellings of single operations, and conversions. Recipes need concrete shapes."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from neurun import ops
from neurun.formulas.functions import BinaryFunction, UnaryFunction
from neurun.ir.sizes import same_shape
from neurun.ir.types import Array, ElementType
from neurun.ir.value import Value
from neurun.ops.size_tensor import number_tensor


def unary(function: UnaryFunction, x: Value) -> Value:
    return ops.Unary(function=function)(x)


def binary(function: BinaryFunction, a: Value, b: Value | ArrayLike) -> Value:
    return ops.Binary(function=function)(a, b if isinstance(b, Value) else number_tensor(b, a.dtype))


def reshape(x: Value, shape: Iterable[int]) -> Value:
    shape = tuple(shape)
    return x if same_shape(shape, x.shape) and x.type.is_concrete else ops.Reshape(shape=shape)(x)


def transpose(x: Value, permutation: Iterable[int]) -> Value:
    permutation = tuple(permutation)
    return x if permutation == tuple(range(x.rank)) else ops.Transpose(permutation=permutation)(x)


def adjoint(x: Value) -> Value:
    """With the last two axes swapped."""
    return transpose(x, (*range(x.rank - 2), x.rank - 1, x.type.axis(-2)))


def reinterpret(x: Value, element: ElementType) -> Value:
    return x if x.element == element else ops.Reinterpret(output=element)(x)


def stored(x: Value) -> Value:
    """The stored integers of a quantized tensor, as plain ones."""
    return reinterpret(x, ElementType(x.dtype))


def convert(x: Value, element: ElementType | DTypeLike) -> Value:
    """Like Convert, and either side may be quantized per channel."""
    element = element if isinstance(element, ElementType) else ElementType(element)
    if x.element == element:
        return x
    if x.quantization and x.quantization.axis is not None:
        scales, zero_points = _per_channel(x.element, x.rank)
        return convert((convert(stored(x), "float32") - zero_points) * scales, element)
    if element.quantization and element.quantization.axis is not None:
        scales, zero_points = _per_channel(element, x.rank)
        steps = unary("round", convert(x, "float32") / scales) + zero_points
        return reinterpret(convert(steps, element.dtype), element)
    return ops.Convert(output=element)(x)


def _per_channel(element: ElementType, rank: int) -> tuple[Array, Array]:
    quantization = element.quantization
    assert quantization is not None
    shape = [-1 if axis == quantization.axis else 1 for axis in range(rank)]
    return np.reshape(quantization.scales, shape), np.reshape(quantization.zero_points, shape)
