"""What .tflite models state, and how it reaches their inputs."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from neurun import Session, samples
from neurun.inputs import Metadata, Preprocessing, read_inputs, read_metadata
from neurun.jobs.task import Task
from tests.environment import shared_files
from tests.inputs import models
from tests.tflite.building import Op, Subgraph, Tensor, build, options

PIXELS = np.random.default_rng(0).integers(0, 256, (1, 5, 6, 3), np.uint8) // np.uint8([3, 1, 2])
STATED = models.picture([10, 20, 30], [2])


@pytest.fixture
def run(cli, tmp_path, monkeypatch):
    """`neurun run` on a model's bytes, in a folder that holds photo.png."""
    monkeypatch.chdir(tmp_path)
    Image.fromarray(PIXELS[0]).save("photo.png")

    def run_model(model, *arguments, command="run"):
        Path("model.tflite").write_bytes(model)
        return cli(command, "model.tflite", *arguments)

    return run_model


@pytest.mark.parametrize(
    ("arguments", "wanted", "note"),
    [
        ([], (PIXELS - [10, 20, 30]) / 2, "(pixel - [10, 20, 30]) / 2 as the model states; RGB as the model states"),
        (["--normalize", "0..1"], PIXELS / 255, "(pixel - 0) / 255 as chosen"),
        (["--std", "4"], PIXELS / 4, "(pixel - 0) / 4 as chosen"),
        (["--bgr"], (PIXELS[..., ::-1] - [10, 20, 30]) / 2, "BGR as chosen"),
    ],
)
def test_the_stated_scaling_is_applied_unless_another_is_chosen(run, arguments, wanted, note):
    result = run(models.with_metadata(models.passing(PIXELS.shape), [STATED]), "photo.png", "-o", "y.npy", *arguments)
    assert_allclose(np.load("y.npy"), wanted, rtol=1e-6)
    assert note in result.stderr


@pytest.mark.parametrize(
    ("dtype", "quantization", "wanted"),
    [
        ("uint8", {"scale": 1 / 128, "zero_point": 128}, PIXELS),
        ("int8", {"scale": 1 / 127.5, "zero_point": -1}, PIXELS - 128.0),
        ("uint8", {}, PIXELS),
        ("int8", {"scale": 4 / 127.5, "zero_point": 5}, np.rint((PIXELS - 127.5) / 4) + 5),
        ("int16", {"scale": 1 / 255}, 2.0 * PIXELS - 255),
    ],
)
def test_pixels_are_quantized_unless_that_only_undoes_the_scaling(run, dtype, quantization, wanted):
    graph = models.passing(PIXELS.shape, dtype, **quantization)
    run(models.with_metadata(graph, [models.picture([127.5], [127.5])]), "photo.png", "-o", "y.npy")
    assert_array_equal(np.load("y.npy"), wanted)


@pytest.mark.parametrize("command", ["run", "bench", "inspect", "schedule", "compare"])
def test_a_float_model_that_states_nothing_waits_for_a_choice(run, command):
    model, brief = build(models.colour_classifier()), ["-b", "cpu", *["--runs", "1"] * (command == "bench")]
    refused = run(model, "photo.png", *brief, command=command)
    assert refused.status == 1
    assert "--normalize (-1..1, 0..1, 0..255, imagenet)" in refused.stderr
    assert run(model, "photo.png", "--normalize", "0..1", *brief, command=command).status == 0
    stating = models.with_metadata(models.colour_classifier(), [STATED])
    assert "as the model states" in run(stating, "photo.png", *brief, command=command).stderr


def test_each_input_gets_its_own_scaling_under_a_signatures_names_too(run):
    a, b, y = (Tensor(shape=PIXELS.shape, name=name) for name in "aby")
    graph = Subgraph([Op("SUB", [a, b], [y], options("Sub"))], [a, b], signature="serve")
    model = models.with_metadata(graph, [models.picture([0], [1]), models.picture([0], [4])])
    for signature in (None, "serve"):
        session = Session(model, ["cpu"], signature=signature)
        inputs = read_inputs(["photo.png"] * 2, session.inputs, metadata=read_metadata(model, signature=signature))
        assert_allclose(*session.run(inputs).values(), PIXELS * 0.75)


def test_the_stated_sample_rate_is_used(run):
    soundfile.write("tone.wav", np.sin(np.arange(1600) / 8), 16_000, "FLOAT")
    result = run(models.with_metadata(models.passing((800,)), [models.sound(8000)]), "tone.wav", "-o", "y.npy")
    assert_allclose(np.load("y.npy")[50:-50], np.sin(np.arange(800) / 4)[50:-50], atol=0.01)
    assert "8000 Hz as the model states" in result.stderr
    stereo = run(models.with_metadata(models.passing((800,)), [models.sound(8000, 2)]), "tone.wav")
    assert "2 channels" in stereo.stderr


