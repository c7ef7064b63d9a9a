"""Run by test_ray.py, in a process of their own."""

import json
import os
import secrets
import shutil
import signal
import tempfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from neurun import Session
from neurun.samples import IMAGE, LABELS, MODEL
from tests.docs.pages import NEEDS_A_CLUSTER, run_page
from tests.environment import require_module


@pytest.fixture(scope="module")
def cluster():
    """Two nodes of one CPU each."""
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        patch.setenv("RAY_TMPDIR", folder)
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
        ray = require_module("ray")
        assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER, "Ray was imported before it was kept to loopback"
        # Even with the dashboard and statistics off, this server asks the cloud's metadata addresses where it is.
        patch.setattr(ray._private.node.Node, "start_api_server", lambda *_, **__: None)
        cluster = require_module("ray.cluster_utils").Cluster()
        try:
            for _ in range(2):
                cluster.add_node(num_cpus=1, include_dashboard=False, no_monitor=True)
            ray.init(cluster.address)
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


def test_a_folder_job_gives_what_it_gives_locally(cli, cluster, photos):
    (photos / "bad.png").write_bytes(b"not a picture")
    shutil.copy(IMAGE, os.fsdecode(bytes(photos) + b"/caf\xe9.png"))
    job = ["run", MODEL, "photos", "--labels", LABELS]
    assert cli(*job, "--output", "here").status == cli(*job, "--output", "there", "--ray", cluster.address).status == 1
    here, there = (sorted(Path(folder, "results.jsonl").read_text().splitlines()) for folder in ("here", "there"))
    assert there == here
    assert ["error" in json.loads(line) for line in there] == [False, False, True, False, False]
    assert np.load("there/outputs/more/a.png.npz")["scores"].argmax() == 7


def test_a_worker_killed_mid_job_loses_and_repeats_no_file(cli, cluster, photos, tmp_path, monkeypatch):
    helper, marker = require_module("neurun.ray"), tmp_path / "killed"

    class DiesOnce:
        def __init__(self, task):
            from neurun.ray import _Files

            self.files = _Files(task)

        def __call__(self, row):
            if "40.png" in row["file"] and not marker.exists():
                marker.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return self.files(row)

    monkeypatch.setattr(helper, "_Files", DiesOnce)
    for index in range(60):
        shutil.copy(IMAGE, photos / f"{index:02}.png")
    assert cli("run", MODEL, "photos", "--labels", LABELS, "--output", "out", "--ray", cluster.address).status == 0
    lines = [json.loads(line) for line in Path("out/results.jsonl").read_text().splitlines()]
    assert marker.exists()
    assert sorted(line["file"] for line in lines) == sorted(str(p.relative_to(photos)) for p in photos.rglob("*.*"))
    assert {line["top"][0]["label"] for line in lines} == {"seven"}


def test_map_batches_adds_each_rows_outputs(cluster):
    ray, helper = require_module("ray"), require_module("neurun.ray")
    pixels = np.asarray(Image.open(IMAGE), int)[..., None] - 128
    images = [np.roll(pixels, shift).astype(np.int8) for shift in range(40)]
    dataset = ray.data.from_items([{"id": index, "pixels": image} for index, image in enumerate(images)])
    rows = helper.map_batches(dataset, MODEL, columns={"image": "pixels"}, batch_size=16).take_all()
    reference = Session(MODEL, ["cpu"])
    assert sorted(row["id"] for row in rows) == list(range(40))
    for row in rows:
        np.testing.assert_array_equal(row["scores"], reference.run(images[row["id"]][None])["scores"][0], strict=True)


def test_the_documented_snippets_run(cluster, tmp_path):
    result = run_page(NEEDS_A_CLUSTER, tmp_path, RAY_ADDRESS=cluster.address)
    assert result.returncode == 0, result.stderr
