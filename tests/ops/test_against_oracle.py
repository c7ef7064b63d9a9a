"""`cpu` judges the generated conformance cases, so here it is judged on each of them by real-valued mathematics."""

import numpy as np
import pytest

import neurun
from neurun import ops
from neurun.conformance import all_cases
from tests.ops.oracle import exact_results, meaning

# Half a step for the rounding itself. The rest is for float32's error in the multiplier and in 16-bit sums.
MOST_STEPS = 0.52
ROUNDING_ERROR = {"float16": 1e-3, "float32": 2e-6, "float64": 1e-13}


def has_oracle(case):
    op = case.graph.nodes[0].op
    return len(case.graph.nodes) == 1 and meaning.dispatch(type(op)) is not meaning.dispatch(object)


CASES = [case for case in all_cases() if has_oracle(case) and not (case.expected or case.raises)]


def assert_nearest_step(got, exact, element):
    limits = np.iinfo(got.dtype)
    steps = np.clip(np.nan_to_num(exact / element.scale, nan=-np.inf) + element.zero_point, limits.min, limits.max)
    np.testing.assert_allclose(got, steps, atol=MOST_STEPS, rtol=0)


def assert_rounded(got, exact):
    with np.errstate(over="ignore"):
        wanted = exact.astype(got.dtype)
    error = ROUNDING_ERROR[got.dtype.name]
    np.testing.assert_allclose(got, wanted, rtol=error, atol=error)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_cpu_agrees_with_the_definition(case):
    (node,) = case.graph.nodes
    fed = dict(zip(case.graph.inputs, case.inputs, strict=True))
    results = neurun.Session(case.graph, ["cpu"], optimize=False).run(case.inputs).values()
    exact = exact_results(node, [fed.get(value, value.data) for value in node.inputs])
    for value, got, wanted in zip(node.outputs, results, exact, strict=True):
        assert got.shape == wanted.shape
        if value.quantization:
            assert_nearest_step(got, wanted, value.element)
        elif got.dtype.kind == "f":
            assert_rounded(got, wanted)
        elif isinstance(node.op, ops.Product) and node.inputs[0].quantization:
            unit = node.inputs[0].quantization.scale * np.array(node.inputs[1].quantization.scales)
            np.testing.assert_allclose(got * unit, wanted, atol=1e-9)
        elif isinstance(node.op, ops.Product):
            np.testing.assert_array_equal(got, wanted.astype(np.int64).astype(got.dtype))
        else:
            np.testing.assert_array_equal(got, wanted)
