"""Writing the package of a new backend."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import re
from importlib.resources import files
from pathlib import Path
from string import Template

from neurun.errors import InputError
from neurun.hooks import INTERFACE_VERSION
from neurun.registry import installed

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*")
_LONGEST_NAME = 40


def write_backend(name: str, directory: Path) -> None:
    """`directory` must be empty or absent."""
    if len(name) > _LONGEST_NAME or not _NAME.fullmatch(name):
        raise InputError(
            f"{name!r} cannot name a backend",
            f"use up to {_LONGEST_NAME} letters and digits, starting with a letter, with single - or _ between words",
        )
    words = re.split("[-_]", name.lower())
    package = "_".join(["neurun", *words])
    if name in installed().backends or importlib.util.find_spec(package):
        raise InputError(f"the name {name!r} or its package {package} is already taken", "choose another")
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise InputError(f"{str(directory)!r} already exists", "choose another place with --directory")
    fields = {
        "name": name,
        "package": package,
        "distribution": package.replace("_", "-"),
        "class": "".join(map(str.capitalize, words)) + "Backend",
        "interface": INTERFACE_VERSION,
        "version": importlib.metadata.version("neurun"),
    }
    layout = {
        "pyproject.toml": "pyproject.toml",
        "README.md": "README.md",
        f"{package}/__init__.py": "backend.py",
        "tests/test_conformance.py": "test_conformance.py",
    }
    for path, template in layout.items():
        text = (files(__name__) / "templates" / f"{template}.in").read_text(encoding="utf-8")
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_text(Template(text).substitute(fields), encoding="utf-8")
    (directory / package / "py.typed").touch()
