"""What the disk cache leaves behind when a write fails."""

import os
import subprocess
import sys

import pytest

from neurun.plugin import DiskCache


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NEURUN_CACHE_DIR", str(tmp_path))
    return tmp_path / "kind"


def test_a_full_disk_leaves_no_draft(folder):
    program = (
        "import resource; from neurun.plugin import DiskCache; resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200));"
        "cache = DiskCache('kind'); cache.put('large', bytes(999)); cache.put('small', b'x');"
        "assert (cache.get('large'), cache.get('small')) == (None, b'x')"
    )
    subprocess.run([sys.executable, "-B", "-c", program], check=True)
    assert len(os.listdir(folder)) == 1


def test_the_draft_of_a_killed_writer_goes_and_that_of_a_live_one_stays(folder):
    DiskCache("kind").put("old", b"x")
    (entry,) = folder.iterdir()
    dead, live = entry.with_suffix(".1-1"), entry.with_suffix(".2-2")
    for draft in (dead, live):
        draft.write_bytes(b"half")
    for old in (entry, dead):
        os.utime(old, (0, 0))
    DiskCache("kind").put("new", b"y")
    assert (entry.exists(), dead.exists(), live.exists()) == (True, False, True)
