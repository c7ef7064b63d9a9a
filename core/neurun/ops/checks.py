"""Parameter types and input checks that several operations share."""

from __future__ import annotations

from typing import Annotated

from pydantic import AfterValidator, Field

from neurun.errors import Invalid
from neurun.ir.parameters import MAY_VARY
from neurun.ir.types import ElementType, TensorType


def _ordered(bounds: tuple[float, float]) -> tuple[float, float]:
    if not bounds[0] <= bounds[1]:
        raise ValueError("the lower bound must not exceed the upper")
    return bounds


Extent = Annotated[int, Field(gt=0, lt=1 << 31)]
Count = Annotated[int, Field(ge=0, lt=1 << 48)]
Length = Annotated[Count, MAY_VARY]
Bounds = Annotated[tuple[float, float], AfterValidator(_ordered)]

RELU = (0.0, float("inf"))
RELU1 = (-1.0, 1.0)
RELU6 = (0.0, 6.0)


def is_narrow_quantized(element: ElementType) -> bool:
    return element.quantization is not None and element.dtype.itemsize <= 2


def require_real(x: TensorType) -> None:
    """Floating point, or quantized per tensor in 8 or 16 bits."""
    if x.dtype.kind != "f" and not is_narrow_quantized(x.element):
        raise Invalid(f"expected floating point or quantized 8- or 16-bit elements, got {x.element}")
    x.require_per_tensor()


def require_float(x: TensorType) -> None:
    if x.dtype.kind != "f":
        raise Invalid(f"expected floating point, got {x.element}")


def require_index(x: TensorType) -> None:
    if x.dtype not in ("int32", "int64") or x.quantization:
        raise Invalid(f"indices must be int32 or int64, got {x.element}")


def require_same_elements(*types: TensorType) -> None:
    first = types[0]
    first.require_per_tensor()
    for other in types[1:]:
        if other.dtype != first.dtype:
            raise Invalid(f"expected equal element types, got {first.element} and {other.element}")
        if other.quantization != first.quantization:
            raise Invalid(f"expected equal quantization, got {first.quantization} and {other.quantization}")


def output_element(x: TensorType, output: ElementType | None) -> ElementType:
    """A quantized input may be requantized to `output`; any other keeps its element type."""
    if output is None or output == x.element:
        return x.element
    if not (x.quantization and is_narrow_quantized(output)):
        raise Invalid(f"{x.element} input cannot give {output} output")
    output.tensor().require_per_tensor()
    return output
