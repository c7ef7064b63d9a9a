"""A neural-network inference runtime."""

from neurun import ops
from neurun.errors import NeurunError
from neurun.ir.graph import Graph, State
from neurun.ir.padding import ExplicitPadding, Padding, PaddingType
from neurun.ir.types import ElementType, Quantization, TensorType, quantized
from neurun.ir.value import Value, constant, placeholder
from neurun.limits import Limits
from neurun.runtime.interface import TensorInfo
from neurun.runtime.session import Session

__all__ = [
    "ElementType", "ExplicitPadding", "Graph", "Limits", "NeurunError", "Padding", "PaddingType", "Quantization",
    "Session", "State", "TensorInfo", "TensorType", "Value", "constant", "ops", "placeholder", "quantized",
]  # fmt: skip
