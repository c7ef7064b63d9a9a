"""Android's conformance vectors, and the command that runs them."""

import gzip
import json
from dataclasses import replace
from functools import cache

import pytest

from neurun.conformance import Status, Subject
from neurun_nnapi import NnapiError, OperationCode, OperationCodeEx, ResultCode, codes
from neurun_nnapi.cts.running import build_model, run_record
from neurun_nnapi.cts.vectors import read_vectors
from neurun_nnapi.operations import OPERATIONS
from tests.environment import shared_path
from tests.nnapi.variants import with_every_constant_fed, with_every_input_constant, with_the_other_sign

SHARDS = 8
WINDOWED = {"CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV_2D", "MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D"}


@cache
def vectors():
    return read_vectors(shared_path("nnapi_cts"))


def record_named(name):
    return next(vector.record for vector in vectors() if vector.name == name)


def must_be_native(vector):
    """One of the six windowed operations, in float32 or 8 bits, with constant weights and nothing empty."""
    if vector.operation not in WINDOWED | {"GROUPED_CONV_2D", "TRANSPOSE_CONV_EX"} or vector.dtype == "float16":
        return False
    record = vector.record
    operands, last = record["operands"], record["operations"][-1]["inputs"]
    weights = last[1:2] if vector.operation.endswith("_EX") else last[1:]
    is_empty = any(0 in operand["dims"] for operand in operands)
    return not is_empty and all(operands[index]["lifetime"].startswith("CONSTANT") for index in weights)


def test_the_whole_set_is_there():
    assert len(vectors()) == 7570
    assert sum(b'"expect_failure":true' in vector.text.replace(b" ", b"") for vector in vectors()) == 61


@pytest.mark.parametrize("shard", range(SHARDS))
def test_cpu_passes_every_vector(shard):
    results = map(Subject("cpu").judge, vectors()[shard::SHARDS])
    assert [(result.name, result.detail) for result in results if result.status is not Status.PASSED] == []


