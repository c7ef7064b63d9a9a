import os
import subprocess
import sys
import tomllib

import pytest


class Site:
    """A folder of distributions that only the processes started from here can see."""

    def __init__(self, folder):
        self.folder, self.paths = folder, [folder]

    def add(self, name, entry_points):
        info = self.folder / f"{name.replace('-', '_')}-1.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        lines = "".join(f"{key} = {module}\n" for key, module in entry_points.items())
        (info / "entry_points.txt").write_text(f"[neurun.backends]\n{lines}")

    def add_module(self, name, source):
        (self.folder / f"{name}.py").write_text(source)
        self.add(name, {name: name})

    def add_project(self, folder):
        """As an editable install would."""
        project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        self.add(project["name"], project["entry-points"]["neurun.backends"])
        self.paths.append(folder)

    def python(self, *arguments):
        path = os.pathsep.join(filter(None, [*map(str, self.paths), os.environ.get("PYTHONPATH")]))
        command = [sys.executable, *map(str, arguments)]
        environment = os.environ | {"PYTHONPATH": path}
        return subprocess.run(command, env=environment, cwd=self.folder, capture_output=True, text=True)


@pytest.fixture
def site(tmp_path):
    (tmp_path / "site").mkdir()
    return Site(tmp_path / "site")
