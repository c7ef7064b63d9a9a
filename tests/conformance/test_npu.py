"""The simulated NPU passes the suite, whichever sound way it rounds, and fails it with any bug planted."""

import re

import pytest

from neurun.conformance import Status, Subject, all_cases, select
from tests.conformance import planted

CASES = select(all_cases(), dtypes=["qint8"])


def failures(results):
    return [f"{result.name}: {result.detail}" for result in results if result.failed]


def test_the_sound_simulator_is_bit_exact_with_its_formulas(tmp_path):
    with planted.npu_with(tmp_path) as npu:
        results = list(map(Subject(npu, bit_exact=True).judge, CASES))
    assert failures(results) == []
    passed = [result for result in results if result.status is Status.PASSED]
    assert all(result.bit_exact for result in passed)
    assert {result.name for result in results if "/drawn/" in result.name} <= {result.name for result in passed}
    assert len(passed) > 200


def test_without_its_formulas_it_is_near_cpu_but_not_bit_exact(tmp_path):
    with planted.npu_with(tmp_path, planted.Edit("__init__.py", "    formulas = FORMULAS\n", "")) as npu:
        results = list(map(Subject(npu).judge, select(CASES, names=["Conv2D/*/precision/*"])))
    assert {(result.status, result.bit_exact) for result in results} == {(Status.PASSED, False)}


@pytest.mark.parametrize("rounding", planted.SOUND_ROUNDINGS)
def test_sound_rounding_of_another_kind_passes_but_is_not_bit_exact(tmp_path, rounding):
    with planted.npu_with(tmp_path, planted.SOUND_ROUNDINGS[rounding]) as npu:
        results = list(map(Subject(npu).judge, CASES))
        assert failures(results) == []
        inexact = next(case for case, result in zip(CASES, results, strict=True) if result.bit_exact is False)
        assert "not bit-exact with its own formulas" in Subject(npu, bit_exact=True).judge(inexact).detail


@pytest.mark.parametrize("name", planted.BUGS)
def test_a_planted_bug_is_caught_without_asking_for_bit_exactness(tmp_path, name):
    bug = planted.BUGS[name]
    with planted.npu_with(tmp_path, bug.edit) as npu:
        results = map(Subject(npu).judge, select(CASES, names=[bug.cases]))
        failure = next((result for result in results if result.failed), None)
    assert failure
    assert re.search(bug.symptom, failure.detail), failure.detail


def test_formulas_do_not_excuse_biased_rounding(tmp_path):
    truncating = planted.Edit("formulas.py", "    return rounded\n", "    return x * mantissa >> 31 - exponent\n")
    with planted.npu_with(tmp_path, planted.TRUNCATES, truncating) as npu:
        (case,) = select(CASES, names=["Binary/*/precision/mul"])
        assert "rounding is biased" in Subject(npu, bit_exact=True).judge(case).detail


def test_the_example_imports_only_public_modules():
    source = "".join(path.read_text() for path in planted.EXAMPLE.glob("neurun_npu/*.py"))
    assert set(re.findall(r"^(?:from|import) (neurun(?:\.\w+)*)\s", source, re.MULTILINE)) == {
        "neurun",
        "neurun.plugin",
    }
