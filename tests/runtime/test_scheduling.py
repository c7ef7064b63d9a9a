import json
import time

import numpy as np
import pytest

import neurun.samples
from neurun import Graph, Session, ops, placeholder
from neurun.errors import InputError
from neurun.tools import Schedule, random_inputs, schedule
from neurun.tools.earliest_finish import CopyTime, Costs, Planner
from tests.runtime.support import backend, doubler, floats, lists, registry_with, session_on, two_branches

X, Y = floats(-2, -1, 0, 1), {"y": [8, 4, 0, -2]}


def chain():
    x = y = placeholder("x", (1,))
    for name in "abc":
        y = ops.Unary(function="sin")(y, name=name)
    return Graph([x], y)


def plan(graph, costs, store=0, concurrent=False):
    return list(Planner(costs, CopyTime(store), concurrent).place(graph.nodes, graph.outputs).values())


@pytest.mark.parametrize(("transfer", "expected"), [(1, ["host", "gpu", "host"]), (3, ["host", "host", "host"])])
def test_a_node_moves_only_if_it_gains_more_than_its_transfers_cost(transfer, expected):
    gpu = Costs({"a": 9, "b": 1, "c": 9}, transfer=CopyTime(transfer))
    assert plan(chain(), {"host": Costs({"a": 1, "b": 6, "c": 1}), "gpu": gpu}) == expected


def test_a_slower_node_stays_with_its_neighbours_to_save_transfers():
    gpu = Costs({"a": 1, "b": 3, "c": 1}, transfer=CopyTime(2))
    assert plan(chain(), {"host": Costs({"a": 9, "b": 1, "c": 9}), "gpu": gpu}) == ["gpu"] * 3


def test_a_cut_through_a_fused_kernel_counts():
    other = Costs({"c": 1})
    apart, fused = (Costs({"a": 1, "b": 1, "c": 2}, kernels) for kernels in ({"b": 0, "c": 1}, {"b": 0, "c": 0}))
    assert plan(chain(), {"main": apart, "other": other}, store=1)[-1] == "other"
    assert plan(chain(), {"main": fused, "other": other}, store=1)[-1] == "main"


def test_only_the_dataflow_executor_gains_from_a_slower_backend():
    graph = two_branches()
    times = {"stem": 1, "left": 10, "right": 5, "right#2": 5, "join": 1}
    costs = {"quick": Costs(times), "slow": Costs({name: 1.2 * seconds for name, seconds in times.items()})}
    assert set(plan(graph, costs)) == {"quick"}
    _, left, right, right_again, _ = plan(graph, costs, concurrent=True)
    assert left != right == right_again


def slow_at(name, kind):
    return backend(name, before=lambda node: time.sleep(0.02) if isinstance(node.op, kind) else None)


def test_measurement_finds_each_backends_strength_and_the_file_brings_it_back(tmp_path):
    backends = slow_at("adder", ops.Unary), slow_at("signer", ops.Binary)
    chosen = schedule(session_on(two_branches(), *backends), X, seconds=0)
    expected = {"left": "signer", "right": "signer", "right#2": "adder", "join": "adder"}
    assert chosen.nodes.items() >= expected.items()
    assert set(chosen.seconds) == {"adder", "signer", "mixed"}
    chosen.save(tmp_path / "plan.json")
    assert Schedule.load(tmp_path / "plan.json") == chosen
    for placement in (chosen, tmp_path / "plan.json", str(tmp_path / "plan.json")):
        session = Session(two_branches(), placement=placement, registry=registry_with(*backends))
        assert {record.node.name: record.backend for record in session.placement} == chosen.nodes
        assert lists(session.run(X)) == Y


def test_a_backend_that_is_best_at_everything_gets_everything():
    chosen = schedule(session_on(two_branches(), slow_at("slow", ops.Elementwise), "cpu"), X, seconds=0)
    assert set(chosen.nodes.values()) == {"cpu"}


def test_a_schedule_is_tied_to_its_model():
    def scaled(factor):
        x = placeholder("x", (4,))
        return Graph([x], {"y": x * factor})

    chosen = schedule(Session(scaled(2), ["cpu"]), X, seconds=0)
    assert Session(scaled(2), placement=chosen).backends == ("cpu",)
    for other in (scaled(3), doubler((4,)), neurun.samples.MODEL):
        with pytest.raises(InputError, match="the schedule is for the model with hash"):
            Session(other, placement=chosen)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "cannot read the schedule"),
        ("{", "is not JSON"),
        ("[]", "has version None"),
        ('{"version": 2}', "has version 2, but this neurun reads version 1"),
        ('{"version": 1, "model": 7}', "has a bad 'model'"),
    ],
)
def test_a_damaged_schedule_is_named(tmp_path, text, message):
    if text:
        (tmp_path / "plan.json").write_text(text)
    with pytest.raises(InputError, match=message):
        Session(doubler(), placement=tmp_path / "plan.json")


def test_the_command_saves_a_schedule_that_other_commands_use(cli, tmp_path, monkeypatch):
    path = tmp_path / "plan.json"
    assert cli("schedule", neurun.samples.MODEL, "--backends", "cpu,acl_neon", "--output", path).status == 0
    saved = json.loads(path.read_text())
    assert saved["version"] == 1
    nodes = cli("inspect", neurun.samples.MODEL, "--placement", path, "--json").json["nodes"]
    assert {node["name"]: node["backend"] for node in nodes} == saved["nodes"]
    monkeypatch.setenv("NEURUN_PLACEMENT", str(path))
    session = Session(neurun.samples.MODEL)
    assert session.backends == ("cpu", "acl_neon")
    (x,) = random_inputs(session).values()
    assert [y.shape[0] for y in session.run(np.concatenate([x, x])).values()] == [2]


def test_the_released_schedule_opens_and_names_every_node(shared):
    path = shared / "released/schedule_v1.json"
    session = Session(shared / "released/digits.tflite", placement=path)
    assert {placed.node.name: placed.backend for placed in session.placement} == json.loads(path.read_text())["nodes"]
