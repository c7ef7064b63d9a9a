"""The models that mutations start from: those of the other tests, by name."""

import warnings
from functools import cache
from typing import NamedTuple

import numpy as np

from neurun import samples
from tests.environment import require_module, shared_path

SMALL_FILE = 60_000
SMALL_RECORD = 12_000
SMALL_INPUTS = 20_000


class Seed(NamedTuple):
    name: str
    data: bytes
    inputs: list | None = None


@cache
def tflite_seeds():
    from tests.tflite.building import pack
    from tests.tflite.cases import all_cases
    from tests.tflite.programs import PROGRAMS

    cases = {name: case.model(form) for name, (case, form) in all_cases().items()}
    operators = [Seed(name, pack(model), inputs) for name, (model, inputs) in cases.items()]
    programs = [Seed(name, data, runs[0]) for name, build in PROGRAMS.items() for data, runs in [build()]]
    files = [samples.MODEL, *sorted(shared_path("models").glob("*.tflite"))]
    networks = [Seed(file.name, file.read_bytes()) for file in files if file.stat().st_size < SMALL_FILE]
    # Whole networks take much longer than the rest.
    return [operators] * 40 + [programs] * 9 + [networks]


@cache
def onnx_seeds():
    with warnings.catch_warnings(action="ignore"):
        cases = require_module("onnx.backend.test.case.node").collect_testcases(None)
    from tests.onnx.models import EXAMPLES, build
    from tests.onnx.test_contrib import CASES
    from tests.onnx.test_sequences import GRAPHS, NUMBERS

    examples = [Seed(name, data, list(feeds[0].values())) for name, (data, feeds) in EXAMPLES.items()]
    examples += [Seed(name, build(text, **NUMBERS)) for name, text in GRAPHS.items()]
    contrib = [Seed(name, data, list(feed.values())) for name, (data, feed) in CASES.items()]
    operators = [
        Seed(case.name, case.model.SerializeToString(), list(map(np.asarray, inputs)))
        for case in cases
        for inputs, _ in case.data_sets[:1]
        if all(isinstance(x, np.ndarray | np.generic) and x.dtype.isbuiltin == 1 for x in inputs)
        and sum(x.size for x in inputs) < SMALL_INPUTS
        and "expanded" not in case.name
    ]
    return [operators, operators, examples, contrib]


@cache
def nnapi_seeds():
    """A group for each operation, since some have a hundred times as many vectors as others."""
    from neurun_nnapi.cts.vectors import read_vectors

    groups = {}
    for vector in read_vectors(shared_path("nnapi_cts")):
        if len(vector.text) < SMALL_RECORD:
            groups.setdefault(vector.operation, []).append(Seed(vector.name, vector.text))
    return list(groups.values())
