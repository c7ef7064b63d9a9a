"""A finished model, and its translation into a graph."""

from __future__ import annotations

import graphlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from neurun import Graph, Session, Value, constant
from neurun.recipes.basic import convert
from neurun_nnapi.codes import OperationCodeEx
from neurun_nnapi.errors import bad_data
from neurun_nnapi.operands import Operand, Subgraph
from neurun_nnapi.operations.table import Step


@dataclass(frozen=True, eq=False)
class Network(Subgraph):
    """`steps` are in the order they were added. `settled` has the operands that were given a value, or none."""

    steps: Sequence[Step]
    settled: Sequence[Operand]
    inputs: Sequence[Operand]
    outputs: Sequence[Operand]
    is_relaxed: bool

    @cached_property
    def running_order(self) -> list[Step]:
        """Raises unless every operand that is read gets its contents in exactly one way."""
        writers: dict[int, Step | None] = dict.fromkeys(x.number for x in (*self.settled, *self.inputs))
        for step in self.steps:
            for operand in step.outputs:
                if operand.number in writers:
                    source = other.name if (other := writers[operand.number]) else "a constant or a model input"
                    raise bad_data(f"{step.name} writes operand {operand.number}, which is already {source}")
                writers[operand.number] = step
        readers = [(step.name, step.inputs) for step in self.steps] + [("the model's output list", self.outputs)]
        for reader, operands in readers:
            for operand in operands:
                if operand.number not in writers:
                    raise bad_data(f"operand {operand.number} in {reader} is never given a value")
        needs = {step: [writer for x in step.inputs if (writer := writers[x.number])] for step in self.steps}
        try:
            return list(graphlib.TopologicalSorter(needs).static_order())
        except graphlib.CycleError as cycle:
            raise bad_data(f"operations form a cycle: {', '.join(step.name for step in cycle.args[1])}") from None

    @cached_property
    def has_optional_inputs(self) -> bool:
        """Whether an execution could rightly omit an input."""
        inputs = {operand.number for operand in self.inputs}
        return any(
            position.expected.optional and operand.number in inputs
            for step in self.steps
            for position, operand in zip(step.signature.inputs, step.inputs, strict=True)
        )

    @cached_property
    def is_extended(self) -> bool:
        return any(isinstance(step.definition.code, OperationCodeEx) for step in self.steps)

    @cached_property
    def has_control_flow(self) -> bool:
        return any(isinstance(operand.value, Network) for operand in self.settled)

    @cached_property
    def has_specified_outputs(self) -> bool:
        return all(operand.type.is_specified for operand in self.outputs)

    @cached_property
    def _settled_values(self) -> dict[int, Any]:
        return {
            number: constant(value, type.tensor_type.element) if isinstance(value, np.ndarray) else value
            for number, type, value in self.settled
        }

    def apply(self, inputs: Sequence[Value | None], within: str = "") -> list[Value]:
        given: dict[int, Any] = {operand.number: value for operand, value in zip(self.inputs, inputs, strict=True)}
        values = self._settled_values | given
        for step in self.running_order:
            results = step.apply([values[operand.number] for operand in step.inputs], within + step.name)
            for operand, result in zip(step.outputs, results, strict=True):
                values[operand.number] = result.named(f"operand_{operand.number}")
        return [values[operand.number] for operand in self.outputs]

    def graph(self, omitted: Collection[int] = ()) -> Graph:
        """Without the inputs at the positions `omitted`."""
        fed: list[Value] = []
        inputs: list[Value | None] = [None] * len(self.inputs)
        for position, (number, type, _) in enumerate(self.inputs):
            if position not in omitted:
                declared = type.tensor_type
                given = declared if type.input_dtype == type.dtype else declared.with_element(type.input_dtype)
                fed.append(Value(given, f"operand_{number}"))
                inputs[position] = convert(fed[-1], declared.element)
        return Graph(fed, self.apply(inputs))

    def session(self, omitted: Collection[int] = (), **options: Any) -> Session:
        graph = self.graph(omitted)
        # Freed shapes are taken as they come, and never as a batch of a smaller model's samples.
        free = {name: None for name, x in zip(graph.input_names, graph.inputs, strict=True) if not x.type.is_concrete}
        # NNAPI allows no less than float16's precision, so bfloat16 will not do.
        relaxed: dict[str, Any] = {"precision": "float16"} if self.is_relaxed else {}
        return Session(graph, shapes=free, **relaxed | options)
