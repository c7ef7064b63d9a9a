"""The buffers that an execution reads and writes."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from neurun.plugin import Array, DType
from neurun_nnapi.errors import bad_data
from neurun_nnapi.memory import DeviceMemory
from neurun_nnapi.operands import OperandType, byte_view, check_array


class Argument(NamedTuple):
    """`data` is the tensor itself where its shape is known, and otherwise the bytes that have room for it.

    With neither `data` nor `memory`, the operand is omitted.
    """

    type: OperandType
    data: Array | memoryview | None = None
    memory: DeviceMemory | None = None

    def read(self) -> Array | None:
        if self.memory is None:
            return self.data  # type: ignore[return-value]
        self.memory.require_contents()
        held = self.memory.contents
        if held is None or held.dimensions != self.type.dimensions:
            raise bad_data(f"an input is {self.type}, but its memory holds {held}")
        return np.ndarray(held.dimensions, held.input_dtype, self.memory.data)

    def has_room(self, size: int) -> bool:
        return self.data is None or size <= self.data.nbytes

    def write(self, result: Array) -> None:
        if self.memory:
            self.memory.store(self.type.with_dimensions(result.shape), result)
        elif self.data is not None:
            np.ndarray(result.shape, result.dtype, self.data)[...] = result


def refined(declared: OperandType, given: OperandType) -> OperandType:
    """`given` may only fill in unknown dimensions."""
    if (given.code, given.scale, given.zero_point) != (declared.code, declared.scale, declared.zero_point):
        raise bad_data(f"the type {given!r} differs from the operand's, {declared!r}")
    return declared.with_dimensions(given.dimensions)


def input_argument(type: OperandType, buffer: Any, padded: bool, extended: bool) -> Argument:
    """With `extended`, as in nnfw, a tensor of one element needs no dimensions."""
    if isinstance(buffer, np.ndarray):
        if _is_exactly(buffer, type) and type.dtype is type.input_dtype:
            return Argument(type, buffer)
        check_array(type, buffer)
        if not type.is_specified and buffer.ndim:
            type = type.with_dimensions(buffer.shape)
    data = byte_view(buffer)
    if not type.is_specified:
        if not (extended and not type.dimensions and len(data) == type.nbytes):
            raise bad_data(f"{type} has unknown dimensions", remedy="pass a type that has them all")
        type = type.with_dimensions([1])
    return _tensor_in(data, type, type.input_dtype, padded)


def output_argument(type: OperandType, buffer: Any, padded: bool) -> Argument:
    if isinstance(buffer, np.ndarray):
        if _is_exactly(buffer, type) and buffer.flags.writeable:
            return Argument(type, buffer)
        check_array(type, buffer)
    data = byte_view(buffer)
    if data.readonly:
        raise bad_data("the buffer is read-only")
    return _tensor_in(data, type, type.dtype, padded) if type.is_specified else Argument(type, data)


def _is_exactly(array: Array, type: OperandType) -> bool:
    """The usual case, kept short because most callers make an execution for each inference."""
    return (
        array.shape == type.dimensions and array.dtype is type.dtype and type.is_specified and array.flags.c_contiguous
    )


def _tensor_in(data: memoryview, type: OperandType, dtype: DType, padded: bool) -> Argument:
    if len(data) != type.nbytes and not (padded and len(data) > type.nbytes):
        raise bad_data(f"{type} takes {type.nbytes} bytes, got {len(data)}")
    return Argument(type, np.ndarray(type.dimensions, dtype, data))
