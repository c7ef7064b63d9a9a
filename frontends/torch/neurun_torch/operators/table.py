"""The table of lowerings.

A lowering takes an ATen operator's positional arguments, as many as it names, with defaults filled in. Tensors are
Values of concrete shape, and sizes may be free. Its keyword parameters are the operator's own, or some of these:
`result` and `shape`, the dtype and shape of the first result, and `common`, the dtype to which the first two
arguments are promoted. What it returns is converted to the dtypes that PyTorch gives.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike
from torch._ops import OpOverload

from neurun import Value, constant
from neurun.plugin import Results, number_tensor, sizes
from neurun.recipes.basic import convert

Function = TypeVar("Function", bound=Callable[..., Results])
Sizes = Sequence[int]
Operand = Value | float

# Keywords that say where or how a result is stored. Its dtype is applied afterwards.
_STORAGE = frozenset(
    {"dtype", "out_dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking", "implicit"}
)


class Lowering:
    """`accepts` judges the positional arguments, with fake tensors. `fake` replaces PyTorch's way to fake results."""

    def __init__(
        self, function: Callable[..., Results], accepts: Callable[..., Any] | None, fake: Callable[..., Any] | None
    ) -> None:
        self.function, self._accepts, self.fake = function, accepts, fake

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function).parameters.values())

    @cached_property
    def keywords(self) -> set[str]:
        return {parameter.name for parameter in self._parameters if parameter.kind == parameter.KEYWORD_ONLY}

    @cached_property
    def operands(self) -> list[int]:
        """The positions at which it takes a number and a tensor alike."""
        return [i for i, parameter in enumerate(self._parameters) if "Operand" in str(parameter.annotation)]

    def bind(self, op: OpOverload, args: list[Any], kwargs: dict[str, Any]) -> tuple[list[Any], dict[str, Any]] | None:
        """The arguments for `function`, or None if it does not take these."""
        positional, keywords = list(args), {}
        for argument in op._schema.arguments[len(args) :]:
            given = kwargs.get(argument.name, argument.default_value)
            if not argument.kwarg_only:
                positional.append(given)
            elif argument.name in self.keywords:
                keywords[argument.name] = given
            elif argument.name not in _STORAGE and given != argument.default_value:
                return None
        if self._accepts and not self._accepts(*positional):
            return None
        return positional[: len(self._parameters) - len(self.keywords)], keywords


LOWERINGS: dict[str, Lowering] = {}


def operator(
    names: str,
    accepts: Callable[..., Any] | None = None,
    fake: Callable[..., Any] | None = None,
    namespace: str = "aten",
) -> Callable[[Function], Function]:
    """Register a lowering for overloads such as "add.Tensor add.Scalar". A bare name is the default overload."""

    def register(function: Function) -> Function:
        for name in names.split():
            LOWERINGS[f"{namespace}.{name}" + ".default" * ("." not in name)] = Lowering(function, accepts, fake)
        return function

    return register


def cast(x: Operand, dtype: DTypeLike) -> Value:
    """A tensor or a number in this dtype. A number that does not fit wraps or overflows, as in PyTorch."""
    if isinstance(x, Value):
        return x if x.quantization else convert(x, dtype)
    if isinstance(x, sizes.Size):
        return number_tensor(x, dtype)
    with np.errstate(all="ignore"):
        return constant(np.asarray(x).astype(dtype))


def has_axes(x: Any, *others: Any) -> bool:
    return bool(x.dim())


def per_axis(given: Sizes | int, count: int) -> list[int]:
    """PyTorch lets one number stand for all the spatial axes."""
    listed = list(given) if isinstance(given, list) else [given]
    return listed * count if len(listed) == 1 else listed  # type: ignore[return-value]
