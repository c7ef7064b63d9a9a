"""The table of lowerings.

A lowering is a function from an operator's inputs, which have concrete shapes, to its results. Its keyword
parameters are the attributes that it understands, and a `Literal` annotation lists the values that it does.
It may also ask for `outputs`, their number, `result`, the first one's ONNX type, and `given`, those of the inputs.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeVar, Unpack, get_args, get_origin, get_type_hints

from neurun import Value
from neurun.plugin import Results
from neurun_onnx.tensors import Kind

Function = TypeVar("Function", bound=Callable[..., Results])

OFFERED = ("outputs", "result", "given")

Ints = Value | Sequence[int]
"""What was an attribute in early opsets and is an input in later ones."""


class Lowering:
    def __init__(self, function: Callable[..., Results], since: int) -> None:
        self.function, self.since = function, since

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function, eval_str=True)

    @cached_property
    def hints(self) -> dict[str, Any]:
        """Each parameter's annotation."""
        hints: dict[str, Any] = {}
        for name, parameter in self.signature.parameters.items():
            is_group = get_origin(parameter.annotation) is Unpack
            hints |= get_type_hints(*get_args(parameter.annotation)) if is_group else {name: parameter.annotation}
        return hints

    @cached_property
    def parameters(self) -> dict[str, tuple[Any, ...] | None]:
        """Each one's permitted values, or None for any."""
        return {name: get_args(hint) if get_origin(hint) is Literal else None for name, hint in self.hints.items()}


class Outputs(NamedTuple):
    """There are up to `most`. Each has the type of input number `like`, unless that is `fixed`."""

    most: int
    like: int
    fixed: Mapping[int, Kind]


LOWERINGS: dict[str, list[Lowering]] = {}

# The operators that ONNX Runtime adds, which the standard has no description of.
CONTRIB_OUTPUTS: dict[str, Outputs] = {}

# Operators that are expanded by the definitions which the standard gives in terms of others.
DEFINED = frozenset({
    "AffineGrid", "Attention", "BlackmanWindow", "CausalConvWithState", "Celu", "CenterCropPad", "GeGLU",
    "GroupedMatMul", "HammingWindow", "HannWindow", "LinearAttention", "LogCumSumExp", "MeanVarianceNormalization",
    "Mish", "NegativeLogLikelihoodLoss", "RMSNormalization", "RotaryEmbedding", "Selu", "Shrink",
    "SoftmaxCrossEntropyLoss", "Softsign", "SwiGLU", "Swish", "ThresholdedRelu",
    "Pack", "Unpack", "ai.onnx.preview.FlexAttention",
})  # fmt: skip


def operator(*op_types: str, since: int = 1) -> Callable[[Function], Function]:
    """Register a lowering, for the opsets from `since` on."""

    def register(function: Function) -> Function:
        for op_type in op_types:
            LOWERINGS.setdefault(op_type, []).append(Lowering(function, since))
        return function

    return register


def contrib(
    *op_types: str, domain: str = "com.microsoft", outputs: int = 1, like: int = 0, fixed: Mapping[int, Kind] = {}
) -> Callable[[Function], Function]:
    """Register a lowering of one of ONNX Runtime's own operators. Nodes are checked against its signature."""
    labels = [f"{domain}.{op_type}" if domain else op_type for op_type in op_types]
    CONTRIB_OUTPUTS.update(dict.fromkeys(labels, Outputs(outputs, like, fixed)))
    return operator(*labels)


def find_lowering(op_type: str, opset: int) -> Lowering | None:
    fitting = (lowering for lowering in LOWERINGS.get(op_type, ()) if lowering.since <= opset)
    return max(fitting, key=lambda lowering: lowering.since, default=None)


def ints(given: Ints | None) -> list[int]:
    if isinstance(given, Value):
        return [int(number) for number in given.known().ravel().tolist()]
    return list(given or ())


def extents(given: Ints | None) -> list[int]:
    """Like `ints`, for counts and positions along an axis. Those may be free sizes, which `ints` would fix."""
    return given.numbers() if isinstance(given, Value) and given.dtype.kind == "i" else ints(given)


def extent(given: Value | int) -> int:
    (size,) = extents(given if isinstance(given, Value) else [given])
    return size


def number(given: Value | float) -> Any:
    return given.known().item() if isinstance(given, Value) else given
