import itertools
import json
import time
from xml.etree import ElementTree

import numpy as np
import pytest

import neurun.samples
from neurun import Graph, Padding, Session, ops, placeholder, tools
from neurun.plugin import Declined, installed
from tests.environment import require_program
from tests.runtime.support import (
    CountingMemory,
    accumulator,
    backend,
    countdown,
    floats,
    lists,
    run_python,
    session_on,
    two_branches,
)

MODEL = neurun.samples.MODEL
X = floats(-2, -1, 0, 1)
NASTY = '"]; a->b [red]<b>&lt;\\N\n\x1b[2J'


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize(
    ("op", "shape", "weights", "macs"),
    [
        (ops.Conv2D(stride=(2, 2), padding=Padding.same()), (1, 8, 8, 3), (5, 3, 3, 3), 4 * 4 * 5 * 27),
        (ops.Conv2D(), (1, 2, 2, 8), (4, 1, 1, 2), 2 * 2 * 4 * 2),
        (ops.DepthwiseConv2D(), (2, 4, 4, 3), (1, 3, 3, 6), 2 * 2 * 2 * 6 * 9),
        (ops.TransposeConv(stride=(2, 2)), (1, 4, 4, 3), (5, 2, 2, 3), 4 * 4 * 3 * 5 * 4),
        (ops.FullyConnected(), (2, 7), (5, 7), 70),
        (ops.MatMul(), (3, 2, 7), (3, 7, 5), 210),
    ],
    ids=lambda case: getattr(case, "kind", ""),
)
def test_multiply_adds(op, shape, weights, macs):
    x = placeholder("x", shape)
    assert tools.inspect(Session(Graph([x], op(x, ones(*weights))), ["cpu"]))["macs"] == macs


def test_inspect_tells_where_nodes_run_and_why():
    device = backend("device", memory=CountingMemory(), declines=lambda node: node.name == "left" and Declined("no"))
    report = tools.inspect(session_on(two_branches(), device, "cpu"))
    assert [(node["operation"], node["backend"], node["declined"]) for node in report["nodes"][:2]] == [
        ("Clamp", "device", {}),
        ("Unary abs", "cpu", {"device": "no"}),
    ]
    assert report["partitions"] == [
        {"backend": "device", "nodes": ["stem"], "uploads": [], "downloads": [16]},
        {"backend": "cpu", "nodes": ["left"], "uploads": [], "downloads": []},
        {"backend": "device", "nodes": ["right", "right#2", "join"], "uploads": [16], "downloads": []},
    ]
    assert report["memory"] | {"arenas": set(report["memory"]["arenas"])} == {
        "constant_bytes": 4,
        "tensor_bytes": 6 * 16,
        "peak_bytes": 3 * 16,
        "arenas": {"device", "host"},
    }


def test_inspect_counts_mobilenets_published_work(cli, shared):
    report = cli("inspect", shared / "models/mobilenet_v2_224_int8.tflite", "-b", "cpu", "--json").json
    assert round(report["macs"] / 1e6) == 301
    assert report["inputs"][0]["shape"] == [1, 224, 224, 3]


def test_inspect_takes_shapes_and_pins(cli):
    shape = Session(MODEL, ["cpu"]).inputs[0].shape
    one = cli("inspect", MODEL, "--json").json
    three = cli("inspect", MODEL, "--shape", ",".join(map(str, (3, *shape[1:]))), "--placement", "Conv2D=cpu", "--json")
    assert three.json["macs"] == 3 * one["macs"]
    assert {node["operation"] for node in three.json["nodes"] if node["backend"] == "cpu"} == {"Conv2D"}
    assert "cannot read --shape '3x8'" in cli("inspect", MODEL, "--shape", "3x8").stderr


