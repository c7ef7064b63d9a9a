"""Building, compiling and running one record through the API."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from neurun.plugin import Array
from neurun_nnapi.codes import OperandCode, OperationCode, OperationCodeEx
from neurun_nnapi.compilation import Compilation
from neurun_nnapi.execution import MAXIMUM_LOOP_TIMEOUT, Execution
from neurun_nnapi.memory import Memory
from neurun_nnapi.model import Model
from neurun_nnapi.operands import DTYPES

Record = Mapping[str, Any]

# A loop that is meant to be endless need not be given long to prove it.
_ENDLESS_LOOP_TIMEOUT = 100_000_000

_OPERATIONS = {**OperationCode.__members__, **OperationCodeEx.__members__}


def operand_code(operand: Record) -> OperandCode:
    return OperandCode.MODEL if operand["type"] == "SUBGRAPH" else OperandCode[operand["type"]]


def as_array(operand: Record, values: Sequence[float]) -> Array:
    with np.errstate(over="ignore"):
        return np.array(values).astype(DTYPES[operand_code(operand)])


def build_model(record: Record, graph: Record | None = None, *, unknown_outputs: bool = False) -> Model:
    """The record's main model, or `graph`, one of those that it refers to."""
    model, graph = Model(), graph or record
    for index, operand in enumerate(graph["operands"]):
        hidden = unknown_outputs and index in graph["outputs"]
        dimensions = [0] * len(operand["dims"]) if hidden else operand["dims"]
        model.add_operand(operand_code(operand), dimensions, operand["scale"], operand["zero_point"])
        if operand.get("channel_scales"):
            model.set_operand_symm_per_channel_quant_params(index, operand["channel_dim"], operand["channel_scales"])
        match operand["lifetime"], operand["value"]:
            case "SUBGRAPH", [position]:
                model.set_operand_value_from_model(index, build_model(record, record["referenced"][position]))
            case ("NO_VALUE", _) | ("CONSTANT_COPY" | "CONSTANT_REFERENCE", []):
                model.set_operand_value(index, None)
            case "CONSTANT_COPY", values:
                model.set_operand_value(index, as_array(operand, values))
            case "CONSTANT_REFERENCE", values:
                model.set_operand_value_from_memory(index, Memory(as_array(operand, values)))
    for operation in graph["operations"]:
        model.add_operation(_OPERATIONS[operation["op"]], operation["inputs"], operation["outputs"])
    model.identify_inputs_and_outputs(graph["inputs"], graph["outputs"])
    model.relax_computation_float32_to_float16(record["relaxed"])
    model.finish()
    return model


def run_record(
    record: Record, backends: Sequence[str] | None = None, *, unknown_outputs: bool = False, **session_options: Any
) -> list[Array]:
    """The outputs, in the shapes that the execution reports."""
    compilation = Compilation(build_model(record, unknown_outputs=unknown_outputs), backends, **session_options)
    compilation.finish()
    execution = Execution(compilation)
    execution.set_loop_timeout(_ENDLESS_LOOP_TIMEOUT if record["expect_failure"] else MAXIMUM_LOOP_TIMEOUT)
    operands = record["operands"]
    for position, (index, values) in enumerate(zip(record["inputs"], record["input_values"], strict=True)):
        execution.set_input(position, as_array(operands[index], values).data if values else None)
    # Filled with what no result is likely to hold, so that an element left unwritten shows.
    buffers = [
        np.full(math.prod(operands[i]["dims"]), 113, DTYPES[operand_code(operands[i])]) for i in record["outputs"]
    ]
    for position, buffer in enumerate(buffers):
        execution.set_output(position, buffer)
    execution.compute()
    shapes = map(execution.output_shape, range(len(buffers)))
    return [buffer[: math.prod(shape)].reshape(shape) for buffer, shape in zip(buffers, shapes, strict=True)]
