import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from tests.environment import ROOT


def example(name, *arguments, piped=None):
    command = [sys.executable, ROOT / "examples" / name, *arguments]
    result = subprocess.run(command, input=piped, capture_output=True, timeout=120)
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout.decode().splitlines()


def test_classify_reads_the_shipped_digit():
    assert example("classify.py")[0].split()[1] in ("7", "seven")


def test_classify_names_the_cat(shared):
    models = shared / "models"
    files = models / "mobilenet_v2_224_int8.tflite", models / "inputs/cat.png", models / "inputs/imagenet_labels.txt"
    assert example("classify.py", *files)[0].endswith("Egyptian cat")


def test_detect_draws_a_box_around_the_person(shared, tmp_path):
    models, drawn = shared / "models", tmp_path / "boxes.png"
    photo = models / "inputs/grace_hopper.bmp"
    lines = example(
        "detect.py", models / "ssd_mobilenet_v1_uint8.tflite", photo, models / "inputs/coco_labels.txt", drawn
    )
    assert lines[0].startswith("person 0.7")
    changed = (np.asarray(Image.open(drawn)) != np.asarray(Image.open(photo))).any(axis=2)
    assert changed.sum(axis=0).max() > 300
    assert changed.mean() < 0.1


@pytest.mark.parametrize("is_piped", [False, True])
def test_stream_audio_hears_speech(shared, is_piped):
    model, sound = shared / "models/yamnet_int8.tflite", shared / "models/inputs/yes_16k.wav"
    lines = example(
        "stream_audio.py", model, "-" if is_piped else sound, piped=sound.read_bytes() if is_piped else None
    )
    assert len(lines) == 4
    assert lines[-1].endswith("Speech")
