import importlib.util
import os
import subprocess
import sys
from pathlib import Path

from tests.environment import ROOT, unavailable


def test_jobs_on_a_cluster_of_two_nodes():
    """Ray leaves threads and signal handlers in its driver, so the other tests do not share a process with it."""
    if importlib.util.find_spec("ray") is None:
        unavailable("ray is not installed")
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        Path(__file__).with_name("on_a_cluster.py"),
    ]
    run = subprocess.run(command, cwd=ROOT, env=os.environ | {"PYTEST_ADDOPTS": ""}, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
