"""`import neurun_onnx as ort`. Each program here runs on ONNX Runtime too, and must see the same."""

import json
import queue
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import neurun_onnx
from tests.environment import require_module
from tests.onnx.models import build, edited, floats


def described(model):
    model.producer_name, model.domain, model.doc_string, model.graph.doc_string = "maker", "org.example", "one", "two"
    onnx.helper.set_model_props(model, {"sample_rate": "16000"})


MODEL = edited(
    build(
        """(float[N, 3] x, int64[?] k, float16 u) => (float[] rows, float[A, B] twice, float[2, 3] fixed, float16[] v) {
            rows = Gather (x, k)
            twice = Mul (x, gain)
            fixed = Reshape (x, shape)
            v = Identity (u)
        }""",
        shape=np.int64([2, 3]),
        gain=2.0,
    ),
    described,
)
X = floats(2, 3)
FEED = {"x": X, "k": np.int64([1]), "u": np.array(1, np.float16)}
NOISE = build("() => (float[4] y) { y = RandomUniform <shape = [4]> () }")


@pytest.fixture(params=["neurun_onnx", "onnxruntime"])
def ort(request):
    module = require_module(request.param)
    module.set_default_logger_severity(4)
    return module


def described_args(args):
    return [(arg.name, arg.type, arg.shape) for arg in args]


def test_the_model_is_described(ort):
    session = ort.InferenceSession(MODEL, providers=[("CPUExecutionProvider", {})])
    assert described_args(session.get_inputs()) == [
        ("x", "tensor(float)", ["N", 3]), ("k", "tensor(int64)", [None]), ("u", "tensor(float16)", []),
    ]  # fmt: skip
    assert [arg.shape for arg in session.get_outputs()] == [[None, 3], ["A", 3], [2, 3], []]
    about = session.get_modelmeta()
    texts = about.producer_name, about.domain, about.description, about.graph_description, about.graph_name
    assert texts == ("maker", "org.example", "one", "two", "graph")
    assert about.custom_metadata_map == {"sample_rate": "16000"}
    assert session.get_providers() == ["CPUExecutionProvider"]


def test_outputs_come_in_the_order_asked(ort, tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(MODEL)
    session = ort.InferenceSession(path)
    twice, rows = session.run(["twice", "rows"], FEED | {"k": [1, 1]})
    np.testing.assert_array_equal(twice, 2 * X, strict=True)
    np.testing.assert_array_equal(rows, X[[1, 1]], strict=True)
    assert len(session.run(None, FEED)) == len(session.run([], FEED)) == 4
    assert session.run(["v"], FEED | {"u": np.ones(2, np.float16)})[0].shape == (2,)


@pytest.mark.parametrize(
    ("outputs", "feed", "kind"),
    [
        (None, {"x": X}, "ValueError"),
        (None, FEED | {"other": X}, "InvalidArgument"),
        (None, FEED | {"k": np.int32([0])}, "InvalidArgument"),
        (None, FEED | {"x": X[0]}, "InvalidArgument"),
        (None, FEED | {"x": X.T}, "InvalidArgument"),
        (None, FEED | {"k": np.int64([2])}, "InvalidArgument"),
        (None, FEED | {"u": 1.0}, "RuntimeError"),
        (None, FEED | {"x": floats(3, 3)}, "Fail"),
        (["gain"], FEED, "InvalidArgument"),
    ],
)
def test_kinds_of_error_in_a_run(ort, outputs, feed, kind):
    session = ort.InferenceSession(MODEL)
    session.run(None, FEED)
    with pytest.raises(Exception) as raised:  # noqa: PT011
        session.run(outputs, feed)
    assert raised.typename == kind


@pytest.mark.parametrize(
    ("model", "kind"),
    [
        ("absent.onnx", "NoSuchFile"),
        (MODEL[:50], "InvalidProtobuf"),
        (3, "TypeError"),
        (build("(float[2] x, int64[2] k) => (float[2] y) { y = Add (x, k) }"), "Fail"),
    ],
    ids=["absent", "cut", "number", "invalid"],
)
def test_kinds_of_error_in_loading(ort, model, kind):
    with pytest.raises(Exception) as raised:  # noqa: PT011
        ort.InferenceSession(model)
    assert raised.typename == kind


def test_an_absent_provider_is_warned_of(ort):
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        ort.InferenceSession(MODEL, providers=["CUDAExecutionProvider", "CPUExecutionProvider"])


def test_options_that_change_the_model(ort, tmp_path):
    options, three = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(np.array(3, np.float32))
    options.add_free_dimension_override_by_name("N", 2)
    options.add_initializer("gain", three)
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.execution_mode = ort.ExecutionMode.ORT_PARALLEL
    session = ort.InferenceSession(MODEL, options)
    assert session.get_inputs()[0].shape == session.get_outputs()[1].shape == [2, 3]
    np.testing.assert_array_equal(session.run(["twice"], FEED)[0], 3 * X)


def test_options_that_write_files(ort, tmp_path):
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "trace")
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    session = ort.InferenceSession(MODEL, options)
    for _ in range(2):
        session.run(None, FEED)
    assert [event["name"] for event in json.loads(Path(session.end_profiling()).read_text())].count("model_run") == 2
    np.testing.assert_array_equal(ort.InferenceSession(tmp_path / "saved.onnx").run(["twice"], FEED)[0], 2 * X)


