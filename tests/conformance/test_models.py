"""`compare` and `conformance --model` on faults that only a model, or only a run of its nodes, brings out."""

import os
import runpy
import shlex
import subprocess
import sys

import numpy as np
import pytest

from neurun import Graph, Session, ops, placeholder, tools
from neurun.conformance import Draw, Excerpt, Status, Subject, all_cases, model_cases, select
from neurun.conformance.cases import layers
from neurun.conformance.saving import save_case
from neurun.errors import InputError
from neurun.plugin import Composite, installed
from neurun.samples import IMAGE, MODEL
from tests.conformance import faulty, planted
from tests.runtime.support import accumulator, backend, countdown, floats, session_on

NASTY = "'\"\n{x}\\)); raise SystemExit(7) #"


def network(length, clamp_at=None):
    """Convolutions named after their position, with one Clamp among them."""
    draw = Draw("network")
    x = y = draw.input((1, 8, 8, 16), "qint8")
    for position in range(length):
        y = ops.Clamp(bounds=(-3, 0.2))(y) if position == clamp_at else layers.conv(draw, y, 16, gain=1.6)
        y.producer.name = f"{position}{NASTY}"
    return Graph([x], {"y": y}), [x.sample]


def compare(graph, inputs, kind):
    with session_on(graph, "cpu", kind, optimize=False) as session:
        return tools.compare(session, inputs, "cpu", kind.name)


@pytest.fixture
def install(monkeypatch):
    return lambda kind: monkeypatch.setitem(installed().backends, kind.name, kind)


@pytest.mark.parametrize("position", [1, 3, 4, 16, 29])
def test_compare_bisects_to_the_two_nodes_that_are_fused_wrongly(tmp_path, position):
    with planted.npu_with(tmp_path, planted.CLAMPS_IN_PLACE) as npu:
        comparison = compare(*network(30, position), npu)
    assert (comparison.first_divergence, comparison.succeeded) == (None, False)
    assert (comparison.fault.first, comparison.fault.last) == (position - 1, position)


def test_compare_bisects_to_the_length_from_which_partitions_go_wrong(tmp_path):
    with planted.npu_with(tmp_path, planted.LONG_PARTITIONS) as npu:
        assert compare(*network(20), npu).succeeded
        fault = compare(*network(50), npu).fault
    assert fault.last - fault.first + 1 == 21


def test_compare_passes_mobilenet_with_sound_rounding_and_not_with_truncation(cli, shared, tmp_path, install):
    arguments = shared / "models/mobilenet_v2_224_int8.tflite", shared / "models/inputs/coffee.png"
    options = "--normalize", "-1..1", "--backends", "npu", "--json"
    with planted.npu_with(tmp_path / "sound") as npu:
        install(npu)
        sound = cli("compare", *arguments, *options)
    assert (sound.status, sound.json["fault"]) == (0, None)
    assert sum(layer["status"] == "close" for layer in sound.json["layers"]) > 20
    with planted.npu_with(tmp_path / "truncating", planted.TRUNCATES) as npu:
        install(npu)
        truncating = cli("compare", *arguments, *options)
    assert truncating.status == 1
    assert "rounding is biased" in truncating.json["first_divergence"]["detail"]


def test_compare_does_not_pass_when_it_compared_nothing(cli, install):
    install(faulty.DeclinesEverything)
    outcome = cli("compare", MODEL, "--backends", "faulty")
    assert outcome.status == 1
    assert "nothing was compared" in outcome.stdout


def test_compare_judges_the_whole_model_although_every_part_of_it_passes():
    class TiresInLoops(backend("tires")):
        """Only a stage's fourth run is wrong, and no node or run of nodes is run that often."""

        def claim(self, node):
            stage, runs = super().claim(node), []

            def tiring(buffers):
                def step():
                    stage(buffers)()
                    runs.append(None)
                    if len(runs) == 4 and getattr(node.op, "function", None) == "add":
                        buffers[node.outputs[0]][...] += 10

                return step

            return tiring

    comparison = compare(countdown(), 6, TiresInLoops)
    assert (comparison.first_divergence, comparison.succeeded) == (None, False)
    assert "got 16.0, wanted 6.0" in comparison.fault.detail


def test_compare_starts_from_the_sessions_state():
    def spoil(node, outputs):
        outputs[0][outputs[0] == 5] = 0

    session = session_on(accumulator(), "cpu", backend("odd", after=spoil))
    assert tools.compare(session, floats(2, 2, 2), "cpu", "odd").succeeded
    session.run(floats(3, 3, 3))
    assert not tools.compare(session, floats(2, 2, 2), "cpu", "odd").succeeded


