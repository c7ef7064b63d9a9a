"""Backends that are right at fixed sizes, and wrong only when one session meets many."""

import re

import numpy as np
import pytest

from neurun import ops
from neurun.conformance import Runner, Status, Subject, all_cases, select
from neurun.plugin import Declined
from tests.conformance import faulty

CASES = select(all_cases(), names=["*/free_sizes*"])
(POINTWISE,) = select(CASES, names=["Conv2D/float32/free_sizes/pointwise"])


class KeepsTheFirstWidth(faulty.Honest):
    symptom = r"with inputs of \[[\d, ]+\], output_0: \d+ of \d+ elements differ"

    def compute(self, op, node, x, *others):
        width = vars(self).setdefault("width", x.shape[2])
        return np.roll(super().compute(op, node, x, *others), x.shape[2] - width, axis=2)


class DependsOnEarlierSizes(faulty.Honest):
    """By far less than the tolerance."""

    symptom = "changed after other sizes"

    def compute(self, op, node, *arrays):
        seen = vars(self).setdefault("seen", set())
        seen.add(arrays[0].shape)
        return super().compute(op, node, *arrays) * np.float32(1 + len(seen) * 2e-7)


class WritesPastSinglePixels(faulty.DirectStepWritesPastTheEnd):
    def fuse(self, partition):
        return super().fuse(partition) if partition.inputs[0].shape[:3] == (1, 1, 1) else None


class DeclinesEmptyTensors(faulty.Honest):
    def claim(self, node):
        return super().claim(node) if node.inputs[0].type.size else Declined("it is empty")


class DeclinesBatches(faulty.Honest):
    def claim(self, node):
        return super().claim(node) if node.inputs[0].shape[0] == 1 else Declined("one image at a time")


class DeclinesBatchesAndDropsActivation(DeclinesBatches, faulty.DropsActivation):
    pass


@pytest.mark.parametrize("backend", [KeepsTheFirstWidth, DependsOnEarlierSizes, faulty.FailsOnEmptyTensors])
def test_a_fault_at_some_sizes_is_caught(backend):
    result = Subject(backend).judge(POINTWISE)
    assert result.status is Status.WRONG
    assert re.search(backend.symptom, result.detail), result.detail


def test_the_callers_arrays_lie_against_guard_pages():
    with Runner(Subject(WritesPastSinglePixels)) as runner:
        assert runner.judge(POINTWISE).status is Status.CRASHED


def test_only_empty_tensors_may_be_declined_unremarked():
    assert Subject(DeclinesEmptyTensors).judge(POINTWISE).status is Status.PASSED
    assert Subject(DeclinesBatches).judge(POINTWISE).status is Status.DECLINED


def test_the_sizes_that_are_accepted_are_judged_although_others_are_declined():
    (clamped,) = select(CASES, names=["Conv2D/float32/free_sizes/three_by_three"])
    assert Subject(DeclinesBatchesAndDropsActivation).judge(clamped).status is Status.WRONG


def test_each_case_has_a_free_size_that_is_0_and_1_and_more():
    for case in CASES:
        position, axis = next((i, x.shape.index(-1)) for i, x in enumerate(case.free_graph.inputs) if -1 in x.shape)
        sizes = {inputs[position].shape[axis] for inputs in case.runs()}
        assert sizes > {0, 1}, case.name


def test_every_operation_has_a_case():
    kinds = {case.operation for case in all_cases() if hasattr(ops, case.operation)}
    assert kinds <= {case.operation for case in CASES}
