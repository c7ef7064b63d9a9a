"""Control flow, variables and signatures, against LiteRT."""

import pickle

import numpy as np
import pytest

import neurun
from neurun.errors import InputError, LimitExceeded
from neurun_cpu import Cpu
from neurun_tflite.support import STRUCTURAL
from tests.tflite import oracle, programs
from tests.tflite.building import Subgraph, build
from tests.tflite.programs import PROGRAMS, VECTOR, vector


def test_every_structural_operator_has_a_program():
    interpreters = [oracle.litert.Interpreter(model_content=make()[0]) for make in PROGRAMS.values()]
    assert {op["op_name"] for interpreter in interpreters for op in interpreter._get_ops_details()} >= STRUCTURAL


@pytest.mark.parametrize("backends", oracle.BACKENDS.values(), ids=oracle.BACKENDS)
@pytest.mark.parametrize("name", PROGRAMS)
def test_program_agrees_with_litert_and_starts_over_after_a_reset(name, backends):
    data, runs = PROGRAMS[name]()
    session = neurun.Session(data, backends)
    for _ in range(2):
        litert = oracle.LiteRT(data, oracle.OPTIMIZED)
        for inputs in runs:
            for ours, theirs in zip(session.run(inputs).values(), litert.run(inputs), strict=True):
                oracle.assert_close(ours, theirs, 1e-6)
        session.reset()


def test_a_loop_that_fills_a_list_is_not_compiled_for_each_step(monkeypatch):
    claims = []
    monkeypatch.setattr(Cpu, "claim", lambda *arguments, claim=Cpu.claim: claims.append(1) or claim(*arguments))
    data, (inputs, _) = programs.filling_a_list(200)
    _, filled = neurun.Session(data, ["cpu"]).run(inputs).values()
    np.testing.assert_array_equal(filled, np.arange(200)[:, None] * VECTOR)
    assert 0 < len(claims) < 100


def test_signatures_have_their_own_names_and_share_variables():
    session = neurun.Session(programs.signatures_that_share_a_variable()[0], signature="add")
    assert session.signatures == ("add", "scaled")
    assert session.run({"x_alias": VECTOR})["total_alias"].tolist() == [2, -1, 4]
    assert session.run({"factor_alias": 10.0}, signature="scaled")["product_alias"].tolist() == [20, -10, 40]


def test_an_unknown_signature_is_told_the_known_ones():
    with pytest.raises(InputError, match=r"no signature 'sub'.*'add', 'scaled'"):
        neurun.Session(programs.signatures_that_share_a_variable()[0], signature="sub")


@pytest.mark.parametrize("name", ["nested_composites", "variable_passed_through_a_loop"])
def test_a_loaded_graph_pickles(name):
    data, (inputs, *_) = PROGRAMS[name]()
    copy = pickle.loads(pickle.dumps(neurun.Session(data).graph))
    (ours,), (theirs,) = neurun.Session(copy).run(inputs).values(), oracle.LiteRT(data, oracle.OPTIMIZED).run(inputs)
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)


def test_a_subgraph_that_calls_itself_is_refused():
    x = vector()
    with pytest.raises(LimitExceeded, match="depth of subgraph calls"):
        neurun.Session(build(Subgraph([programs.call_composite([x], [vector()], 0)], [x])))


def test_calls_that_double_at_each_level_are_refused():
    def twice(callee):
        x, middle = vector(), vector()
        calls = [programs.call_composite([x], [middle], callee), programs.call_composite([middle], [vector()], callee)]
        return Subgraph(calls, [x])

    with pytest.raises(LimitExceeded, match="number of operators"):
        neurun.Session(build(*map(twice, range(1, 31)), programs.scaling(2.0)))
