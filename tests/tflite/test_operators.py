"""Each operator against LiteRT, on generated single-operator models."""

import re
from functools import partial

import pytest

import neurun
from neurun_tflite.operators import BUILTINS, CUSTOM
from neurun_tflite.support import STRUCTURAL
from tests.environment import ROOT
from tests.tflite import oracle
from tests.tflite.building import pack
from tests.tflite.cases import all_cases

CASES = all_cases()


def test_every_builtin_has_a_case():
    assert not BUILTINS.keys() - {case.name for case, _ in CASES.values()}
    assert len(BUILTINS) >= 130


@pytest.mark.parametrize("name", CASES)
def test_operator_agrees_with_litert(name):
    case, form = CASES[name]
    op = case.op(form)
    model, arrays = case.model(form)
    (operator,), tensors = model.subgraphs[0].operators, model.subgraphs[0].tensors
    operands = {index: tensor.data for index, tensor in zip(operator.inputs, op.inputs, strict=True) if tensor}
    data = pack(model)
    litert = oracle.LiteRT(data, case.kernels)
    sessions = [neurun.Session(data, backends, threads=1) for backends in oracle.BACKENDS.values()]
    for _ in range(case.runs):
        expected = litert.run(arrays)
        for session in sessions:
            for position, (ours, theirs) in enumerate(zip(session.run(arrays).values(), expected, strict=True)):
                if oracle.is_quantized(tensors[operator.outputs[position]]):
                    oracle.assert_within_a_step(
                        ours, theirs, partial(oracle.exact_steps, model, operator, operands, position)
                    )
                else:
                    oracle.assert_close(ours, theirs, oracle.HYBRID_ERROR if "hybrid" in form else 1e-5)


def test_the_manual_lists_every_operator():
    listed = set(re.findall(r"\w+", (ROOT / "docs/tflite.md").read_text()))
    assert not {*BUILTINS, *CUSTOM, *STRUCTURAL} - listed