def test_bench_reports_latency_throughput_load_time_and_memory(cli):
    report = cli("bench", MODEL, neurun.samples.IMAGE, "--runs", 50, "--seconds", 0, "--threads", 1, "--json").json
    latency = report["latency_seconds"]
    assert 0 < latency["least"] <= latency["p50"] <= latency["p90"] <= latency["p99"] <= latency["most"]
    assert report["runs_per_second"] == pytest.approx(1 / latency["mean"])
    assert (report["runs"], report["threads"], "profile" in report) == (50, 1, False)
    assert report["load_seconds"] > 0
    assert report["peak_memory_bytes"] > 10 << 20


@pytest.mark.parametrize("backends", ["cpu", "acl_neon"])
def test_the_profile_accounts_for_all_the_work_and_the_trace_for_every_run(cli, tmp_path, backends):
    trace = tmp_path / "trace.json"
    arguments = "--runs", 3, "--seconds", 0, "--profile", "--trace", trace, "--json"
    kernels = cli("bench", MODEL, "-b", backends, *arguments).json["profile"]
    assert sum(kernel["macs"] for kernel in kernels) == cli("inspect", MODEL, "--json").json["macs"]
    assert all(kernel["gmacs_per_second"] > 0 for kernel in kernels if kernel["macs"])
    events = [event for event in json.loads(trace.read_text())["traceEvents"] if event["ph"] == "X"]
    assert [event["name"] for event in events] == [kernel["operations"] for kernel in kernels] * 3
    assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in itertools.pairwise(events))


def test_the_profile_lists_fused_nodes_together():
    x = placeholder("x", (1, 4, 4, 8))
    y = ops.Unary(function="tanh")(ops.Conv2D()(x, ones(8, 1, 1, 8), name="conv"), name="tail")
    (row,) = tools.profile(Session(Graph([x], y), ["acl_neon"]), ones(1, 4, 4, 8)).rows
    assert (row.nodes, row.operations, row.macs) == (("conv", "tail"), "Conv2D + Unary tanh", 1024)


def test_the_profile_charges_the_node_that_waits_and_shows_transfers():
    device = backend("device", memory=CountingMemory(), before=lambda node: time.sleep(0.01))
    rows = tools.profile(session_on(two_branches(), "cpu", device, placement={"left": "device"}), X, runs=1).rows
    on_device = [row for row in rows if row.backend == "device"]
    assert [row.operations for row in on_device] == ["upload float32[4]", "Unary abs", "download float32[4]"]
    assert on_device[1].seconds >= 0.01


def test_the_profile_counts_the_turns_of_a_loop():
    rows = tools.profile(Session(countdown(), ["cpu"]), 5).rows
    assert [row.calls for row in rows if row.operations == "Binary sub"] == [5]


def test_the_tools_leave_the_state_alone():
    session = Session(accumulator())
    session.run(floats(1, 1, 1))
    tools.profile(session, floats(1, 1, 1))
    tools.compare(session, floats(1, 1, 1), "cpu", "acl_neon")
    tools.schedule(session, floats(1, 1, 1), seconds=0)
    assert lists(session.state) == {"total": [1, 1, 1]}


def spoiling(victim):
    def spoil(node, outputs):
        if node.name == victim:
            outputs[0].flat[-1] += 5 if outputs[0].flat[-1] < 0 else -5

    return backend("faulty", after=spoil)


