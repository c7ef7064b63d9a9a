"""Checking a node of one of ONNX Runtime's own operators, whose lowering's signature serves as its description."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from types import NoneType
from typing import get_args

from pydantic import ConfigDict, TypeAdapter, ValidationError

from neurun.errors import Invalid, Unsupported
from neurun_onnx.nodes import OnnxNode
from neurun_onnx.operators.table import CONTRIB_OUTPUTS, LOWERINGS, OFFERED
from neurun_onnx.tensors import Kind


class ContribSchema:
    def __init__(self, label: str) -> None:
        (lowering,), self._outputs = LOWERINGS[label], CONTRIB_OUTPUTS[label]
        parameters = [p for p in lowering.signature.parameters.values() if p.name not in OFFERED]
        inputs = {p.name: p for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD}
        self._required = [NoneType not in get_args(p.annotation) for p in inputs.values()]
        self._needed = {p.name for p in parameters if p.kind is p.KEYWORD_ONLY and p.default is p.empty}
        self._attributes = {
            name: TypeAdapter(hint, config=ConfigDict(strict=True))
            for name, hint in lowering.hints.items()
            if name not in (*inputs, *OFFERED)
        }

    def check(self, node: OnnxNode, inputs: Sequence[object]) -> None:
        for side, count, most in (
            ("input", len(inputs), len(self._required)),
            ("output", len(node.outputs), self._outputs.most),
        ):
            if count > most:
                raise Unsupported(f"its {side} number {count - 1} is not supported")
        for position, required in enumerate(self._required):
            if required and not any(inputs[position : position + 1]):
                raise Invalid(f"input {position} is not optional")
        if not node.outputs:
            raise Invalid("it has no outputs")
        for name in node.attributes:
            try:
                self._attributes[name].validate_python(node.get(name))
            except (KeyError, ValidationError):
                raise Invalid(f"the attribute {name!r} is unknown, or has the wrong type") from None
        if missing := self._needed - node.attributes.keys():
            raise Invalid(f"the attribute {min(missing)!r} is missing")

    def result_kinds(self, node: OnnxNode, inputs: Sequence[Kind | None]) -> list[Kind]:
        usual = inputs[self._outputs.like]
        assert usual is not None
        return [self._outputs.fixed.get(position, usual) for position in range(len(node.outputs))]


find_contrib_schema = cache(ContribSchema)
