"""What the loader refuses, and how it says so."""

import random
import subprocess
import sys

import numpy as np
import onnx
import pytest

import neurun
from neurun.errors import LimitExceeded, ModelError, Unsupported
from tests.onnx.models import EXAMPLES, build, edited, floats

WEIGHTS = floats(2, 3)
PRODUCT = build("(float[1, 2] x) => (float[1, 3] y) { a = MatMul (x, w) \n y = Neg (a) }", w=WEIGHTS)


def assert_is_product(model):
    np.testing.assert_array_equal(neurun.Session(model).run(np.float32([[1, 0]]))["y"], -WEIGHTS[:1])


def test_all_that_is_unsupported_is_listed_at_once():
    data = build(
        """(float[2, 2] x, bool c, string s) => (float y) {
            a = StringNormalizer (x)
            b = StringNormalizer (x)
            d = com.microsoft.Mystery (x)
            e = Resize <mode = "area"> (x)
            f = Cast <to = 16> (x)
            y = If (c) <then_branch = t () => (float r) { r = ImageDecoder (a) },
                        else_branch = e () => (float r) { r = Identity (a) }>
        }""",
        opset=99,
    )
    with pytest.raises(Unsupported) as raised:
        neurun.Session(data)
    gaps = [
        "opset 99",
        "string",
        "StringNormalizer (2 times)",
        "com.microsoft.Mystery",
        "mode='area'",
        "bfloat16",
        "ImageDecoder",
    ]
    assert [gap for gap in gaps if gap not in str(raised.value)] == []


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Relu (nowhere)", "nothing defines the tensor 'nowhere'"),
        ("a = Relu (y) \n y = Relu (a)", "depends on its own result"),
        ("y = Relu (x) \n y = Neg (x)", "given to two tensors"),
        ("y = Add (x)", "wrong number of inputs"),
        ("y = Add (x, shape)", "input 1 cannot be int64"),
        ("y = Concat (x, x)", "'axis' is missing"),
        ("y = Softmax <axis = 1.5> (x)", "wrong type"),
        ("y = Softmax <axis = 7> (x)", "axis 7 is out of range"),
        ("y = Reshape (x, shape)", "cannot reshape"),
        ("y = Gelu (x)", "opset 17 has no such operator"),
        ("y = Shape (x)", "declared as float, but computed as int64"),
        ("y = MaxPool <kernel_shape = [2], strides = [0]> (x)", "must be positive"),
        ("y = Slice (x, shape, shape, shape)", "axis 5 is out of range"),
    ],
)
def test_a_malformed_graph_is_explained(nodes, message):
    with pytest.raises(ModelError, match=message):
        neurun.Session(build(f"(float[1, 2, 3] x) => (float[A, B, C] y) {{ {nodes} }}", shape=[5]))


def test_nodes_may_be_out_of_order():
    assert_is_product(edited(PRODUCT, lambda model: model.graph.node.reverse()))


def test_an_initializer_that_is_also_listed_as_an_input_need_not_be_fed():
    listed = onnx.helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, (2, 3))
    assert_is_product(edited(PRODUCT, lambda model: model.graph.input.append(listed)))


def test_a_constant_with_too_few_bytes():
    with pytest.raises(ModelError, match="constant 'w'"):
        neurun.Session(edited(PRODUCT, lambda model: model.graph.initializer[0].dims.append(2)))


def test_a_file_that_is_cut_short():
    for length in range(3, len(PRODUCT) - 40, 7):
        with pytest.raises(ModelError, match="cut short"):
            neurun.Session(PRODUCT[:length])


@pytest.mark.parametrize("nodes", ["y = ConstantOfShape (shape)", "y = Range (zero, huge, one)"])
def test_a_huge_constant_is_refused_before_it_is_made(nodes):
    data = build(f"(float[1] x) => (float[N] y) {{ {nodes} }}", shape=[1 << 40], zero=0.0, huge=1e12, one=1.0)
    with pytest.raises(LimitExceeded):
        neurun.Session(data)


