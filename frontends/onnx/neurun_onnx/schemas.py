"""Checking a node against the standard's description of its operator, and typing its results from that."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import onnx
from onnx import FunctionProto, TensorProto, defs, helper

from neurun.errors import Invalid
from neurun.plugin import Shape
from neurun_onnx.nodes import OnnxNode
from neurun_onnx.tensors import KINDS, Kind, kind_name

OLDEST_OPSET = 7
NEWEST_OPSET = min(29, defs.onnx_opset_version())

# Attributes that say only what type the result has.
TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "output_type")

# The result's type, where neither an input of the same type nor an attribute gives it: a type, or an input's.
_DEFAULT_KINDS = {"Multinomial": TensorProto.INT32, "Pack": TensorProto.UINT8, "QuantizeLinear": TensorProto.UINT8}
_DEFAULT_SOURCES = {
    "Bernoulli": 0, "DequantizeLinear": 1, "EyeLike": 0, "LinearAttention": 0, "RandomNormalLike": 0,
    "RandomUniformLike": 0,
}  # fmt: skip

# ONNX Runtime's optimiser wrote it before the standard had it.
_EARLY = {"LayerNormalization": 17}

_KINDS_BY_TYPE = {f"tensor({name.lower()})": kind for name, kind in KINDS.items()}


class Schema:
    def __init__(self, schema: Any, opset: int) -> None:
        """`schema` is an OpSchema, whose type stubs lack most of what it offers."""
        self._schema, self._opset = schema, opset
        self._inputs, self._outputs = list(schema.inputs), list(schema.outputs)
        self._variables = [formal.type_str for formal in self._inputs]
        self._required = [formal.option != defs.OpSchema.FormalParameterOption.Optional for formal in self._inputs]
        self._attributes = {name: int(attribute.type) for name, attribute in schema.attributes.items()}
        self._needed = {name for name, attribute in schema.attributes.items() if attribute.required}
        self._allowed = {
            formal.type_str: [_KINDS_BY_TYPE[name] for name in formal.types if name in _KINDS_BY_TYPE]
            for formal in (*self._inputs, *self._outputs)
        }

    def check(self, node: OnnxNode, inputs: Sequence[object]) -> None:
        schema = self._schema
        if not schema.min_input <= len(node.inputs) <= schema.max_input:
            raise Invalid(f"{len(node.inputs)} is the wrong number of inputs")
        if not max(schema.min_output, 1) <= len(node.outputs) <= schema.max_output:
            raise Invalid(f"{len(node.outputs)} is the wrong number of outputs")
        for position, tensor in enumerate(inputs):
            if tensor is None and self._required[min(position, len(self._required) - 1)]:
                raise Invalid(f"input {position} is not optional")
        for name, attribute in node.attributes.items():
            if self._attributes.get(name) != attribute.type:
                raise Invalid(f"the attribute {name!r} is unknown in opset {self._opset}, or has the wrong type")
        if missing := self._needed - node.attributes.keys():
            raise Invalid(f"the attribute {min(missing)!r} is missing")

    def result_kinds(self, node: OnnxNode, inputs: Sequence[Kind | None]) -> list[Kind]:
        bound: dict[str, Kind] = {}
        for position, kind in enumerate(inputs):
            variable = self._variables[min(position, len(self._variables) - 1)]
            if kind is not None and (kind not in self._allowed[variable] or bound.setdefault(variable, kind) != kind):
                raise Invalid(f"input {position} cannot be {kind_name(kind)} here")
        formals = [self._outputs[min(i, len(self._outputs) - 1)].type_str for i in range(len(node.outputs))]
        return [bound.get(variable) or self._free_kind(variable, node, inputs) for variable in formals]

    def _free_kind(self, variable: str, node: OnnxNode, inputs: Sequence[Kind | None]) -> Kind:
        allowed = self._allowed[variable]
        if len(allowed) == 1:
            return allowed[0]
        stated = [node.get(name) for name in TYPE_ATTRIBUTES]
        if "value" in node.attributes:
            stated.append(node.get("value").data_type)
        if node.op_type in _DEFAULT_SOURCES:
            stated.append(inputs[_DEFAULT_SOURCES[node.op_type]])
        kind: Kind = next(filter(None, stated), _DEFAULT_KINDS.get(node.op_type, TensorProto.FLOAT))
        if kind not in allowed:
            raise Invalid(f"the result cannot be {kind_name(kind)}")
        return kind

    def definition(self, node: OnnxNode, inputs: Sequence[tuple[Kind, Shape] | None]) -> FunctionProto:
        """The operator in terms of others, as the standard gives it for inputs of these types."""
        schema, function = self._schema, FunctionProto()
        if schema.has_context_dependent_function:
            proto = helper.make_node(node.op_type, node.inputs, node.outputs)
            proto.attribute.extend(node.attributes.values())
            types = [helper.make_tensor_type_proto(*x) if x else onnx.TypeProto() for x in inputs]
            body = schema.get_context_dependent_function_with_opset_version(
                self._version_among(schema.context_dependent_function_opset_versions),
                proto.SerializeToString(),
                [type.SerializeToString() for type in types],
            )
        else:
            body = schema.get_function_with_opset_version(self._version_among(schema.function_opset_versions))
        if not body:
            raise Invalid("the standard does not define it for these inputs and attributes")
        function.ParseFromString(body)
        function.attribute_proto.extend(a.default_value for a in schema.attributes.values() if a.default_value.name)
        return function

    def _version_among(self, versions: Sequence[int]) -> int:
        return max((version for version in versions if version <= self._opset), default=min(versions))


@lru_cache(maxsize=1024)
def find_schema(label: str, opset: int) -> Schema:
    """`opset` is the version of the operator's own domain."""
    domain, _, op_type = label.rpartition(".")
    opset = max(opset, _EARLY.get(label, 0))
    try:
        return Schema(defs.get_schema(op_type, opset, domain), opset)
    except defs.SchemaError:
        raise Invalid(f"opset {opset} has no such operator") from None


def is_outdated(op_type: str, opset: int) -> bool:
    """Whether the operator changed between that opset and the oldest that the lowerings are written for."""
    return (
        opset < OLDEST_OPSET
        and defs.has(op_type, OLDEST_OPSET)
        and (defs.get_schema(op_type, OLDEST_OPSET).since_version > opset)
    )
