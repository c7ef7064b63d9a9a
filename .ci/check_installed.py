"""Checks an installation that has no extras, with that installation's Python, from outside the checkout."""

import json
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

from neurun import samples

ROOT = Path(__file__).resolve().parents[1]
SITE = Path(sysconfig.get_path("purelib"))


def neurun(*arguments):
    return json.loads(subprocess.check_output([Path(sys.executable).with_name("neurun"), *arguments, "--json"]))


assert samples.MODEL.is_relative_to(SITE), samples.MODEL

packages = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"]["wheel"][
    "packages"
]
for package in packages:
    tracked = subprocess.check_output(["git", "ls-tree", "-r", "--name-only", "HEAD"], cwd=ROOT / package, text=True)
    missing = [name for name in {"py.typed", *tracked.splitlines()} if not (SITE / Path(package).name / name).exists()]
    assert not missing, f"{package} was installed without {missing}"

plugins = neurun("backends")
assert not plugins["failed_plugins"], plugins
for backend in ("cpu", "acl_neon"):
    report = neurun("run", samples.MODEL, samples.IMAGE, "--labels", samples.LABELS, "--backends", backend)
    assert report["top"][0]["label"] == "seven", report
print("the sample model reads a seven, from", SITE)
