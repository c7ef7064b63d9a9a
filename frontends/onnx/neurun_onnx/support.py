"""Finding all that a model needs and neurun lacks, so that one error can list it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto

from neurun.errors import Unsupported
from neurun_onnx.contrib import CONTRIB_OPERATORS
from neurun_onnx.control import CONTROL_OPERATORS
from neurun_onnx.nodes import FunctionKey, OnnxNode, Opsets, read_functions, read_opsets
from neurun_onnx.operators.table import DEFINED, LOWERINGS, find_lowering
from neurun_onnx.schemas import NEWEST_OPSET, OLDEST_OPSET, TYPE_ATTRIBUTES, is_outdated
from neurun_onnx.sequences import SEQUENCE_OPERATORS
from neurun_onnx.tensors import NATIVE, WORKING, kind_name

OPERATORS = frozenset(
    {
        *LOWERINGS,
        *DEFINED,
        *CONTROL_OPERATORS,
        *CONTRIB_OPERATORS,
        *SEQUENCE_OPERATORS,
        "Constant",
        "Identity",
        "SequenceMap",
    }
)


def require_support(model: ModelProto) -> None:
    gaps = Counter(_Survey(model).gaps())
    if gaps:
        listed = [gap if count == 1 else f"{gap} ({count} times)" for gap, count in gaps.items()]
        raise Unsupported("\n  ".join(["it needs what neurun does not support:", *listed]))


class _Survey:
    def __init__(self, model: ModelProto) -> None:
        self._model = model
        self._functions = read_functions(model.functions)
        self._called: set[FunctionKey] = set()

    def gaps(self) -> Iterator[str]:
        graph, opsets = self._model.graph, read_opsets(self._model.opset_import)
        if opsets.get("", 0) > NEWEST_OPSET:
            yield f"opset {opsets['']} (opsets {OLDEST_OPSET} to {NEWEST_OPSET} are supported)"
        constants = {tensor.name for tensor in graph.initializer}
        for value in (*graph.input, *graph.output):
            if (variety := value.type.WhichOneof("value")) not in (None, "tensor_type"):
                yield f"an input or output of {variety.replace('_', ' ')}"
            elif (kind := value.type.tensor_type.elem_type) and kind not in NATIVE and value.name not in constants:
                yield f"an input or output of {kind_name(kind)}"
        yield from self._in_graph(graph, opsets)

    def _in_graph(self, graph: GraphProto, opsets: Opsets) -> Iterator[str]:
        yield from (f"a constant of {kind_name(t.data_type)}" for t in graph.initializer if t.data_type not in WORKING)
        yield from ("a sparse constant" for _ in graph.sparse_initializer)
        yield from self._in_nodes(graph.node, opsets)

    def _in_nodes(self, protos: Iterable[NodeProto], opsets: Opsets) -> Iterator[str]:
        for proto in protos:
            node = OnnxNode.read(proto, {})
            key = node.function_key
            if key not in self._functions:
                yield from node_gaps(node, opsets.get("", NEWEST_OPSET))
            elif key not in self._called:
                self._called.add(key)
                function = self._functions[key]
                yield from self._in_nodes(function.node, {**opsets, **read_opsets(function.opset_import)})
            for graph in node.subgraphs:
                yield from self._in_graph(graph, opsets)


def node_gaps(node: OnnxNode, opset: int) -> Iterator[str]:
    if node.label not in OPERATORS:
        yield f"the operator {node.label}"
    elif is_outdated(node.label, opset):
        yield f"{node.label} of opset {opset} (opsets {OLDEST_OPSET} to {NEWEST_OPSET} are supported)"
    elif lowering := find_lowering(node.label, opset):
        for name, attribute in node.attributes.items():
            if name in TYPE_ATTRIBUTES and attribute.type == AttributeProto.INT:
                if attribute.i and attribute.i not in NATIVE:
                    yield f"{node.label} to {kind_name(attribute.i)}"
            elif name not in lowering.parameters:
                yield f"{node.label} with the attribute {name}"
            elif (permitted := lowering.parameters[name]) and node.get(name) not in permitted:
                yield f"{node.label} with {name}={node.get(name)!r}"
