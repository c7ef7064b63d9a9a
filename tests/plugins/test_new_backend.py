import json

import pytest


def test_a_generated_backend_is_short_and_passes(cli, site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = cli("new-backend", "my-chip")
    assert "pip install -e ./my-chip" in outcome.stdout
    project = tmp_path / "my-chip"
    assert sum(len(path.read_text().splitlines()) for path in project.rglob("*.py")) <= 50
    site.add_project(project)
    process = site.python("-m", "neurun", "conformance", "--backend", "my-chip", "--json")
    assert process.returncode == 0, process.stderr
    cases = json.loads(process.stdout)["cases"]
    taken = {(case["operation"], case["dtype"]) for case in cases if case["status"] != "declined"}
    # The drawn graphs are made of whatever a backend accepts.
    assert taken - {("graph", "float32")} == {("Clamp", "float32")}


@pytest.mark.parametrize("name", ["", "9lives", "a b", "../up", 'x"y', "a--b", "é", "x\n", "n" * 41])
def test_a_name_that_cannot_be_a_package_is_refused(cli, tmp_path, name):
    outcome = cli("new-backend", name, "--directory", tmp_path / "new")
    assert "cannot name a backend" in outcome.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["cpu", "CPU", "tflite", "acl-neon"])
def test_a_used_name_is_refused(cli, tmp_path, name):
    assert "already taken" in cli("new-backend", name, "--directory", tmp_path).stderr


def test_nothing_is_overwritten(cli, tmp_path):
    (tmp_path / "README.md").write_text("mine")
    assert "already exists" in cli("new-backend", "chip", "--directory", tmp_path).stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
