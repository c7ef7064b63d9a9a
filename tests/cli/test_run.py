import numpy as np
import pytest
import soundfile
from PIL import Image

from neurun.samples import IMAGE, LABELS, MODEL
from tests.environment import require_module


def litert(model, array):
    interpreter = require_module("ai_edge_litert.interpreter").Interpreter(model_path=str(model))
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], array)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


@pytest.fixture
def seven(tmp_path, monkeypatch):
    """The sample picture as the model takes it; also saved as seven.npy in the working directory."""
    monkeypatch.chdir(tmp_path)
    array = (np.asarray(Image.open(IMAGE), int) - 128).astype(np.int8).reshape(1, 8, 8, 1)
    np.save("seven.npy", array)
    return array


def test_the_demo_reads_a_seven(cli):
    assert cli("demo").stdout.splitlines()[2].split()[:2] == ["7", "seven"]


@pytest.mark.parametrize("source", [IMAGE, "seven.npy", "image=seven.npy"])
def test_saved_outputs_agree_with_litert(cli, seven, source):
    assert cli("run", MODEL, source, "--output", "out.npz").status == 0
    assert cli("run", MODEL, source, "--output", "new/out.npy").status == 0
    np.testing.assert_allclose(np.load("out.npz")["scores"], litert(MODEL, seven), atol=1)
    np.testing.assert_array_equal(np.load("new/out.npy"), np.load("out.npz")["scores"], strict=True)


def test_the_summary_gives_real_values(cli):
    (scores,) = cli("run", MODEL, IMAGE, "--json").json["outputs"]
    assert (scores["name"], scores["dtype"], scores["shape"]) == ("scores", "int8", [1, 10])
    assert sum(scores["values"]) == pytest.approx(1, abs=0.02)


def test_an_inner_tensor_can_be_asked_for(cli):
    assert "conv1   int8[1, 6, 6, 16]  min 0, max" in cli("run", MODEL, IMAGE, "--tensor", "conv1").stdout


def test_a_batch_has_top_classes_for_each_row(cli, seven):
    np.save("pair.npy", np.concatenate([seven, seven]))
    top = cli("run", MODEL, "pair.npy", "--labels", LABELS, "--top", 1, "--json").json["top"]
    assert [(best["row"], best["label"]) for best in top] == [(0, "seven"), (1, "seven")]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([IMAGE, IMAGE], ["seven.png", "no known format"]),
        (["cut.tflite", IMAGE], ["cut.tflite"]),
        ([MODEL], ["nothing fills 'image'"]),
        ([MODEL, "floats.npy"], ["floats.npy", "int8", "float32"]),
        ([MODEL, "wide.npy"], ["wide.npy", "image", "9"]),
        ([MODEL, IMAGE, "--backends", "gpu"], ["'gpu'", "cpu"]),
        ([MODEL, IMAGE, "--labels", "short.txt"], ["2 labels", "[1, 10]"]),
        ([MODEL, IMAGE, "--mean", "a"], ["--mean"]),
        ([MODEL, IMAGE, "--mean", "1,2,3"], ["3 means", "1 channel"]),
        ([MODEL, IMAGE, "--output", "out.txt"], [".npz"]),
        ([MODEL, "seven.npy", "--output", "./seven.npy"], ["overwrite an input"]),
        ([MODEL, IMAGE, "--output", "short.txt/out.npz"], ["cannot write"]),
        ([MODEL, IMAGE, "--tensor", "conv1", "--tensor", "conv2", "-o", "out.npy"], ["2 outputs"]),
    ],
)
def test_a_mistake_is_explained(cli, seven, tmp_path, arguments, words):
    (tmp_path / "cut.tflite").write_bytes(MODEL.read_bytes()[:4000])
    (tmp_path / "short.txt").write_text("a\nb\n")
    np.save("floats.npy", np.full(seven.shape, 0.5, np.float32))
    np.save("wide.npy", np.zeros((1, 8, 9, 1), np.int8))
    result = cli("run", *arguments)
    assert result.status == 1
    assert [word for word in words if word not in result.stderr] == []


@pytest.mark.parametrize("precision", ["int8", "uint8", "fp32"])
def test_mobilenet_names_the_photos_as_litert_does(cli, shared, precision):
    model, inputs = shared / f"models/mobilenet_v2_224_{precision}.tflite", shared / "models/inputs"
    photos = {"cat.png": "Egyptian cat", "coffee.png": "espresso", "grace_hopper.bmp": "military uniform"}
    for photo, label in photos.items():
        best = cli("run", model, inputs / photo, "--labels", inputs / "imagenet_labels.txt", "--json").json["top"][0]
        pixels = np.asarray(Image.open(inputs / photo).resize((224, 224), Image.Resampling.BILINEAR))[None]
        wanted = litert(model, np.float32(pixels / 127.5 - 1) if precision == "fp32" else pixels)
        assert (best["label"], best["class"]) == (label, wanted.argmax())


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [2, 0, 3, 1]], ids=["TensorFlow 1", "TensorFlow 2"])
@pytest.mark.parametrize("first", ["", "???\n"])
def test_a_detector_names_its_best_box(cli, shared, tmp_path, order, first):
    model, inputs = shared / "models/ssd_mobilenet_v1_uint8.tflite", shared / "models/inputs"
    labels = tmp_path / "labels.txt"
    labels.write_text(first + (inputs / "coco_labels.txt").read_text())
    tensors = [f"--tensor=TFLite_Detection_PostProcess:{index}".removesuffix(":0") for index in order]
    best = cli("run", model, inputs / "cat.png", "--labels", labels, *tensors, "--json").json["top"][0]
    assert (best["label"], best["score"]) == ("cat", pytest.approx(0.63, abs=0.05))
    assert best["box"] == pytest.approx([0, 0, 1, 1], abs=0.25)


def test_yamnet_hears_speech_in_each_window(cli, shared, tmp_path):
    model, word = shared / "models/yamnet_int8.tflite", shared / "models/inputs/yes_16k.wav"
    soundfile.write(tmp_path / "twice.wav", np.tile(soundfile.read(word)[0], 2), 16_000)
    cli("run", model, word, "--output", tmp_path / "once.npy")
    cli("run", model, tmp_path / "twice.wav", "--output", tmp_path / "twice.npy")
    assert np.load(tmp_path / "once.npy").argmax(-1).tolist() == [0]
    assert np.load(tmp_path / "twice.npy").argmax(-1).tolist() == [[0], [0]]