def test_the_models_labels_are_used_unless_others_are_given(run):
    model = models.with_metadata(models.colour_classifier(), [STATED], "\ufeffred\r\ngreen\r\nblue\r\n")
    Path("mine.txt").write_text("r\ng\nb")
    assert run(model, "photo.png", "--json").json["top"][0]["label"] == "green"
    assert run(model, "photo.png", "--json", "--labels", "mine.txt").json["top"][0]["label"] == "g"
    assert "--normalize" in run(model, "photo.png", "--ignore-metadata").stderr
    assert "top" not in run(model, "photo.png", "--ignore-metadata", "--std", 1, "--json").json


@pytest.mark.parametrize("labels", [None, "left\nright"], ids=["not packed", "for something else"])
def test_labels_that_are_of_no_use_leave_the_summary(run, labels):
    report = run(models.with_metadata(models.colour_classifier(), [STATED], labels), "photo.png", "--json").json
    assert list(report) == ["outputs", "applied"]


def test_inspect_and_python_show_what_is_stated(run):
    model = models.with_metadata(models.colour_classifier(), [STATED], "red\ngreen\nblue")
    stated = {"mean": (10, 20, 30), "std": (2,), "bgr": False, "channels": 3}
    assert read_metadata(model) == Metadata({"x": Preprocessing(**stated)}, {"y": ["red", "green", "blue"]})
    assert read_metadata(samples.MODEL) == Metadata()
    shown = run(model, command="inspect").stdout
    assert "(pixel - [10, 20, 30]) / 2, RGB" in shown
    assert "red; green; blue" in shown
    assert run(model, "--json", command="inspect").json["metadata"]["inputs"]["x"]["mean"] == [10, 20, 30]


@pytest.mark.parametrize("damage", ["std", "flatbuffer", "archive"])
def test_damaged_metadata_is_reported_and_counts_as_absent(run, caplog, damage):
    stated = models.picture([0], [0]) if damage == "std" else STATED
    model = models.with_metadata(models.colour_classifier(), [stated], "red\ngreen\nblue")
    if damage == "flatbuffer":
        start = model.index(b"M001") - 4
        model = model[:start] + b"\xff\xff\xff\x0f" + model[start + 4 :]
    if damage == "archive":
        model = model.replace(b"green", b"GREEN")
    assert "--normalize" in run(model, "photo.png").stderr
    assert "is left out" in caplog.text
    assert run(model, "photo.png", "--normalize", "0..1").status == 0


def test_a_task_takes_its_metadata_to_another_process(run):
    Path("model.tflite").write_bytes(models.with_metadata(models.colour_classifier(), [STATED], "red\ngreen\nblue"))
    task = Task("model.tflite", {}, read_metadata("model.tflite"), Preprocessing(), None, None, keep_outputs=False)
    assert pickle.loads(pickle.dumps(task)).attempt("photo", Path("photo.png")).report["top"][0]["label"] == "green"


def test_yamnet_names_speech_with_no_option(cli, shared):
    printed = cli("run", shared / "models/yamnet_int8.tflite", shared / "models/inputs/yes_16k.wav").stdout
    assert printed.splitlines()[1].split()[:2] == ["0", "Speech"]


def test_squeezenet_knows_the_cat_once_its_scaling_is_chosen(cli, shared):
    inputs = shared / "models/inputs"
    command = (
        "run",
        shared / "models/squeezenet_fp16.onnx",
        inputs / "cat.png",
        "--labels",
        inputs / "imagenet_labels.txt",
    )
    assert cli(*command).status == 1
    assert "cat" in cli(*command, "--normalize", "0..255", "--bgr", "--json").json["top"][0]["label"]


# The lower end of the range, by the first word of the name. The upper end is 1.
PUBLISHED_RANGES = {"blazeface": -1, "deeplab": -1, "face": 0, "hand": 0, "mobilenet": -1, "selfie": 0, "ssd": -1}


@pytest.mark.parametrize("path", shared_files("models/*.tflite"))
def test_published_models_state_their_known_ranges(path):
    scalings = [stated.scaling for stated in read_metadata(path).inputs.values() if stated.scaling]
    assert len(scalings) == (b"TFLITE_METADATA" in path.read_bytes() and "yamnet" not in path.name)
    for (mean, *_), (std, *_) in scalings:
        assert (-mean / std, (255 - mean) / std) == (PUBLISHED_RANGES[path.name.split("_")[0]], 1)
