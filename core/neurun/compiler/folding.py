"""Computing nodes of constants ahead of the run."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from neurun.compiler.derived import derive
from neurun.ir.graph import Node
from neurun.ir.types import Array
from neurun.ir.value import Value
from neurun.limits import Limits

Evaluate = Callable[[Node, Sequence[Array]], Sequence[Array]]
Fold = Callable[[Node], tuple[Value, ...] | None]

_FEW_ELEMENTS = 64


class ConstantPool:
    """Maps constants that are small and equal, or share an array, to one value, so that work on them is shared."""

    def __init__(self) -> None:
        self._first: dict[Hashable, Value] = {}

    def __call__(self, value: Value) -> Value:
        if (data := value.data) is None:
            return value
        return self._first.setdefault((value.type, data.tobytes() if data.size < _FEW_ELEMENTS else id(data)), value)


class Folder:
    """`reference` gives the function that computes a node on arrays, or None."""

    def __init__(self, reference: Callable[[Node], Evaluate | None], limits: Limits) -> None:
        self._reference, self._limits = reference, limits

    def __call__(self, node: Node) -> tuple[Value, ...] | None:
        if any(value.data is None for value in node.inputs) or not (evaluate := self._reference(node)):
            return None
        arrays = [value.known() for value in node.inputs]
        for value in node.outputs:
            self._limits.check("tensor_bytes", value.type.nbytes, f"the size in bytes of {value}")

        def compute() -> list[Array]:
            return [np.asarray(result, order="C") for result in evaluate(node, arrays)]

        if len(node.outputs) > 1 or node.outputs[0].type.size < _FEW_ELEMENTS:
            results = compute()
        else:
            recipe = (node.op, *(value.element for value in node.inputs))
            results = [derive(recipe, arrays, lambda: compute()[0])]
        return tuple(Value(value.type, value.name, array) for value, array in zip(node.outputs, results, strict=True))
