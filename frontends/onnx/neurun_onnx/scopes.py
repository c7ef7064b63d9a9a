"""What names stand for inside a graph, a subgraph or a function."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from onnx import AttributeProto, ValueInfoProto

from neurun import Value, placeholder
from neurun.errors import Invalid
from neurun_onnx.nodes import OnnxNode, Opsets
from neurun_onnx.tensors import Kind


class Origin(NamedTuple):
    node: OnnxNode
    inputs: Sequence[Tensor | None]


class Tensor(NamedTuple):
    """What a name stands for. `value` has the working dtype of `kind`.

    A sequence is two values: the elements of all its items in one vector, and the items' `shapes`. An optional has
    a bool more, `present`. So control flow carries both as it does any tensors.
    """

    value: Value
    kind: Kind
    origin: Origin | None = None
    shapes: Value | None = None
    present: Value | None = None

    @property
    def values(self) -> list[Value]:
        return [value for value in (self.value, self.shapes, self.present) if value]

    def holding(self, values: Iterator[Value]) -> Tensor:
        """One of the same type, which takes as many of `values` as it needs."""
        return Tensor(next(values), self.kind, None, self.shapes and next(values), self.present and next(values))

    def fed(self) -> Tensor:
        """One of the same type that is an input of a subgraph."""
        return self.holding(placeholder(None, None, value.dtype) for value in self.values)


def values_of(tensors: Iterable[Tensor]) -> list[Value]:
    return [value for tensor in tensors for value in tensor.values]


def tensors_like(models: Iterable[Tensor], values: Iterable[Value]) -> list[Tensor]:
    """The inverse of `values_of`."""
    supply = iter(values)
    return [model.holding(supply) for model in models]


@dataclass(eq=False)
class Scope:
    """The names of the model's graph, of a subgraph, which also sees those of its `parent`, or of a function's body."""

    opsets: Opsets
    # The attributes of the enclosing function call.
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)
    depth: int = 0
    # The names that stand for an omitted optional input.
    absent: set[str] = field(default_factory=lambda: {""})
    # For a function's body, where it is called.
    caller: Scope | None = None
    # For a subgraph: the scope around it, the operator that holds it, and what that operator feeds it.
    parent: Scope | None = None
    owner: str = ""
    inputs: Sequence[Tensor] = ()
    tensors: dict[str, Tensor] = field(default_factory=dict)
    # For each computed value of the parent that is read here, the placeholder that stands for it.
    captured: dict[Value, Value] = field(default_factory=dict)

    def inner(self, owner: str, inputs: Sequence[Tensor]) -> Scope:
        return Scope(self.opsets, self.arguments, self.depth + 1, self.absent, parent=self, owner=owner, inputs=inputs)

    def define(self, name: str, tensor: Tensor) -> None:
        if name and self.tensors.setdefault(name, tensor) is not tensor:
            raise Invalid(f"the name {name!r} is given to two tensors")

    def __getitem__(self, name: str) -> Tensor:
        if name in self.tensors:
            return self.tensors[name]
        if self.parent is None:
            raise Invalid(f"nothing defines the tensor {name!r}")
        return self.capture(self.parent[name])

    def capture(self, outer: Tensor) -> Tensor:
        """A tensor of the parent, as it is seen here."""
        if all(value.data is not None for value in outer.values):
            return outer
        return outer.holding(self.captured.setdefault(v, placeholder(None, None, v.dtype)) for v in outer.values)

    def operands(self, node: OnnxNode) -> list[Tensor | None]:
        return [None if name in self.absent else self[name] for name in node.inputs]


def declared_shape(info: ValueInfoProto) -> list[int | None] | None:
    tensor = info.type.tensor_type
    if not tensor.HasField("shape"):
        return None
    return [dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in tensor.shape.dim]
