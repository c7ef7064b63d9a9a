"""A NodeProto as plain Python, and the order in which nodes can run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import Any

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, OperatorSetIdProto, helper

from neurun.errors import Invalid

Opsets = Mapping[str, int]
FunctionKey = tuple[str, str, str]
"""A domain, a name and an overload."""


@dataclass(frozen=True)
class OnnxNode:
    """An absent optional input or output has the name "". `opset` replaces the model's, for a node that neurun made."""

    op_type: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)
    domain: str = ""
    name: str = ""
    overload: str = ""
    opset: int | None = None

    @classmethod
    def read(cls, proto: NodeProto, arguments: Mapping[str, AttributeProto]) -> OnnxNode:
        """`arguments` are the attributes of the function call that the node lies in."""
        attributes = {}
        for attribute in proto.attribute:
            if not attribute.ref_attr_name:
                attributes[str(attribute.name)] = attribute
            elif attribute.ref_attr_name in arguments:
                attributes[str(attribute.name)] = renamed = deepcopy(arguments[attribute.ref_attr_name])
                renamed.name = attribute.name
        inputs, outputs = _names(proto.input), _names(proto.output)
        name = str(proto.name) or next(iter(outputs), "")
        return cls(str(proto.op_type), inputs, outputs, attributes, _domain(proto.domain), name, str(proto.overload))

    @property
    def label(self) -> str:
        return f"{self.domain}.{self.op_type}" if self.domain else self.op_type

    @property
    def function_key(self) -> FunctionKey:
        return self.domain, self.op_type, self.overload

    @property
    def subgraphs(self) -> list[GraphProto]:
        return [attribute.g for attribute in self.attributes.values() if attribute.type == AttributeProto.GRAPH]

    def get(self, name: str, default: Any = None) -> Any:
        """An attribute, with strings decoded and lists as tuples."""
        return _plain(helper.get_attribute_value(self.attributes[name])) if name in self.attributes else default


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_plain, value))
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _names(names: Sequence[str]) -> list[str]:
    # A name that is not UTF-8 arrives as bytes.
    listed = list(map(str, names))
    while listed and not listed[-1]:
        listed.pop()
    return listed


def _domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else str(domain)


def read_opsets(imports: Sequence[OperatorSetIdProto]) -> Opsets:
    return {_domain(entry.domain): entry.version for entry in imports}


def read_functions(functions: Iterable[FunctionProto]) -> dict[FunctionKey, FunctionProto]:
    return {(_domain(function.domain), str(function.name), str(function.overload)): function for function in functions}


def in_running_order(nodes: Sequence[OnnxNode]) -> Sequence[OnnxNode]:
    """The standard asks for this order, but graph editors often break it."""
    makers = {name: position for position, node in enumerate(nodes) for name in node.outputs if name}
    needs = {i: [makers[name] for name in _reads(node) if name in makers] for i, node in enumerate(nodes)}
    if all(maker < position for position, wanted in needs.items() for maker in wanted):
        return nodes
    try:
        return [nodes[position] for position in TopologicalSorter(needs).static_order()]
    except CycleError as error:
        raise Invalid(f"node {nodes[error.args[1][0]].name!r} depends on its own result") from None


def _reads(node: OnnxNode) -> Iterator[str]:
    yield from node.inputs
    for graph in node.subgraphs:
        inner = [OnnxNode.read(proto, {}) for proto in graph.node]
        own = {value.name for values in (graph.input, graph.initializer) for value in values}
        own.update(name for part in inner for name in part.outputs)
        yield from {name for part in inner for name in _reads(part)}.union(v.name for v in graph.output) - own