@pytest.mark.parametrize("shard", range(SHARDS))
def test_acl_neon_gets_none_wrong_and_takes_the_windowed_ones(shard):
    # Neighbours share kernels, so a shard is a run of them.
    size = -(-len(vectors()) // SHARDS)
    subject, faults = Subject("acl_neon"), []
    for vector in vectors()[shard * size :][:size]:
        result = subject.judge(vector)
        if result.failed or (result.status is Status.DECLINED and must_be_native(vector)):
            faults.append((result.name, result.detail))
    assert faults == []


@pytest.mark.parametrize("rewrite", [with_every_constant_fed, with_every_input_constant, with_the_other_sign])
def test_rewritten_vectors_pass_too(rewrite):
    # One of each operation, type and source file.
    chosen = {(v.operation, v.dtype, v.source.split(":")[0]): v for v in vectors() if "internal" not in v.name}
    rewritten = [replace(vector, text=json.dumps(rewrite(vector.record)).encode()) for vector in chosen.values()]
    results = map(Subject("cpu").judge, rewritten)
    assert [(result.name, result.detail) for result in results if result.status is not Status.PASSED] == []


@pytest.mark.parametrize(
    ("name", "code", "text"),
    [
        ("while_infinite_loop", "MISSED_DEADLINE_TRANSIENT", "loop ran for more than"),
        ("if_no_value", "BAD_DATA", r"IF: input 0 \(condition, operand \d+\) has no value"),
        ("cast_mismatching_shapes", "BAD_DATA", r"CAST.*output 0 .* has the shape \[2, 3\]"),
        ("concat_invalid_rank", "BAD_DATA", "CONCATENATION: input 0 .* must have rank 1 to 4, got 5"),
        ("strided_slice_invalid_neg_stride", "BAD_DATA", "STRIDED_SLICE.* positive stride"),
        ("depthwise_conv2d_invalid_filter_dims_nhwc", "BAD_DATA", r"DEPTHWISE_CONV_2D.*\[1, H, W"),
    ],
)
def test_those_that_must_fail_fail_for_their_reason(name, code, text):
    with pytest.raises(NnapiError, match=text) as caught:
        run_record(record_named(name), ["cpu"])
    assert caught.value.code is ResultCode[code]


def test_the_constants_are_those_of_the_header(shared):
    constants = json.loads((shared / "nnapi_cts" / "constants.json").read_text())
    for name in [name for name in constants if name.endswith("Code")]:
        ours = {f"ANEURALNETWORKS_{key}": value for key, value in getattr(codes, name).__members__.items()}
        assert ours == constants[name]
    assert all(constants["OperationCodeEx"][f"ANEURALNETWORKS_{code.name}"] == code for code in OperationCodeEx)


def test_every_operation_is_defined():
    assert (len(OperationCode), len(OperationCodeEx)) == (106, 17)
    assert set(OPERATIONS) == {*OperationCode, *OperationCodeEx}


def damaged_operations(record):
    """The record with its last operation's operand list spoiled, in each of several ways."""
    operation, stray = record["operations"][-1], len(record["operands"])
    # No operation takes a UINT32, except to pass it on to a referenced model.
    unsigned = {"type": "UINT32", "dims": [], "scale": 0, "zero_point": 0, "lifetime": "CONSTANT_COPY", "value": [1]}
    for side in ("inputs", "outputs"):
        listed = operation[side]
        swapped = [[*listed[:place], stray, *listed[place + 1 :]] for place in range(len(listed))]
        for operands in ([], [*listed, stray], [*listed[:-1], stray + 1], *swapped):
            operations = [*record["operations"][:-1], operation | {side: operands}]
            yield record | {"operands": [*record["operands"], unsigned], "operations": operations}


def test_a_wrong_count_type_or_index_is_refused_by_name():
    records = {}
    for vector in vectors():
        if not any(variation in vector.name for variation in ("internal", "invalid", "mobilenet", "zero_sized")):
            records.setdefault(vector.operation, vector)
    assert len(records) == len(OPERATIONS)
    for vector in records.values():
        for record in damaged_operations(vector.record):
            with pytest.raises(NnapiError, match=f"^{record['operations'][-1]['op']}: .*(input|output)") as caught:
                build_model(record)
            assert caught.value.code is ResultCode.BAD_DATA


RELU = {
    "name": "relu",
    "version": "V1_0",
    "operands": [
        {"type": "TENSOR_FLOAT32", "dims": [2], "scale": 0, "zero_point": 0, "lifetime": lifetime, "value": None}
        for lifetime in ("SUBGRAPH_INPUT", "SUBGRAPH_OUTPUT")
    ],
    "operations": [{"op": "RELU", "inputs": [0], "outputs": [1]}],
    "inputs": [0],
    "outputs": [1],
    "input_values": [[-1, 2]],
    "expected_outputs": [[0, 2]],
    "ignored_outputs": [],
    "referenced": [],
    "relaxed": False,
    "multinomial_tolerance": 0,
    "expect_failure": False,
}


def write_vectors(folder, *records):
    with gzip.open(folder / "some.jsonl.gz", "wt") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize(
    ("change", "passes"),
    [
        ({}, True),
        ({"expected_outputs": [[0, 2.001]]}, False),
        ({"expected_outputs": [[0, 2.001]], "relaxed": True}, True),
        ({"expected_outputs": [[0, 9]], "ignored_outputs": [0]}, True),
        ({"expect_failure": True}, False),
    ],
)
def test_the_command_counts_and_sets_its_status(cli, tmp_path, change, passes):
    write_vectors(tmp_path, RELU, RELU | change | {"name": "changed"})
    outcome = cli("conformance", "--backend", "cpu", "--cts", tmp_path, "--in-process")
    assert outcome.stdout.splitlines()[-1] == f"{1 + passes} passed, {1 - passes} failed, 0 skipped"
    assert outcome.status == (not passes)


def test_the_command_counts_a_decline_as_skipped(cli, tmp_path):
    write_vectors(tmp_path, RELU, record_named("lsh_projection"))
    outcome = cli("conformance", "--backend", "acl_neon", "--cts", tmp_path)
    assert (outcome.status, outcome.stdout.splitlines()[-1]) == (0, "1 passed, 0 failed, 1 skipped")


def test_the_command_names_a_line_that_is_no_vector(cli, tmp_path):
    assert "there are no vectors" in cli("conformance", "--backend", "cpu", "--cts", tmp_path).stderr
    write_vectors(tmp_path, RELU, {"name": "incomplete"})
    outcome = cli("conformance", "--backend", "cpu", "--cts", tmp_path)
    assert outcome.status == 1
    assert "line 2 of" in outcome.stderr