def test_a_function_call_that_omits_a_needed_input():
    data = edited(EXAMPLES["local_function"].data, lambda model: model.graph.node[0].ClearField("input"))
    with pytest.raises(ModelError, match="input 0 is not optional"):
        neurun.Session(data)


def test_a_function_that_calls_itself():
    text = """(float[1] x) => (float[1] y) { y = local.Again (x) }
        <domain: "local", opset_import: ["": 17, "local": 1]> Again (a) => (b) { b = local.Again (a) }"""
    with pytest.raises(LimitExceeded, match="depth"):
        neurun.Session(build(text))


@pytest.mark.parametrize("name", EXAMPLES)
def test_damage_gives_a_result_or_one_clean_error(name):
    (data, feeds), chance, refused = EXAMPLES[name], random.Random(name), 0
    limits = neurun.Limits(tensor_bytes=1 << 24, loop_seconds=0.1)
    for _ in range(100):
        damaged = bytearray(data)
        damaged[chance.randrange(len(data))] = chance.choice([0, 1, 2, 7, 127, 255, chance.randrange(256)])
        try:
            neurun.Session(damaged, ["cpu"], limits=limits).run(feeds[0])
        except neurun.NeurunError:
            refused += 1
    assert 0 < refused < 100


def test_the_onnx_package_is_needed_only_for_onnx_files(tmp_path):
    (tmp_path / "model.onnx").write_bytes(PRODUCT)
    program = """if True:
        import sys, neurun, neurun.samples
        neurun.Session(neurun.samples.MODEL, ["cpu"])
        assert "onnx" not in sys.modules
        sys.modules["onnx"] = None
        neurun.Session("model.onnx")
    """
    errors = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True).stderr
    assert "pip install 'neurun[onnx]'" in errors.splitlines()[-1]


def with_external_data(folder, location, **entries):
    def move_out(model):
        tensor = model.graph.initializer[0]
        tensor.ClearField("raw_data")
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in {"location": location, **entries}.items():
            tensor.external_data.add(key=key, value=str(value))

    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(edited(PRODUCT, move_out))
    return folder / "model.onnx"


def test_external_data_as_onnx_saves_it(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(onnx.load_from_string(PRODUCT), path, save_as_external_data=True, size_threshold=0, location="weights")
    assert_is_product(path)
    with pytest.raises(ModelError, match="by its path"):
        neurun.Session(path.read_bytes())
    (tmp_path / "weights").unlink()
    with pytest.raises(ModelError, match="'weights' is missing"):
        neurun.Session(path)


def test_external_data_in_a_download_cache(tmp_path):
    blob = with_external_data(tmp_path / "blobs", "model.onnx_data", offset=4, length=24)
    (tmp_path / "blobs" / "hash").write_bytes(b"junk" + WEIGHTS.tobytes())
    (tmp_path / "model.onnx").symlink_to(blob)
    (tmp_path / "model.onnx_data").symlink_to(tmp_path / "blobs" / "hash")
    assert_is_product(tmp_path / "model.onnx")


@pytest.mark.parametrize("location", ["../private", "{outside}", "link"])
def test_external_data_outside_the_folder_is_refused(tmp_path, location):
    outside = tmp_path / "private"
    outside.write_bytes(WEIGHTS.tobytes())
    path = with_external_data(tmp_path / "model", location.format(outside=outside))
    (path.parent / "link").symlink_to(outside)
    with pytest.raises(ModelError, match="outside the model's folder"):
        neurun.Session(path)


@pytest.mark.parametrize(
    "entries", [{"offset": 4}, {"offset": -4}, {"length": 1 << 40}, {"length": 8}, {"offset": "x"}]
)
def test_external_data_must_lie_within_its_file(tmp_path, entries):
    (tmp_path / "weights").write_bytes(WEIGHTS.tobytes())
    with pytest.raises(ModelError, match="constant 'w'"):
        neurun.Session(with_external_data(tmp_path, "weights", **entries))
