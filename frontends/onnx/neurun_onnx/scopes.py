"""What names stand for inside a graph, a subgraph or a function."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from onnx import AttributeProto, ValueInfoProto

from neurun import Value, placeholder
from neurun.errors import Invalid
from neurun_onnx.nodes import OnnxNode, Opsets
from neurun_onnx.tensors import WORKING, Kind


class Origin(NamedTuple):
    node: OnnxNode
    inputs: Sequence[Tensor | None]


class Tensor(NamedTuple):
    """`value` has the working dtype of `kind`."""

    value: Value
    kind: Kind
    origin: Origin | None = None

    @classmethod
    def fed(cls, kind: Kind) -> Tensor:
        """An input of a subgraph."""
        return cls(placeholder(None, None, WORKING[kind]), kind)


class Scope:
    """`arguments` are the attributes of the enclosing function call. A subgraph sees the names of its `parent`."""

    def __init__(
        self,
        opsets: Opsets,
        arguments: Mapping[str, AttributeProto] | None = None,
        depth: int = 0,
        parent: Scope | None = None,
    ) -> None:
        self.opsets, self.arguments, self.depth, self._parent = opsets, arguments or {}, depth, parent
        self.tensors: dict[str, Tensor] = {}
        # The names that stand for an omitted optional input.
        self.absent: set[str] = parent.absent if parent else {""}
        # For each computed value of the parent that is read here, the placeholder that stands for it.
        self.captured: dict[Value, Tensor] = {}

    def inner(self) -> Scope:
        return Scope(self.opsets, self.arguments, self.depth + 1, self)

    def define(self, name: str, tensor: Tensor) -> None:
        if name and self.tensors.setdefault(name, tensor) is not tensor:
            raise Invalid(f"the name {name!r} is given to two tensors")

    def __getitem__(self, name: str) -> Tensor:
        if name in self.tensors:
            return self.tensors[name]
        if self._parent is None:
            raise Invalid(f"nothing defines the tensor {name!r}")
        outer = self._parent[name]
        return outer if outer.value.data is not None else self.captured.setdefault(outer.value, Tensor.fed(outer.kind))

    def operands(self, node: OnnxNode) -> list[Tensor | None]:
        return [None if name in self.absent else self[name] for name in node.inputs]


def declared_shape(info: ValueInfoProto) -> list[int | None] | None:
    tensor = info.type.tensor_type
    if not tensor.HasField("shape"):
        return None
    return [dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in tensor.shape.dim]
