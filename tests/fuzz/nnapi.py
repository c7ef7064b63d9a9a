"""Mutating a record of Android's conformance vectors, and running it through the API."""

import json
import math

import numpy as np

from neurun_nnapi import Compilation, Execution, OperandCode, OperationCode, OperationCodeEx
from neurun_nnapi.cts.running import as_array, build_model
from tests.fuzz.mutations import mutate_fields, refitted

LARGEST_OUTPUT = 1 << 14
LOOP_NANOSECONDS = 200_000_000
FIELDS = ("operands", "operations", "inputs", "outputs", "referenced", "input_values", "relaxed")


def mutate_record(text, random):
    whole = json.loads(text)
    record = {field: whole[field] for field in FIELDS}
    mutate_fields(record, random, skipped={"name", "type", "op", "referenced", "input_values"})
    graph = random.choice([record, *record["referenced"]])
    match random.randrange(10):
        case 0:
            random.choice(graph["operands"])["type"] = random.choice(list(OperandCode)).name
        case 1:
            random.choice(graph["operations"])["op"] = random.choice([*OperationCode, *OperationCodeEx]).name
    for operand in graph["operands"]:
        if operand["lifetime"].startswith("CONSTANT") and operand["value"]:
            operand["value"] = list(refitted(operand["value"], operand["dims"], random))
    record["unknown_outputs"] = random.random() < 0.7
    record["arrays"] = [
        as_array(operand := record["operands"][index], refitted(values, operand["dims"], random)) if values else None
        for index, values in zip(record["inputs"], record["input_values"], strict=False)
    ]
    _require_expressible(record, record, depth=0)
    return record


def _require_expressible(record, graph, depth):
    """Raises if there are no API calls that say this."""
    if depth > len(record["referenced"]):
        raise ValueError("a model cannot refer to itself before it is finished")
    if not all(isinstance(operation, dict) for operation in graph["operations"]):
        raise TypeError("a number is no operation")
    for operand in graph["operands"]:
        match operand["lifetime"], operand["value"]:
            case "SUBGRAPH", [position]:
                _require_expressible(record, record["referenced"][position], depth + 1)
            case "CONSTANT_COPY" | "CONSTANT_REFERENCE", values:
                as_array(operand, list(values))


def run(record, backends, limits):
    model = build_model(record, unknown_outputs=record["unknown_outputs"])
    compilation = Compilation(model, backends, limits=limits)
    compilation.finish()
    execution = Execution(compilation)
    execution.set_loop_timeout(LOOP_NANOSECONDS)
    for position, array in enumerate(record["arrays"]):
        execution.set_input(position, None if array is None else array.data)
    for position, index in enumerate(record["outputs"]):
        operand = record["operands"][index]
        size = LARGEST_OUTPUT if record["unknown_outputs"] else min(math.prod(operand["dims"]), LARGEST_OUTPUT)
        execution.set_output(position, np.zeros(size, as_array(operand, []).dtype))
    execution.compute()