def test_options_of_a_run(ort):
    session, options = ort.InferenceSession(MODEL), ort.RunOptions()
    options.terminate = True
    with pytest.raises(ort.capi.onnxruntime_pybind11_state.Fail, match="terminate"):
        session.run(None, FEED, options)


def test_threads_and_pruning_reach_the_session():
    options, pruning = neurun_onnx.SessionOptions(), neurun_onnx.RunOptions()
    options.intra_op_num_threads, pruning.only_execute_path_to_fetches = 1, True
    session = neurun_onnx.InferenceSession(MODEL, options)
    assert session.neurun_session.threads == 1
    assert session.run(["twice"], FEED | {"x": floats(5, 3)}, pruning)[0].shape == (5, 3)


def test_a_run_in_the_background(ort):
    options, calls = ort.SessionOptions(), queue.Queue()
    options.intra_op_num_threads = 2
    session = ort.InferenceSession(MODEL, options)
    for feed in (FEED, FEED | {"k": np.int64([9])}):
        session.run_async(["rows"], feed, lambda *arguments: calls.put(arguments), "mine")
        results, user_data, error = calls.get(timeout=60)
        assert (user_data, bool(error)) == ("mine", feed is not FEED)
        assert [rows.tolist() for rows in results] == ([] if error else [X[[1]].tolist()])


def test_bound_memory_is_read_and_written_at_each_run(ort):
    session, x, twice = ort.InferenceSession(MODEL), X.copy(), np.empty_like(X)
    binding, fixed = session.io_binding(), ort.OrtValue.ortvalue_from_shape_and_type([2, 3], np.float32)
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_cpu_input("k", FEED["k"])
    binding.bind_ortvalue_input("u", ort.OrtValue.ortvalue_from_numpy(FEED["u"]))
    binding.bind_output("twice", "cpu", 0, np.float32, twice.shape, twice.ctypes.data)
    binding.bind_output("rows")
    binding.bind_ortvalue_output("fixed", fixed)
    for _ in range(2):
        x += 1
        session.run_with_iobinding(binding)
        for got, wanted in zip(
            (twice, binding.copy_outputs_to_cpu()[1], fixed.numpy()), (2 * x, x[[1]], x), strict=True
        ):
            np.testing.assert_array_equal(got, wanted)
    assert binding.get_outputs()[0].data_ptr() == twice.ctypes.data
    binding.bind_ortvalue_output("fixed", ort.OrtValue.ortvalue_from_shape_and_type([6], np.float32))
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)


def test_values_share_memory_with_their_arrays(ort):
    x = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(x)
    assert (value.shape(), value.data_type(), value.element_type()) == ([2, 3], "tensor(float)", onnx.TensorProto.FLOAT)
    value.update_inplace(X + 1)
    np.testing.assert_array_equal(x, X + 1)
    feed = {name: ort.OrtValue.ortvalue_from_numpy(array) for name, array in FEED.items()} | {"x": value}
    np.testing.assert_array_equal(ort.InferenceSession(MODEL).run_with_ort_values(["twice"], feed)[0].numpy(), 2 * x)
    with pytest.raises(RuntimeError):
        ort.OrtValue.ortvalue_from_numpy(x, "cuda", 0)


def test_sessions_draw_other_numbers_until_a_seed_is_set(monkeypatch):
    def draw():
        return neurun_onnx.InferenceSession(NOISE).run(None, {})[0].tolist()

    monkeypatch.setattr("neurun_onnx.inference.environment._seed", None)
    assert draw() != draw()
    neurun_onnx.set_seed(3)
    assert draw() == draw()


def test_neither_onnx_nor_its_runtime_is_imported_needlessly():
    program = """
import sys, neurun_onnx.plugin
assert "onnx" not in sys.modules
from neurun_onnx import InferenceSession
assert "onnxruntime" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
