"""Reading a folder of vectors, and judging each by Android's tolerances."""

from __future__ import annotations

import gzip
import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from neurun.conformance import Subject, Tolerance, Wrong
from neurun.errors import InputError, Unsupported
from neurun.plugin import Array
from neurun_nnapi.codes import ResultCode
from neurun_nnapi.cts.running import Record, as_array, run_record
from neurun_nnapi.errors import NnapiError

_FLOAT32, _FLOAT16 = Tolerance(1e-5, 5 * 2**-23), Tolerance(5 * 2**-10, 5 * 2**-10)

# The operations that vectors put before the one they are about, to hide a shape or make a tensor empty.
_SCAFFOLDING = ("ADD", "RESHAPE", "BOX_WITH_NMS_LIMIT", "ROI_ALIGN")


@dataclass(frozen=True)
class Vector:
    """The record is kept as text, which takes a fraction of the memory."""

    name: str
    operation: str
    dtype: str
    source: str
    text: bytes = field(repr=False)

    @property
    def record(self) -> Record:
        record: Record = json.loads(self.text)
        return record

    def run(self, subject: Subject) -> None:
        """Once as written, and once with the outputs' shapes left unknown."""
        record = self.record
        if record["expect_failure"]:
            _must_fail(record, subject)
            return
        for unknown_outputs in (False, True):
            outputs = _run(record, subject, unknown_outputs)
            if mismatch := next(_mismatches(record, outputs), None):
                raise Wrong(f"with output shapes unknown, {mismatch}" if unknown_outputs else mismatch)


def _run(record: Record, subject: Subject, unknown_outputs: bool = False) -> list[Array]:
    try:
        return run_record(record, unknown_outputs=unknown_outputs, **subject.session_arguments())
    except NnapiError as error:
        # The suite knows a decline by the core's own error.
        cause = error.__cause__
        while isinstance(cause, NnapiError):
            cause = cause.__cause__
        raise cause if isinstance(cause, Unsupported) else error from None


def _must_fail(record: Record, subject: Subject) -> None:
    try:
        _run(record, subject)
    except NnapiError as error:
        # OP_FAILED is a backend that broke, not a model that was refused.
        if error.code is ResultCode.OP_FAILED:
            raise
    else:
        raise Wrong("it ran, but must fail")


def _mismatches(record: Record, outputs: list[Array]) -> Iterator[str]:
    for position, (index, got) in enumerate(zip(record["outputs"], outputs, strict=True)):
        operand = record["operands"][index]
        if record["multinomial_tolerance"]:
            mismatch = _distribution_mismatch(record, got)
        elif position in record["ignored_outputs"]:
            continue
        else:
            wanted = as_array(operand, record["expected_outputs"][position]).reshape(operand["dims"])
            mismatch = _tolerance(record, operand).mismatch(got, wanted)
        if mismatch:
            yield f"output {position}: {mismatch}"


def _tolerance(record: Record, operand: Record) -> Tolerance:
    kind = operand["type"]
    if "FLOAT" in kind:
        graphs = [record, *record["referenced"]]
        has_halves = any(each["type"] == "TENSOR_FLOAT16" for graph in graphs for each in graph["operands"])
        return _FLOAT16 if record["relaxed"] or has_halves or "FLOAT16" in kind else _FLOAT32
    if "BOOL" in kind or ("INT32" in kind and record.get("version") == "Ex"):
        return Tolerance()
    return Tolerance(3 if "QUANT8" in kind and "mobilenet" in record["name"] else 1)


def _distribution_mismatch(record: Record, samples: Array) -> str | None:
    logits = np.reshape(record["input_values"][0], (len(samples), -1))
    weights = np.exp(logits - logits.max(1, keepdims=True))
    drawn = (samples[:, :, None] == np.arange(logits.shape[1])).mean(1)
    return Tolerance(record["multinomial_tolerance"]).mismatch(drawn, weights / weights.sum(1, keepdims=True))


def read_vectors(path: Path) -> list[Vector]:
    """Every record of a .jsonl or .jsonl.gz file, or of all such files under a folder."""
    files = sorted([*path.rglob("*.jsonl.gz"), *path.rglob("*.jsonl")]) if path.is_dir() else [path]
    vectors = [vector for file in files for vector in _read_file(file)]
    if not vectors:
        raise InputError(f"there are no vectors in {path}", "they are lines of .jsonl or .jsonl.gz files")
    return vectors


def _read_file(file: Path) -> Iterator[Vector]:
    number = 1
    try:
        with (gzip.open if file.suffix == ".gz" else open)(file, "rb") as lines:
            for number, line in enumerate(lines, 1):
                if line.strip():
                    yield _vector(line, f"{file.name}:{number}")
    except (OSError, EOFError, zlib.error, ValueError, LookupError, TypeError) as error:
        raise InputError(f"line {number} of {file} is not a vector: {type(error).__name__}: {error}") from None


def _vector(line: bytes, source: str) -> Vector:
    record = json.loads(line)
    operations = record["operations"]
    main = next((each for each in reversed(operations) if each["op"] not in _SCAFFOLDING), operations[-1])
    types = [record["operands"][index]["type"] for index in (*main["inputs"], *main["outputs"])]
    return Vector(record["name"], main["op"], _column(types), source, line)


_COLUMNS = {
    "TENSOR_QUANT8_ASYMM_SIGNED": "qint8",
    "TENSOR_QUANT8_ASYMM": "quint8",
    "TENSOR_FLOAT16": "float16",
    "TENSOR_FLOAT32": "float32",
    "TENSOR_INT32": "int32",
    "TENSOR_BOOL8": "bool",
}


def _column(types: list[str]) -> str:
    return next((column for name, column in _COLUMNS.items() if name in types), "other")
