"""Walking ONNX graphs and functions. Each operator becomes one deferred node."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
from onnx import FunctionProto, GraphProto, NodeProto, TensorProto

from neurun import Limits, TensorType, Value, constant
from neurun.errors import Invalid, Unsupported
from neurun.plugin import ModelFile, Results, defer
from neurun.recipes.basic import convert
from neurun_onnx.blocked_weights import blocked_form
from neurun_onnx.contrib import CONTRIB_OPERATORS, standard_nodes
from neurun_onnx.contrib_schemas import find_contrib_schema
from neurun_onnx.control import CONTROL_OPERATORS
from neurun_onnx.faults import Blame
from neurun_onnx.nodes import OnnxNode, Opsets, in_running_order, read_functions, read_opsets
from neurun_onnx.operators.random_numbers import RANDOM_OPERATORS
from neurun_onnx.operators.table import CONTRIB_OUTPUTS, OFFERED, find_lowering
from neurun_onnx.qdq import integer_form
from neurun_onnx.schemas import TYPE_ATTRIBUTES, find_schema
from neurun_onnx.scopes import Origin, Scope, Tensor
from neurun_onnx.seeding import Seeding
from neurun_onnx.sequences import SEQUENCE_OPERATORS, import_map
from neurun_onnx.support import node_gaps
from neurun_onnx.tensors import WORKING, Kind, constant_of, read_tensor

_LISTED_CONSTANTS = {
    "value_float": TensorProto.FLOAT,
    "value_floats": TensorProto.FLOAT,
    "value_int": TensorProto.INT64,
    "value_ints": TensorProto.INT64,
}
_WITH_SUBGRAPHS = CONTROL_OPERATORS | {"SequenceMap": import_map}
_UNRANKED = {kind: TensorType(dtype, None) for kind, dtype in WORKING.items()}


class Importer:
    def __init__(
        self, file: ModelFile, functions: Iterable[FunctionProto] = (), seeding: Seeding | None = None
    ) -> None:
        """Whoever gives `seeding` must make its states those of the graph."""
        self._file, self._limits = file, file.limits
        self._functions = read_functions(functions)
        self._count = 0
        self._seeding = seeding

    def graph(self, proto: GraphProto, scope: Scope) -> list[Tensor]:
        """The outputs of a graph whose inputs `scope` already defines. An initializer of one is only its default."""
        fed = set(scope.tensors)
        for initializer in proto.initializer:
            if initializer.name in fed:
                continue
            with Blame(f"the constant {initializer.name!r}"):
                scope.define(str(initializer.name), self._constant(initializer))
        self._nodes(proto.node, scope)
        results = [scope[str(output.name)] for output in proto.output]
        if not scope.depth and any(len(tensor.values) > 1 for tensor in results):
            raise Unsupported("a sequence or an optional cannot be an output of the model")
        return results

    def _constant(self, proto: TensorProto) -> Tensor:
        return Tensor(constant_of(read_tensor(proto, self._file)), proto.data_type)

    def _nodes(self, protos: Sequence[NodeProto], scope: Scope) -> None:
        self._count += len(protos) + 1
        self._limits.check("nodes", self._count, "the number of nodes")
        self._limits.check("nesting", scope.depth, "the depth of subgraphs and functions")
        for node in in_running_order([OnnxNode.read(proto, scope.arguments) for proto in protos]):
            with Blame(f"node {node.name!r} ({node.label})"):
                for part in standard_nodes(node, scope.operands(node)) if node.label in CONTRIB_OPERATORS else (node,):
                    for name, tensor in zip(part.outputs, self._results(part, scope), strict=True):
                        scope.define(name, tensor)

    def _results(self, node: OnnxNode, scope: Scope) -> Sequence[Tensor]:
        inputs = scope.operands(node)
        if function := self._functions.get(node.function_key):
            return self.call(function, node, inputs, scope)
        opset = node.opset or scope.opsets.get(node.domain, 1 if node.domain else 0)
        # The survey of the model could not see attributes that a function call passes on, or definitions.
        if scope.depth and (gaps := list(node_gaps(node, opset))):
            raise Unsupported(f"neurun does not support {', '.join(gaps)}")
        schema = find_contrib_schema(node.label) if node.label in CONTRIB_OUTPUTS else find_schema(node.label, opset)
        schema.check(node, inputs)
        if node.label == "Constant":
            return [self._constant_node(node)]
        if node.label == "Identity":
            return list(filter(None, inputs))
        if node.label in SEQUENCE_OPERATORS:
            return [SEQUENCE_OPERATORS[node.label](node, inputs)]
        if node.label in _WITH_SUBGRAPHS:
            return _WITH_SUBGRAPHS[node.label](node, inputs, scope, self.graph)
        if any(tensor and len(tensor.values) > 1 for tensor in inputs):
            raise Invalid("it takes tensors, not sequences or optionals")
        given = [tensor and tensor.kind for tensor in inputs]
        kinds = schema.result_kinds(node, given)
        origin, values = Origin(node, inputs), [tensor and tensor.value for tensor in inputs]
        if node.label in RANDOM_OPERATORS:
            if self._seeding is None:
                raise Unsupported("random numbers cannot be drawn here")
            values.insert(0, self._seeding.key(node, scope))
        if integer := blocked_form(origin) or integer_form(origin, partial(self._bound, opset=opset, kinds=kinds)):
            lower, values = integer
        elif find_lowering(node.label, opset):
            lower = self._bound(node, opset, kinds, given)
        else:
            # A copy, since any part of the parsed model would keep all of it in memory.
            lower = partial(_expand, deepcopy(node), given, {**scope.opsets, node.domain: opset}, self._limits)
        declared = [_UNRANKED[kind] for kind in kinds]
        results = defer(node.label, partial(_lower, node.label, lower, declared), values, declared, node.name)
        return [Tensor(value, kind, origin) for value, kind in zip(results, kinds, strict=True)]

    def _bound(
        self, node: OnnxNode, opset: int, kinds: Sequence[Kind], given: Sequence[Kind | None] = ()
    ) -> Callable[..., Results]:
        """The operator's lowering, with its attributes filled in."""
        lowering = find_lowering(node.label, opset)
        assert lowering is not None
        keywords: dict[str, Any] = {name: node.get(name) for name in node.attributes if name not in TYPE_ATTRIBUTES}
        for name, attribute in keywords.items():
            if isinstance(attribute, TensorProto):
                keywords[name] = self._constant(attribute).value
        offered = zip(OFFERED, (len(node.outputs), kinds[0], given), strict=True)
        keywords |= {name: fact for name, fact in offered if name in lowering.parameters}
        return partial(lowering.function, **keywords)

    def _constant_node(self, node: OnnxNode) -> Tensor:
        (name,) = node.attributes
        if name == "value":
            return self._constant(node.get(name))
        if name not in _LISTED_CONSTANTS:
            raise Unsupported(f"a constant given as {name} is not supported")
        kind = _LISTED_CONSTANTS[name]
        return Tensor(constant(np.array(node.get(name), WORKING[kind])), kind)

    def call(
        self, function: FunctionProto, node: OnnxNode, inputs: Sequence[Tensor | None], caller: Scope
    ) -> list[Tensor]:
        arguments = {default.name: default for default in function.attribute_proto} | dict(node.attributes)
        scope = Scope(
            {**caller.opsets, **read_opsets(function.opset_import)}, arguments, caller.depth + 1, caller=caller
        )
        given = {str(name): tensor for name, tensor in zip(function.input, inputs, strict=False) if tensor}
        scope.tensors |= given
        scope.absent |= set(map(str, function.input)) - given.keys()
        self._nodes(function.node, scope)
        # An output that the caller skips need not be computed; any tensor can stand in its place.
        wanted = [str(inner) if outer else None for inner, outer in zip(function.output, node.outputs, strict=False)]
        return [scope[name or str(wanted[-1])] for name in wanted]


def _expand(
    node: OnnxNode, kinds: Sequence[Kind | None], opsets: Opsets, limits: Limits, *values: Value | None
) -> Results:
    """The lowering of an operator that the standard defines by others."""
    inputs = [Tensor(value, kind) if value and kind else None for value, kind in zip(values, kinds, strict=True)]
    function = find_schema(node.label, opsets[node.domain]).definition(
        node, [x and (x.kind, x.value.shape) for x in inputs]
    )
    return [
        tensor.value for tensor in Importer(ModelFile(b"", limits=limits)).call(function, node, inputs, Scope(opsets))
    ]


def _lower(label: str, lower: Callable[..., Results], declared: Sequence[TensorType], *inputs: Value | None) -> Results:
    """A lowering may give more results than the node has, and other dtypes."""
    with Blame(label):
        results = lower(*inputs)
        values = [results] if isinstance(results, Value) else results
        return [convert(value, type.element) for value, type in zip(values, declared, strict=False)]