def test_a_saved_case_fails_until_the_bug_is_mended(tmp_path):
    def rerun(folder):
        (folder / "npu-1.dist-info").mkdir()
        (folder / "npu-1.dist-info/METADATA").write_text("Name: npu\nVersion: 1\n")
        (folder / "npu-1.dist-info/entry_points.txt").write_text("[neurun.backends]\nnpu = neurun_npu\n")
        path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
        environment = os.environ | {"PYTHONPATH": path}
        return subprocess.run([sys.executable, program], env=environment, capture_output=True, text=True)

    with planted.npu_with(tmp_path / "buggy", planted.CLAMPS_IN_PLACE) as npu:
        program = compare(*network(9, 6), npu).save(tmp_path / "saved")
        buggy = rerun(tmp_path / "buggy")
    with planted.npu_with(tmp_path / "mended"):
        mended = rerun(tmp_path / "mended")
    assert (buggy.returncode, buggy.stdout.split()[0]) == (1, "WRONG"), buggy.stderr
    assert (mended.returncode, mended.stdout.split()) == (0, ["PASSED"])
    assert [node.name for node in runpy.run_path(program)["case"].graph.nodes] == [f"5{NASTY}", f"6{NASTY}"]


def test_a_node_of_any_operation_is_saved_as_it_is(tmp_path):
    cases = [case for case in select(all_cases(), sample=500) if not isinstance(case.graph.nodes[0].op, Composite)]
    for number, case in enumerate(cases):
        saved = runpy.run_path(save_case(case, tmp_path / str(number), "cpu", {}, 1))["case"]
        for before, after in zip(case.graph.nodes, saved.graph.nodes, strict=True):
            assert before.op == after.op
            assert [x.type for x in before.inputs] == [x.type for x in after.inputs]
        np.testing.assert_equal(saved.inputs, case.inputs)


def test_saving_replaces_nothing(cli, tmp_path, install):
    install(faulty.DropsActivation)
    (tmp_path / "case.py").write_text("mine")
    outcome = cli("compare", MODEL, "--backends", "faulty", "--save", tmp_path)
    assert (outcome.status, (tmp_path / "case.py").read_text()) == (1, "mine")
    assert "is in the way" in outcome.stderr


def test_the_command_saves_a_wrong_node(cli, tmp_path, install):
    install(backend("odd", after=lambda node, outputs: outputs[0].fill(3)))
    outcome = cli("compare", MODEL, IMAGE, "--backends", "odd", "--save", tmp_path / "a b")
    assert outcome.status == 1
    assert shlex.split(outcome.stdout.splitlines()[-1]) == ["rerun:", "python", str(tmp_path / "a b" / "case.py")]
    assert len(runpy.run_path(tmp_path / "a b" / "case.py")["case"].graph.nodes) == 1


def test_there_is_nothing_to_save_without_a_fault(tmp_path):
    with pytest.raises(InputError, match="no case to save"):
        compare(*network(2), backend("sound")).save(tmp_path)


def test_a_models_cases_are_each_node_and_then_ever_longer_runs():
    labels = [case.label.removeprefix("model/") for case in model_cases(*network(8))]
    assert labels == [*(f"node_{i}" for i in range(8)), "nodes_0_to_3", "nodes_3_to_6", "nodes_6_to_7", "nodes_0_to_7"]


def test_a_models_cases_have_the_inputs_that_its_nodes_really_get():
    x = placeholder("x", (None,))
    graph = Graph([x], ops.Unary(function="floor")(ops.Unary(function="sqrt")(x)))
    _, second, both = model_cases(graph, floats(4, 6.25))
    assert (second.inputs[0].tolist(), both.inputs[0].tolist()) == ([2, 2.5], [4, 6.25])


def test_only_the_long_runs_of_a_model_show_a_fault_of_long_partitions(tmp_path):
    with planted.npu_with(tmp_path, planted.LONG_PARTITIONS) as npu:
        results = map(Subject(npu, bit_exact=True).judge, model_cases(*network(30)))
        assert [result.name for result in results if result.status != "passed"] == ["graph/qint8/model/nodes_0_to_29"]


def test_the_runs_between_declined_nodes_are_judged(tmp_path):
    draw = Draw("declined")
    x = draw.input((1, 8, 8, 16), "qint8")
    clamped = ops.Clamp(bounds=(-3, 0.2))(layers.conv(draw, layers.unary(draw, "tanh", x), 16, gain=2))
    case = Excerpt("", layers.unary(draw, "sin", clamped))
    with planted.npu_with(tmp_path, planted.CLAMPS_IN_PLACE) as npu:
        assert "in the accepted nodes 1 to 2" in Subject(npu).judge(case).detail


def test_the_command_tests_a_model_and_can_rerun_a_failure(cli, install):
    assert cli("conformance", "-b", "acl_neon", "--bit-exact", "--model", MODEL).status == 0
    install(faulty.RepeatsTheFirstImage)
    shape = ",".join(map(str, (2, *Session(MODEL).inputs[0].shape[1:])))
    outcome = cli("conformance", "-b", "faulty", "--in-process", "--model", MODEL, "--shape", shape)
    assert outcome.status == 1
    command = shlex.split(outcome.stdout.split("rerun: neurun ")[1].splitlines()[0])
    assert [case["status"] for case in cli(*command, "--in-process", "--json").json["cases"]] == [Status.WRONG]
