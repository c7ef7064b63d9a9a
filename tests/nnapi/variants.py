"""Ways to rewrite a vector that must leave its results as they are."""

import copy

import numpy as np

UNSIGNED, SIGNED = "TENSOR_QUANT8_ASYMM", "TENSOR_QUANT8_ASYMM_SIGNED"

# Their operands are not all free to change sign.
FIXED_SIGN = {"BATCH_MATMUL", "CAST", "HASHTABLE_LOOKUP", "PAD_V2", "QUANTIZED_LSTM", "QUANTIZED_16BIT_LSTM"}


def with_every_constant_fed(record):
    """Even strides, axes and activations arrive at run time."""
    record = copy.deepcopy(record)
    for index, operand in enumerate(record["operands"]):
        if operand["lifetime"].startswith("CONSTANT"):
            record["inputs"].append(index)
            record["input_values"].append(operand["value"])
            operand.update(lifetime="SUBGRAPH_INPUT", value=None)
    return record


def with_every_input_constant(record):
    if record["multinomial_tolerance"]:
        return record
    record = copy.deepcopy(record)
    for index, values in zip(record["inputs"], record["input_values"], strict=True):
        record["operands"][index].update(lifetime="CONSTANT_COPY", value=values)
    return record | {"inputs": [], "input_values": []}


def with_the_other_sign(record):
    if any(operation["op"] in FIXED_SIGN for operation in record["operations"]):
        return record
    record = copy.deepcopy(record)
    shifts = {UNSIGNED: -128, SIGNED: 128}
    for side, values in ("inputs", "input_values"), ("outputs", "expected_outputs"):
        kinds = [record["operands"][index]["type"] for index in record[side]]
        record[values] = [
            np.add(x, shifts.get(kind, 0)).tolist() for x, kind in zip(record[values], kinds, strict=True)
        ]
    for graph in (record, *record["referenced"]):
        for operand in graph["operands"]:
            if shift := shifts.get(operand["type"]):
                operand.update(type=SIGNED if shift < 0 else UNSIGNED, zero_point=operand["zero_point"] + shift)
                operand["value"] = operand["value"] and np.add(operand["value"], shift).tolist()
    return record
