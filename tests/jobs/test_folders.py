import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import filelock
import numpy as np
import pytest

from neurun.samples import IMAGE, LABELS, MODEL

NAMES = ["a.png", "b.PNG", "more/a.png"]
JOB = ["run", MODEL, "photos", "--labels", LABELS, "--output", "out"]


def results(folder="out"):
    return [json.loads(line) for line in Path(folder, "results.jsonl").read_text().splitlines()]


def test_each_file_gets_a_line_and_its_outputs(cli, photos):
    assert cli(*JOB).status == 0
    assert [(line["file"], line["top"][0]["label"]) for line in results()] == [(name, "seven") for name in NAMES]
    assert [np.load(f"out/outputs/{name}.npz")["scores"].argmax() for name in NAMES] == [7, 7, 7]


def test_without_an_output_folder_results_are_printed(cli, photos):
    printed = cli("run", MODEL, "photos/a.png", "photos/more/a.png", "--labels", LABELS, "--top", 1).stdout
    assert [line.split(" (")[0] for line in printed.splitlines()] == ["a.png: seven", "more/a.png: seven"]
    assert [json.loads(line)["file"] for line in cli("run", MODEL, photos, "--json").stdout.splitlines()] == NAMES


def test_the_progress_bar_goes_to_the_terminal_and_results_to_the_pipe(photos):
    screen, terminal = os.openpty()
    command = [sys.executable, "-m", "neurun", "run", MODEL, photos, "--json"]
    job = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, env=os.environ | {"TERM": "xterm"})
    shown = os.read(screen, 1 << 16)
    os.close(screen)
    os.close(terminal)
    assert [json.loads(line)["file"] for line in job.stdout.splitlines()] == NAMES
    assert b"0/3" in shown


def test_a_bad_file_is_reported_and_tried_again_later(cli, photos):
    (photos / "a.png").write_bytes(b"not a picture")
    first = cli(*JOB)
    assert first.status == 1
    assert "a.png" in first.stderr
    assert ["error" in line for line in results()] == [True, False, False]
    shutil.copy(IMAGE, photos / "a.png")
    assert cli(*JOB).stderr.endswith("1 done, 2 done before, 0 failed\n")
    assert sorted(line["file"] for line in results() if "error" not in line) == NAMES


def test_resuming_redoes_only_what_is_new_changed_or_lost(cli, photos):
    cli(*JOB)
    assert cli(*JOB).stderr.endswith("0 done, 3 done before, 0 failed\n")
    shutil.copy(IMAGE, photos / "c.png")
    os.utime(photos / "a.png", (0, 0))
    Path("out/outputs/b.PNG.npz").unlink()
    with open("out/results.jsonl", "a") as journal:
        journal.write('{"file": "c.png", "outp')
    assert [json.loads(line)["file"] for line in cli(*JOB, "--json").stdout.splitlines()] == ["a.png", "b.PNG", "c.png"]
    assert sorted(line["file"] for line in results()) == sorted([*NAMES, "c.png"])


def test_a_killed_job_resumes_with_each_file_once(cli, photos):
    for index in range(400):
        shutil.copy(IMAGE, photos / f"{index}.png")
    # Its unread output fills the pipe, so the job cannot finish.
    with subprocess.Popen([sys.executable, "-m", "neurun", *map(str, JOB), "--json"], stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        job.kill()
    assert 0 < Path("out/results.jsonl").read_text().count("\n") < 403
    assert cli(*JOB).status == 0
    assert len(results()) == len({line["file"] for line in results()}) == 403


def test_results_inside_the_input_folder_are_not_taken_for_inputs(cli, photos):
    for _ in range(2):
        assert cli("run", MODEL, photos, "--output", photos).status == 0
    assert [line["file"] for line in results(photos)] == NAMES


def test_hidden_files_other_kinds_and_link_loops_are_left_out(cli, photos, caplog):
    (photos / "._a.png").write_bytes(b"Finder's")
    (photos / "Thumbs.db").write_bytes(b"Explorer's")
    (photos / "more/up").symlink_to(photos)
    assert cli(*JOB).status == 0
    assert [line["file"] for line in results()] == NAMES
    assert "Thumbs.db" in caplog.text


@pytest.mark.parametrize("change", [["--bgr"], ["--top", "1"], ["--tensor", "logits"]])
def test_another_job_does_not_mix_with_the_results(cli, photos, change):
    cli(*JOB)
    before = results()
    assert "holds a job with another" in cli(*JOB, *change).stderr
    assert results() == before


def test_files_that_are_not_a_jobs_are_left_alone(cli, photos):
    Path("out").mkdir()
    Path("out/results.jsonl").write_text("mine")
    assert cli(*JOB).status == 1
    assert Path("out/results.jsonl").read_text() == "mine"


def test_two_runs_cannot_share_a_folder(cli, photos):
    cli(*JOB)
    with filelock.FileLock("out/.lock"):
        assert "another run is writing" in cli(*JOB).stderr


def test_a_job_needs_no_module_that_windows_lacks(photos):
    program = (
        "import sys; sys.modules.update(dict.fromkeys(['fcntl', 'termios', 'resource', 'pwd']));"
        "import neurun.cli; neurun.cli.main()"
    )
    subprocess.run([sys.executable, "-W", "ignore", "-c", program, *map(str, JOB), "-b", "cpu"], check=True)
    assert [line["file"] for line in results()] == NAMES


def test_labels_that_do_not_fit_stop_the_job_before_it_starts(cli, photos):
    Path("two.txt").write_text("a\nb")
    assert cli("run", MODEL, photos, "--labels", "two.txt", "--output", "out").stderr.count("2 labels") == 1
    assert not Path("out").exists()


def test_state_does_not_leak_from_file_to_file(cli, shared, tmp_path):
    for name in "abc":
        np.save(tmp_path / name, np.random.default_rng(0).integers(-20_000, 20_000, (1, 96), np.int16))
    printed = cli("run", shared / "models/keyword_svdf_int8.tflite", tmp_path, "--json").stdout
    first, *others = (json.loads(line)["outputs"] for line in printed.splitlines())
    assert others == [first, first]
