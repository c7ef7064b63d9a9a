"""nnpackage folders and zip archives."""

import pickle

import numpy as np
import pytest

import neurun
from neurun.errors import LimitExceeded, ModelError
from tests.circle.writing import as_folder, as_zip, one_operator, pack, package_files
from tests.tflite.building import Op, Subgraph, Tensor, build, fed, options

X = np.float32([1, -2, 3])
TRIPLE = pack(one_operator("MUL", (3,), [np.float32([3])], (3,)))
NEGATE = pack(one_operator("NEG", (3,), [], (3,)))
SUBTRACT = build(Subgraph([Op("SUB", [fed(X, name="a"), fed(X, name="b")], [Tensor(shape=(3,), name="y")])]))
MODELS = {"last.tflite": SUBTRACT, "parts/triple.circle": TRIPLE, "negate.circle": NEGATE}
# 3x - (-3x), and -3x.
DIAMOND = {
    "pkg_inputs": ["1:0:0"],
    "pkg_outputs": ["0:0:0", "2:0:0"],
    "model_connect": [{"from": "1:0:0", "to": ["0:0:0", "2:0:0"]}, {"from": "2:0:0", "to": ["0:0:1"]}],
}


def chain(first, second):
    ends = {"pkg_inputs": ["0:0:0"], "pkg_outputs": ["1:0:0"], "model_connect": [{"from": "0:0:0", "to": ["1:0:0"]}]}
    return as_zip(package_files({"first.tflite": first, "second.tflite": second}, **ends))


@pytest.mark.parametrize("form", ["folder", "zip", "zip of a folder", "zip from Windows"])
def test_connected_models_in_every_form(form, tmp_path):
    files = package_files(MODELS, **DIAMOND)
    if form == "zip from Windows":
        files["metadata/MANIFEST"] = b"\xef\xbb\xbf" + files["metadata/MANIFEST"]
        files = {name.replace("/", "\\"): data for name, data in files.items()}
    package = as_folder(files, tmp_path) if form == "folder" else as_zip(files, "net/" * (form == "zip of a folder"))
    session = pickle.loads(pickle.dumps(neurun.Session(package)))
    assert {name: y.tolist() for name, y in session.run({"x": X}).items()} == {"y": [6, -12, 18], "y#2": [-3, 6, -9]}


def test_without_connections_the_first_model_is_run():
    session = neurun.Session(as_zip(package_files({"a.circle": NEGATE, "b.circle": TRIPLE})))
    assert session.run(X)["y"].tolist() == [-1, 2, -3]


def test_a_float_output_is_quantized_for_the_next_model():
    steps = fed(np.int8([0, 0, 0]), scale=2.0)
    rounding = build(Subgraph([Op("DEQUANTIZE", [steps], [Tensor(shape=(3,), name="y")])]))
    assert neurun.Session(chain(TRIPLE, rounding)).run(np.float32([0.9, -2, 100]))["y"].tolist() == [2, -6, 254]


def test_each_model_keeps_its_own_state():
    handle, before, after = Tensor("resource"), Tensor(shape=(3,)), Tensor(shape=(3,), name="total")
    steps = [
        Op("VAR_HANDLE", [], [handle], options("VarHandle", sharedName="sum")),
        Op("READ_VARIABLE", [handle], [before]),
        Op("ADD", [before, fed(X)], [after]),
        Op("ASSIGN_VARIABLE", [handle, after], []),
    ]
    summing = build(Subgraph(steps, outputs=[after]))
    session = neurun.Session(chain(summing, summing))
    assert [session.run(X)["total"][0] for _ in range(3)] == [1, 3, 6]
    assert list(session.state) == ["0/sum", "1/sum"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"models": []}, "MANIFEST is malformed: models"),
        ({"pkg_inputs": ["1:0"]}, "MANIFEST is malformed: pkg-inputs"),
        ({"major_version": "2"}, "major version 2"),
        ({"model_types": ["tvn"]}, "tvn"),
        ({"models": ["absent.circle"] * 3}, "has no file 'absent.circle'"),
        ({"models": ["metadata/MANIFEST"] * 3}, "neither a .tflite nor a .circle"),
        ({"pkg_inputs": []}, "nothing feeds the input 1:0:0"),
        ({"pkg_inputs": ["1:0:0", "2:0:0"]}, "feeds the input 2:0:0 twice"),
        ({"pkg_inputs": ["1:0:0", "1:0:5"]}, "the input 1:0:5, but that model has 1"),
        ({"pkg_outputs": ["7:0:0"]}, "lists 3 models"),
        ({"pkg_outputs": ["0:0:1"]}, "the output 0:0:1, but that model has 1"),
        ({"pkg_outputs": ["0:1:0"]}, "first subgraph"),
        ({"pkg_outputs": []}, "no pkg-outputs"),
        ({"model_connect": [{"from": "2:0:0", "to": ["2:0:0"]}]}, "in a circle"),
    ],
)
def test_a_faulty_manifest_is_explained(changes, message):
    files = package_files(MODELS, **DIAMOND | changes)
    with pytest.raises(ModelError, match=message):
        neurun.Session(as_zip(files))


def test_models_that_do_not_fit_together():
    with pytest.raises(ModelError, match=r"from 0:0:0 to 1:0:0 gives float32\[3\] where float32\[4\] is taken"):
        neurun.Session(chain(NEGATE, pack(one_operator("NEG", (4,), [], (4,)))))


@pytest.mark.parametrize("way", ["relative", "backslash", "absolute", "link", "linked folder"])
def test_nothing_outside_the_package_is_read(way, tmp_path):
    outside = as_folder({"m.circle": NEGATE}, tmp_path / "outside")
    name = {
        "relative": "parts/../../outside/m.circle",
        "backslash": "..\\outside\\m.circle",
        "absolute": str(outside / "m.circle"),
        "link": "m.circle",
        "linked folder": "parts/m.circle",
    }[way]
    folder = as_folder({"metadata/MANIFEST": package_files({name: b""})["metadata/MANIFEST"]}, tmp_path / "package")
    (folder / "m.circle").symlink_to(outside / "m.circle")
    (folder / "parts").symlink_to(outside)
    with pytest.raises(ModelError, match="outside the package"):
        neurun.Session(folder)


def test_an_archive_unpacks_to_no_more_than_the_limit():
    package = as_zip(package_files({"m.circle": NEGATE + bytes(1 << 21)}))
    with pytest.raises(LimitExceeded, match="package's files"):
        neurun.Session(package, limits=neurun.Limits(memory_bytes=1 << 20))


def test_other_folders_and_archives_are_told_apart(tmp_path):
    with pytest.raises(ModelError, match="is a directory"):
        neurun.Session(tmp_path)
    with pytest.raises(ModelError, match="is a zip archive"):
        neurun.Session(as_zip({"m.circle": NEGATE}))
