"""Tensors whose elements are sizes: a shape, or a count that a formula needs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from neurun.errors import Invalid
from neurun.ir.operation import Operation
from neurun.ir.parameters import MAY_VARY
from neurun.ir.sizes import Size, is_fixed
from neurun.ir.types import ElementType, Shape, TensorType
from neurun.ir.value import Value, constant
from neurun.ops.elementwise import Convert


class SizeTensor(Operation):
    """Takes no inputs, and gives `sizes` as a tensor. A backend that wants fixed shapes meets a constant instead."""

    sizes: tuple[Annotated[int, MAY_VARY], ...]
    type: TensorType

    def infer(self) -> TensorType:
        if self.type.element not in _ELEMENTS or not self.type.is_fixed or self.type.size != len(self.sizes):
            raise Invalid(f"{len(self.sizes)} sizes do not make a {self.type}")
        return self.type

    @property
    def contents(self) -> tuple[int, ...]:
        return self.sizes


_ELEMENTS = (ElementType("int32"), ElementType("int64"))


def size_tensor(sizes: Sequence[int], shape: Shape | None = None, dtype: DTypeLike = "int64") -> Value:
    """By default a vector. It is a constant unless some size is free."""
    shape, element = (len(sizes),) if shape is None else shape, ElementType(dtype)
    if is_fixed(*sizes):
        return constant(np.array(sizes, np.int64).astype(dtype).reshape(shape))
    if element not in _ELEMENTS or math.prod(shape) != len(sizes):
        return Convert(output=element)(SizeTensor(sizes=tuple(sizes), type=TensorType("int64", shape))())
    if element.dtype == "int32" and not all(-(2**31) <= size < 2**31 for size in sizes):
        return size_tensor([int(size) for size in sizes], shape, dtype)
    return SizeTensor(sizes=tuple(sizes), type=TensorType(element, shape))()


def number_tensor(number: ArrayLike, dtype: DTypeLike) -> Value:
    """Like `constant`, and the number may be a free size."""
    return size_tensor([number], (), dtype) if isinstance(number, Size) else constant(number, dtype)
