import shutil

import pytest

from neurun import samples


@pytest.fixture
def photos(tmp_path, monkeypatch):
    """A folder of three sevens in the working directory."""
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "photos"
    (folder / "more").mkdir(parents=True)
    for name in ("a.png", "b.PNG", "more/a.png"):
        shutil.copy(samples.IMAGE, folder / name)
    return folder
