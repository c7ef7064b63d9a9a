"""Segmentations and detectors: the classes that are named, and the pictures that are drawn."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from neurun import samples
from tests.inputs import models
from tests.tflite.building import build

CLASSES = np.array([[0, 0, 0, 4, 4, 4]] * 3 + [[0, 0, 0, 2, 4, 4]])
SCORES = np.eye(5, dtype=np.float32)[CLASSES][None]
FOREGROUND = (CLASSES > 0)[None, ..., None]


@pytest.fixture
def segment(cli, tmp_path, monkeypatch):
    """Runs a model whose output is the given array."""
    monkeypatch.chdir(tmp_path)

    def run(array, *arguments, labels=None):
        Path("model.tflite").write_bytes(build(models.passing(array.shape, array.dtype.name)))
        np.save("x.npy", array)
        Path("labels.txt").write_text("\n".join(labels or ()))
        return cli("run", "model.tflite", "x.npy", "-b", "cpu", *arguments, *["--labels", "labels.txt"] * bool(labels))

    return run


@pytest.mark.parametrize(
    "array",
    [SCORES, SCORES.transpose(0, 3, 1, 2), CLASSES[None], CLASSES[None, ..., None].astype(np.uint8)],
    ids=["NHWC", "NCHW", "indices", "indices with a channel"],
)
def test_classes_are_named_and_drawn(segment, array):
    found = segment(array, "--json", "-o", "mask.png", labels="abcde").json["top"]
    assert [(each["label"], each["share"] * 24) for each in found] == [("a", 12), ("e", 11), ("c", 1)]
    with Image.open("mask.png") as mask:
        assert_array_equal(mask, CLASSES)
        assert "#" + bytes(mask.convert("RGB").getpixel((3, 3))).hex() == found[2]["colour"]
    assert len({each["colour"] for each in found}) == 3


@pytest.mark.parametrize("levels", [(0.4, 0.6), (-3, 0.2)], ids=["probabilities", "logits"])
@pytest.mark.parametrize("labels", [["person"], ["background", "person"], None])
def test_a_single_score_is_that_of_the_foreground(segment, levels, labels):
    result = segment(np.float32(levels)[FOREGROUND * 1], "-o", "mask.png", labels=labels)
    assert ("person" if labels else "class 1") in result.stdout
    assert_array_equal(Image.open("mask.png"), CLASSES > 0)


def test_more_classes_than_a_palette_holds_keep_their_colours(segment):
    found = segment(CLASSES[None] * 128, "--json", "-o", "mask.png").json["top"]
    assert "#" + bytes(Image.open("mask.png").getpixel((3, 3))).hex() == found[2]["colour"] != "#000000"


@pytest.mark.parametrize(
    ("array", "labels", "words"),
    [
        (SCORES, "abc", "3 labels, from 'a' to 'c'"),
        (CLASSES[None], "abc", "classes from 0 to 4, but there are 3 labels"),
        (SCORES[..., :3], None, "cannot tell a mask"),
        (np.concatenate([SCORES] * 2), "abcde", "[2, 4, 6]"),
        (SCORES[0, 0, :1], "abcde", "a classifier gives no mask"),
    ],
)
def test_what_cannot_be_drawn_is_explained(segment, array, labels, words):
    assert words in segment(array, "-o", "mask.png", labels=labels).stderr
    assert not Path("mask.png").exists()


def test_the_input_picture_is_not_drawn_over(cli, tmp_path):
    picture = tmp_path / "seven.png"
    picture.write_bytes(samples.IMAGE.read_bytes())
    assert "overwrite an input" in cli("run", samples.MODEL, picture, "-o", picture).stderr


def test_deeplab_finds_the_cat_and_draws_it_at_the_photos_size(cli, shared, tmp_path):
    photo, mask = shared / "models/inputs/cat.png", tmp_path / "mask.png"
    found = cli("run", shared / "models/deeplab_v3_257_fp32.tflite", photo, "-o", mask, "--json").json["top"]
    assert found[0]["label"] == "cat"
    with Image.open(mask) as drawn, Image.open(photo) as original:
        assert drawn.size == original.size
        assert drawn.getpixel((drawn.width // 2, drawn.height // 2)) == 8  # PASCAL VOC's cat.


@pytest.fixture
def detect(cli, shared):
    model, photo = shared / "models/ssd_mobilenet_v1_uint8.tflite", shared / "models/inputs/grace_hopper.bmp"
    return lambda *arguments: cli("run", model, photo, *arguments)


def test_a_box_is_drawn_where_it_is_reported(detect, shared, tmp_path):
    (best,) = detect("--top", 1, "--json", "-o", tmp_path / "boxes.png").json["top"]
    photo = np.asarray(Image.open(shared / "models/inputs/grace_hopper.bmp"))
    changed = (np.asarray(Image.open(tmp_path / "boxes.png")) != photo).any(axis=2)
    places = np.argwhere(changed) / changed.shape
    assert best["label"] == "person"
    assert [*places.min(0), *places.max(0)] == pytest.approx(np.clip(best["box"], 0, 1), abs=0.01)
    assert changed.mean() < 0.05


def test_a_detectors_labels_must_match_its_class_count(detect, shared, tmp_path):
    names, labels = (shared / "models/inputs/coco_labels.txt").read_text().splitlines(), tmp_path / "labels.txt"
    for wrong in (["COCO", *names], [name for name in names if name != "n/a"], ["???", *names[:-1]]):
        labels.write_text("\n".join(wrong))
        result = detect("--labels", labels)
        assert result.status == 1
        assert "but the detector has 90 classes" in result.stderr
    labels.write_text("\n".join(f"{number} {name}" for number, name in enumerate(names) if name != "n/a"))
    assert [best["label"] for best in detect("--labels", labels, "--top", 2, "--json").json["top"]] == ["person", "tie"]


def test_an_accented_label_is_printed_under_an_ascii_locale(tmp_path):
    (tmp_path / "labels.txt").write_text("sept é\n" * 10, encoding="utf-8")
    command = [
        sys.executable,
        "-m",
        "neurun",
        "run",
        samples.MODEL,
        samples.IMAGE,
        "--labels",
        "labels.txt",
        "-b",
        "cpu",
    ]
    ascii_locale = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PYTHONIOENCODING": ""}
    assert rb"sept \xe9" in subprocess.run(command, cwd=tmp_path, env=ascii_locale, capture_output=True).stdout
