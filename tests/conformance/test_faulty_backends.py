import copy
import re

import pytest

from neurun.conformance import Runner, Status, Subject, all_cases, select
from tests.conformance import faulty

CASES = all_cases()


def results_of(judge, backend):
    offered = [case for case in CASES if all(isinstance(node.op, backend.accepts) for node in case.graph.nodes)]
    return map(judge, offered)


def first_failure(judge, backend):
    return next(result for result in results_of(judge, backend) if result.failed)


def test_the_base_of_the_faulty_backends_is_right():
    class Control(faulty.Honest):
        accepts = tuple({backend.accepts for backend in faulty.WRONG})

    assert {result.status for result in results_of(Subject(Control).judge, Control)} == {Status.PASSED}


@pytest.mark.parametrize("backend", faulty.WRONG)
def test_a_fault_is_caught(backend):
    # On copies, since a fault may damage the case.
    result = first_failure(lambda case: Subject(backend).judge(copy.deepcopy(case)), backend)
    assert result.status is Status.WRONG
    assert re.search(backend.symptom, result.detail), result.detail


@pytest.mark.parametrize("backend", faulty.CRASHING)
def test_a_crash_is_caught(backend):
    with Runner(Subject(backend)) as runner:
        result = first_failure(runner.judge, backend)
    assert result.status is Status.CRASHED
    assert re.search(backend.symptom, result.detail), result.detail


@pytest.mark.parametrize(("backend", "timeout"), [(faulty.Segfaults, 60), (faulty.Hangs, 4)])
def test_the_rest_still_run(backend, timeout):
    cases = select(CASES, names=["Conv2D/*/window/valid"])
    with Runner(Subject(backend), timeout) as runner:
        statuses = {case.dtype: runner.judge(case).status for case in cases}
    assert list(statuses.items()) == [("float32", "passed"), ("quint8", "crashed"), ("qint8", "passed")]


@pytest.mark.parametrize(("bit_exact", "status"), [(False, Status.PASSED), (True, Status.WRONG)])
def test_one_step_off_is_tolerated_but_not_bit_exact(bit_exact, status):
    (case,) = select(CASES, names=["Conv2D/qint8/window/valid"])
    result = Subject(faulty.OneStepOff, bit_exact=bit_exact).judge(case)
    assert (result.status, result.bit_exact) == (status, False)
