"""Results folders of version 1, whose jobs knew no metadata and guessed the scaling of float inputs."""

import hashlib
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.inputs import models
from tests.tflite.building import build

UNCHOSEN = {"mean": None, "std": None, "bgr": False, "layout": None, "sample_rate": 16000}


def begun_by_version_1(model, *done):
    Path("model.tflite").write_bytes(model)
    Path("out/outputs").mkdir(parents=True)
    job = {
        "version": 1, "model": hashlib.sha256(model).hexdigest(), "signature": None, "set of outputs": ["y"],
        "preprocessing": UNCHOSEN, "label file": None, "top": None,
    }  # fmt: skip
    Path("out/job.json").write_text(json.dumps(job))
    for name in done:
        status = Path("photos", name).stat()
        np.savez(f"out/outputs/{name}.npz", y=0)
        with open("out/results.jsonl", "a") as results:
            print(
                json.dumps({"file": name, "outputs": [], "stamp": [status.st_size, status.st_mtime_ns]}), file=results
            )
    return "run", "model.tflite", "photos", "--output", "out"


def stating(mean, std, graph=None):
    return models.with_metadata(graph or models.colour_classifier(), [models.picture([mean], [std])], "r\ng\nb")


def test_the_released_folder_resumes(cli, shared, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(shared / "released", tmp_path / "copy", copy_function=shutil.copyfile))
    for folder in ("pictures", "results_v1", "results_v1/outputs"):
        os.chmod(folder, 0o700)
    (line,) = Path("results_v1/results.jsonl").read_text().splitlines()
    os.utime("pictures/seven.png", ns=(0, json.loads(line)["stamp"][1]))
    shutil.copy("pictures/seven.png", "pictures/again.png")
    job = "run", "digits.tflite", "pictures", "--output", "results_v1"
    assert cli(*job).stderr.endswith("1 done, 1 done before, 0 failed\n")
    assert cli(*job).stderr.endswith("0 done, 2 done before, 0 failed\n")
    assert Path("results_v1/results.jsonl").read_text().splitlines()[0] == line


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_a_job_resumes_if_the_model_states_what_was_applied(cli, photos, dtype):
    graph = models.passing((1, 5, 6, 3), dtype, **{"scale": 1 / 128, "zero_point": 128} if dtype == "uint8" else {})
    job = begun_by_version_1(stating(127.5, 127.5, graph), "a.png")
    assert cli(*job).stderr.endswith("2 done, 1 done before, 0 failed\n")


@pytest.mark.parametrize("model", [stating(0, 255), build(models.colour_classifier())], ids=["0..1", "unstated"])
def test_results_of_a_guessed_scaling_are_continued_only_with_that_scaling(cli, photos, model):
    job = begun_by_version_1(model, "a.png")
    assert cli(*job).status == 1
    assert "--normalize -1..1" in cli(*job, "--normalize", "0..1").stderr
    assert cli(*job, "--ignore-metadata", "--normalize", "-1..1").stderr.endswith("2 done, 1 done before, 0 failed\n")


@pytest.mark.parametrize("model", [stating(0, 255), build(models.colour_classifier())], ids=["0..1", "unstated"])
def test_a_job_on_arrays_resumes_whatever_the_scaling(cli, tmp_path, monkeypatch, model):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    for name in "ab":
        np.save(f"photos/{name}", np.zeros((1, 5, 6, 3), np.float32))
    assert cli(*begun_by_version_1(model, "a.npy")).stderr == "1 done, 1 done before, 0 failed\n"


def test_a_job_without_a_scaling_stops_before_it_starts_and_one_with_it_says_so_once(cli, photos):
    Path("model.tflite").write_bytes(build(models.colour_classifier()))
    job = "run", "model.tflite", "photos", "--output", "out"
    assert cli(*job).stderr.count("--normalize") == 1
    assert not Path("out").exists()
    assert cli(*job, "--normalize", "0..1").stderr.count("(pixel - 0) / 255 as chosen") == 1
