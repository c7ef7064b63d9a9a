"""Operand types, and operands' contents as bytes."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from neurun import ElementType, Quantization, TensorType, Value
from neurun.errors import Invalid
from neurun.plugin import Array, DType, Shape, integer_range
from neurun_nnapi.codes import OperandCode
from neurun_nnapi.errors import bad_data, member

_SCALARS = {
    OperandCode.FLOAT32: "float32",
    OperandCode.FLOAT16: "float16",
    OperandCode.INT32: "int32",
    OperandCode.UINT32: "uint32",
    OperandCode.BOOL: "bool",
    OperandCode.MODEL: "uint8",
}
_ASYMMETRIC = {
    OperandCode.TENSOR_QUANT8_ASYMM: "uint8",
    OperandCode.TENSOR_QUANT8_ASYMM_SIGNED: "int8",
    OperandCode.TENSOR_QUANT16_ASYMM: "uint16",
}
_QUANTIZED = _ASYMMETRIC | {OperandCode.TENSOR_QUANT8_SYMM: "int8", OperandCode.TENSOR_QUANT16_SYMM: "int16"}
_OTHER_TENSORS = {
    OperandCode.TENSOR_FLOAT32: "float32",
    OperandCode.TENSOR_FLOAT16: "float16",
    OperandCode.TENSOR_INT32: "int32",
    OperandCode.TENSOR_BOOL8: "bool",
    OperandCode.TENSOR_QUANT8_SYMM_PER_CHANNEL: "int8",
}
DTYPES = {code: np.dtype(name) for code, name in (_SCALARS | _QUANTIZED | _OTHER_TENSORS).items()}

MAX_RANK = 16
_LARGEST_OPERAND = 0xFFFFFFFF


@dataclass(frozen=True)
class OperandType:
    """A dimension of 0 is unknown, and so is the rank of a tensor without dimensions.

    `channel_scales` and `channel_dim` are those of a TENSOR_QUANT8_SYMM_PER_CHANNEL.
    """

    code: OperandCode
    dimensions: Shape = ()
    scale: float = 0.0
    zero_point: int = 0
    channel_scales: tuple[float, ...] = ()
    channel_dim: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "code", member(OperandCode, self.code))
        object.__setattr__(self, "dimensions", tuple(map(int, self.dimensions)))
        object.__setattr__(self, "scale", float(np.float32(self.scale)))
        object.__setattr__(self, "channel_scales", tuple(np.asarray(self.channel_scales, np.float32).tolist()))
        if self.dimensions and not self.is_tensor:
            raise bad_data(f"a {self.code.name} is a scalar and takes no dimensions")
        if min(self.dimensions, default=0) < 0 or self.nbytes > _LARGEST_OPERAND:
            raise bad_data(f"{self} has a negative dimension or takes 4 GiB or more")
        if len(self.dimensions) > MAX_RANK:
            raise bad_data(f"a tensor has at most {MAX_RANK} dimensions, got {len(self.dimensions)}")
        self._check_quantization()
        if self.channel_scales:
            self._check_channels()

    def _check_quantization(self) -> None:
        low, high = integer_range(self.dtype) if self.code in _ASYMMETRIC else (0, 0)
        if not low <= self.zero_point <= high:
            raise bad_data(f"the zero point of a {self.code.name} must be from {low} to {high}, got {self.zero_point}")
        if self.scale == 0 and self.code not in _QUANTIZED:
            return
        if self.code not in _QUANTIZED and self.code is not OperandCode.TENSOR_INT32:
            raise bad_data(f"the scale of a {self.code.name} must be 0, got {self.scale}")
        if not 0 < self.scale < math.inf:
            raise bad_data(f"the scale of a {self.code.name} must be positive, got {self.scale}")

    def _check_channels(self) -> None:
        if self.code is not OperandCode.TENSOR_QUANT8_SYMM_PER_CHANNEL:
            raise bad_data(f"a {self.code.name} takes no scales per channel")
        axis, count = self.channel_dim, len(self.channel_scales)
        if not 0 <= axis < len(self.dimensions) or self.dimensions[axis] != count:
            raise bad_data(f"{count} scales along dimension {axis} do not fit {self}")
        if not all(0 < scale < math.inf for scale in self.channel_scales):
            raise bad_data("every channel's scale must be positive")

    @cached_property
    def dtype(self) -> DType:
        return DTYPES[self.code]

    @cached_property
    def input_dtype(self) -> DType:
        """Bools come in as bytes, since any but 0 means true."""
        return np.dtype(np.uint8) if self.dtype == bool else self.dtype

    @cached_property
    def is_tensor(self) -> bool:
        return self.code not in _SCALARS

    @cached_property
    def is_specified(self) -> bool:
        return not self.is_tensor or (bool(self.dimensions) and 0 not in self.dimensions)

    @cached_property
    def nbytes(self) -> int:
        return math.prod(self.dimensions) * self.dtype.itemsize

    @cached_property
    def tensor_type(self) -> TensorType:
        quantization = None
        if self.code in _QUANTIZED:
            quantization = Quantization(self.scale, self.zero_point)
        elif self.channel_scales:
            quantization = Quantization(self.channel_scales, 0, self.channel_dim)
        elif self.code is OperandCode.TENSOR_QUANT8_SYMM_PER_CHANNEL:
            raise Invalid(f"{self} has no scales", remedy="set its per-channel quantization")
        shape = None if self.is_tensor and not self.dimensions else [n or None for n in self.dimensions]
        return TensorType(ElementType(self.dtype, quantization), shape)

    @property
    def encoding(self) -> tuple[object, ...]:
        """Everything but the dimensions."""
        return self.code, self.scale, self.zero_point, self.channel_scales, self.channel_dim

    def admits(self, shape: Shape) -> bool:
        """Whether a tensor of `shape`, in which 0 means empty, is of this type."""
        if not self.dimensions:
            return self.is_tensor or not shape
        return len(shape) == len(self.dimensions) and all(
            declared in (0, size) for declared, size in zip(self.dimensions, shape, strict=True)
        )

    def agrees_with(self, dimensions: Sequence[int]) -> bool:
        """Whether `dimensions`, in which 0 means unknown, could describe the same tensor."""
        if not self.dimensions or not dimensions:
            return self.is_tensor or not dimensions
        return len(dimensions) == len(self.dimensions) and all(
            a == b or not a or not b for a, b in zip(self.dimensions, dimensions, strict=True)
        )

    def with_dimensions(self, dimensions: Sequence[int]) -> OperandType:
        """This type with its unknown dimensions filled in."""
        if dimensions == self.dimensions:
            return self
        if not self.agrees_with(dimensions):
            raise bad_data(f"the dimensions {list(dimensions)} contradict {self}")
        return replace(self, dimensions=tuple(a or b for a, b in zip_longest(self.dimensions, dimensions, fillvalue=0)))

    def __str__(self) -> str:
        return self.code.name + (str(list(self.dimensions)) if self.dimensions else "")


class Operand(NamedTuple):
    """`value` is None unless the operand is a constant or refers to a model."""

    number: int
    type: OperandType
    value: Array | Subgraph | None = None


class Subgraph(ABC):
    """A finished model, as an operand that refers to it sees it."""

    inputs: Sequence[Operand]
    outputs: Sequence[Operand]

    @abstractmethod
    def apply(self, inputs: Sequence[Value | None], within: str = "") -> list[Value]:
        """`within` leads the names of its nodes."""


def operand_bytes(type: OperandType, value: Any) -> bytes:
    """A copy of a constant given as a buffer, an array, a number or a nested list of numbers."""
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, np.ndarray):
        check_array(type, value)
        return value.tobytes()
    try:
        array = np.asarray(value, type.dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise bad_data(f"the value does not fit {type}: {error}") from None
    if type.dtype.kind != "f" and not np.array_equal(array, value):
        raise bad_data(f"{type} cannot hold {value!r:.60}")
    return array.tobytes()


def check_array(type: OperandType, array: Array) -> None:
    """A flat array may stand for any shape."""
    if array.dtype != type.dtype:
        raise bad_data(f"{type} needs an array of {type.dtype}, got {array.dtype}")
    if array.ndim > 1 and not type.admits(array.shape):
        raise bad_data(f"an array of shape {list(array.shape)} does not fit {type}")


def byte_view(buffer: Any) -> memoryview:
    try:
        view = memoryview(buffer)
        return view.cast("B") if view.nbytes else memoryview(bytearray())
    except TypeError as error:
        raise bad_data(f"expected a contiguous array or buffer: {error}") from None