@pytest.mark.parametrize("precision", ["int8", "fp32"])
def test_compare_points_to_a_fault_in_the_middle_of_mobilenet(cli, shared, monkeypatch, precision):
    model = shared / f"models/mobilenet_v2_224_{precision}.tflite"
    placement = Session(model, ["cpu"]).placement
    victim = placement[len(placement) // 2].node.name
    monkeypatch.setitem(installed().backends, "faulty", spoiling(victim))
    result = cli("compare", model, shared / "models/inputs/cat.png", "--backends", "cpu,faulty", "--json")
    assert result.status == 1
    assert result.json["first_divergence"]["node"] == victim
    assert result.json["first_divergence"]["max_error"] == pytest.approx(5)
    assert [layer["node"] for layer in result.json["layers"] if layer["status"] != "identical"] == [victim]


def test_compare_finds_nothing_between_the_built_in_backends(cli):
    result = cli("compare", MODEL, "--backends", "acl_neon")
    assert result.status == 0
    assert "no divergence" in result.stdout
    assert "relative error of 0\n" in result.stdout


def test_compare_tells_declined_from_failed():
    def fail(node):
        if node.name == "join":
            raise OSError("device lost")

    odd = backend("odd", declines=lambda node: node.name == "left" and Declined("no"), before=fail)
    comparison = tools.compare(session_on(two_branches(), "cpu", odd), X, "cpu", "odd")
    assert [layer.status for layer in comparison.layers] == ["identical", "declined", "identical", "identical", "fails"]
    assert "device lost" in comparison.first_divergence.detail


def test_compare_looks_inside_loops():
    comparison = tools.compare(session_on(countdown(), "cpu", spoiling("Binary#2")), 3, "cpu", "faulty")
    assert comparison.first_divergence.operation == "Binary add"


@pytest.fixture
def nasty_model(tmp_path, monkeypatch):
    class Loader:
        name = "nasty"

        def recognises(self, data):
            return data == b"nasty"

        def load(self, file):
            x = placeholder(f"in{NASTY}", (2,))
            return Graph([x], {f"out{NASTY}": ops.Unary(function="abs")(x, name=NASTY)})

    monkeypatch.setitem(installed().loaders, "nasty", Loader())
    (tmp_path / "model").write_bytes(b"nasty")
    return tmp_path / "model"


@pytest.mark.parametrize(
    "command", [["inspect"], ["bench", "--profile", "--seconds", 0], ["compare", "-b", "acl_neon"]]
)
def test_names_stay_text_in_tables(cli, nasty_model, command):
    printed = cli(*command, nasty_model).stdout
    assert '"]; a->b [red]<b>&lt;\\N\\n\\x1b[2J' in printed
    assert "\x1b" not in printed


def test_names_stay_text_in_traces(cli, nasty_model, tmp_path):
    cli("bench", nasty_model, "--seconds", 0, "--trace", tmp_path / "trace.json")
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"][-1]["args"]["nodes"] == [NASTY]


def test_names_stay_text_in_pictures(cli, nasty_model, tmp_path):
    require_program("dot")
    assert cli("inspect", nasty_model, "--picture", tmp_path / "graph.svg", "--dot").stdout.startswith("digraph")
    picture = ElementTree.parse(tmp_path / "graph.svg")
    shown = '"]; a->b [red]<b>&lt;\\\\N\\n\\x1b[2J'
    assert {text.text for text in picture.iterfind(".//{*}text")} >= {shown, f"in{shown}", f"out{shown}"}
    assert [len(picture.findall(f".//{{*}}g[@class='{part}']")) for part in ("node", "edge")] == [3, 2]


def test_the_picture_has_a_colour_for_each_backend(tmp_path):
    require_program("dot")
    tools.save_picture(Session(two_branches(), placement={"right": "cpu"}), tmp_path / "graph.svg")
    boxes = ElementTree.parse(tmp_path / "graph.svg").iterfind(".//{*}g[@class='node']")
    fills = {box.findall("{*}text")[-1].text: path.get("fill") for box in boxes for path in box.findall("{*}path")}
    assert fills["stem"] == fills["left"] == fills["join"] != fills["right"] == fills["right#2"]


def test_a_picture_without_graphviz(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "install Graphviz" in cli("inspect", MODEL, "--picture", tmp_path / "graph.png").stderr


def test_inspect_prints_one_form_at_a_time(cli):
    assert "give one of them" in cli("inspect", MODEL, "--dot", "--json").stderr


def test_bench_does_not_count_the_memory_of_the_process_that_started_it():
    ballast = np.ones(400 << 20, np.uint8)
    report = run_python(f"from neurun.cli import main; main(['bench', {str(MODEL)!r}, '--seconds=0', '--json'])")
    assert json.loads(report.stdout)["peak_memory_bytes"] < ballast.nbytes
