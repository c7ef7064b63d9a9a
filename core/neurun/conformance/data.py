"""Tensors for cases: given outright, or drawn from a seed."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from neurun.ir.types import Array, ElementType, Quantization, Shape, integer_range, quantized
from neurun.ir.value import Value, constant

T = TypeVar("T")

Kind = str | ElementType
"""An element type, or its name: a NumPy dtype, with "q" in front for a quantized one."""

# Drawn numbers lie within about this distance of zero.
_REACH = 3.0


@dataclass(eq=False, slots=True, repr=False)
class Input(Value):
    """A graph input that carries the array to feed it."""

    sample: Array | None = None


def given(data: ArrayLike, element: ElementType | DTypeLike = "float32") -> Value:
    """An input that is fed `data`. Quantized data is given as stored."""
    fixed = constant(data, element)
    return Input(fixed.type, sample=fixed.data)


def kind_of(element: ElementType) -> str:
    return f"q{element.dtype}" if element.quantization else element.dtype.name


class Draw:
    """Seeded tensors whose real values are of the order of 1, so that layers can be stacked without saturating."""

    def __init__(self, seed: str) -> None:
        self.random = np.random.default_rng(zlib.crc32(seed.encode()))

    def choice(self, options: Sequence[T]) -> T:
        return options[int(self.random.integers(len(options)))]

    def element(self, kind: Kind, reach: float = _REACH) -> ElementType:
        """A quantized kind gets a scale that covers about `reach` either side of zero, and an off-centre zero."""
        if isinstance(kind, ElementType):
            return kind
        if not kind.startswith("q"):
            return ElementType(kind)
        low, high = integer_range(np.dtype(kind[1:]))
        scale = 2 * reach / (high - low) * self.random.uniform(0.8, 1.25)
        offset = 0 if kind == "qint16" else int(self.random.integers(-40, 40))
        return quantized(kind[1:], scale, (low + high + 1) // 2 + offset)

    def output(self, x: Value, reach: float = _REACH) -> ElementType | None:
        """An operation's `output` parameter: another quantization if `x` has one."""
        return self.element(kind_of(x.element), reach) if x.quantization else None

    def array(self, shape: Shape, element: ElementType) -> Array:
        """Quantized elements span their whole range; plain integers are small."""
        dtype = element.dtype
        if dtype.kind == "b":
            return np.asarray(self.random.random(shape) < 0.5)
        if dtype.kind in "iu":
            low, high = integer_range(dtype)
            if not element.quantization:
                low, high = max(low, -100), min(high, 100)
            return self.random.integers(low, high, shape, dtype, endpoint=True)
        real, imaginary = self.random.uniform(-_REACH, _REACH, (2, *shape))
        return np.asarray(real + 1j * imaginary if dtype.kind == "c" else real, dtype)

    def input(self, shape: Shape, kind: Kind = "float32") -> Value:
        element = self.element(kind)
        return given(self.array(shape, element), element)

    def constant(self, shape: Shape, kind: Kind = "float32") -> Value:
        element = self.element(kind)
        return constant(self.array(shape, element), element)

    def weights(self, x: Value, shape: Shape, axis: int = 0, *, terms: float, kind: str | None = None) -> Value:
        """Weights for sums of `terms` products with `x`, whose filters lie along `axis`.

        As converters make them: uint8 per tensor, and int8 per channel without zero points. A `kind` is per tensor.
        """
        reach = float(np.sqrt(1.5 / (terms or 1)))
        if not x.quantization:
            array = self.array(shape, x.element)
            return constant(array * (reach / _REACH) if x.dtype.kind == "f" else array, x.element)
        if kind or x.dtype == "uint8" or not shape[axis]:
            return self.constant(shape, self.element(kind or "quint8", reach))
        scales = reach / 127 * self.random.uniform(0.5, 1.5, shape[axis])
        return self.constant(shape, ElementType("int8", Quantization(scales, 0, axis)))

    def bias(self, x: Value, weights: Value, channels: int) -> Value:
        if not weights.quantization:
            return self.constant((channels,), x.element)
        steps = self.random.uniform(-1, 1, channels) / (x.element.scale * np.array(weights.quantization.scales))
        return constant(np.trunc(steps), "int32" if x.dtype.itemsize == 1 else "int64")

    def indices(self, shape: Shape, low: int, high: int | Sequence[int], dtype: str = "int32") -> Value:
        """An input from `low` up to, but not including, `high`."""
        return given(self.random.integers(low, high, shape), dtype)


def fed(value: Value) -> Value:
    """A constant's contents as an input, which the backend learns only at run time."""
    return Input(value.type, sample=value.known())
