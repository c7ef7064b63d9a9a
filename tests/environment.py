"""What some tests need beyond a bare clone. Where it is absent they skip; in CI they fail."""

import importlib
import importlib.util
import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
IN_CI = os.environ.get("CI", "").lower() == "true"


def unavailable(reason):
    if IN_CI:
        pytest.fail(f"{reason}, and CI may not skip")
    pytest.skip(reason, allow_module_level=True)


def shared_path(*parts):
    path = SHARED.joinpath(*parts)
    if not path.exists():
        unavailable(f"{path} is absent")
    return path


def shared_files(pattern):
    """Paths for `parametrize`. With none, pytest skips the test, and `.ci/run` makes that a failure."""
    return [pytest.param(path, id=path.name) for path in sorted(SHARED.glob(pattern))]


def require_module(name):
    if importlib.util.find_spec(name.partition(".")[0]) is None:
        unavailable(f"{name} is not installed")
    return importlib.import_module(name)


def require_program(name):
    return shutil.which(name) or unavailable(f"{name} is not on PATH")
