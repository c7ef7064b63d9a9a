"""ONNX's node tests on neurun and on ONNX Runtime, at each test's own tolerance.

python benchmarks/onnx_nodes.py [BACKEND ...]
"""

import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto, TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.runner import BackendIsNotSupposedToImplementIt, Runner

from neurun_onnx.backend import NeurunBackend

Run = Callable[[ModelProto, list[Any]], Sequence[Any]]


class Tally(NamedTuple):
    passed: list[TestCase]
    differing: list[TestCase]
    refused: list[TestCase]

    @property
    def operators(self) -> set[str]:
        return {node.op_type for case in self.passed for node in case.model.graph.node}


def node_tests() -> list[TestCase]:
    with warnings.catch_warnings(action="ignore"):
        return collect_testcases(None)


def _arrays(values: Sequence[Any]) -> list[Any]:
    arrays = [numpy_helper.to_array(value) if isinstance(value, TensorProto) else value for value in values]
    return [np.asarray(array) if isinstance(array, np.generic) else array for array in arrays]


def check(run: Run, case: TestCase, rtol: float = 0, atol: float = 0) -> None:
    """`rtol` and `atol` can only widen the test's own."""
    for inputs, expected in case.data_sets:
        got = run(case.model, _arrays(inputs))
        Runner.assert_similar_outputs(_arrays(expected), got, max(case.rtol, rtol), max(case.atol, atol))


def tally(run: Run, cases: Sequence[TestCase], refusal: type[Exception] = BackendIsNotSupposedToImplementIt) -> Tally:
    result = Tally([], [], [])
    for case in cases:
        try:
            check(run, case)
        except AssertionError:
            result.differing.append(case)
        except refusal:
            result.refused.append(case)
        else:
            result.passed.append(case)
    return result


def on_neurun(backends: Sequence[str] | None) -> Run:
    return type("Chosen", (NeurunBackend,), {"backends": backends}).run_model


def on_onnx_runtime(model: ModelProto, inputs: list[Any]) -> Sequence[Any]:
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    feed = {info.name: array for info, array in zip(model.graph.input, inputs, strict=False)}
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)


def main() -> None:
    from timing import markdown_table

    cases = node_tests()
    ours, theirs = tally(on_neurun(sys.argv[1:] or None), cases), tally(on_onnx_runtime, cases, refusal=Exception)
    rows = [
        [name, *map(len, found), len(found.operators)] for name, found in (("neurun", ours), ("ONNX Runtime", theirs))
    ]
    print(markdown_table([f"{len(cases)} tests", "passed", "outside tolerance", "refused", "operators"], rows))
    print("\nOutside tolerance on neurun:", ", ".join(case.name for case in ours.differing))


if __name__ == "__main__":
    main()
