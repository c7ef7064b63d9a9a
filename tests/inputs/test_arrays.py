import zipfile

import numpy as np
import pytest

from neurun import NeurunError
from neurun.inputs import read_inputs


@pytest.fixture
def read(tmp_path, monkeypatch, taking):
    monkeypatch.chdir(tmp_path)
    np.save("one.npy", np.int32([1]))
    np.save("two.npy", np.int32([2]))
    np.savez("named.npz", b=np.int32([2]), a=np.int32([1]))
    np.savez("ordered.npz", np.int32([1]), np.int32([2]))
    np.savez("b.npz", b=np.int32([2]))
    np.savez("misnamed.npz", a=np.int32([1]), c=np.int32([2]))
    np.save("objects.npy", np.array([{}]))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "one.npy").read_bytes()[:-1])
    (tmp_path / "cut.npz").write_bytes((tmp_path / "named.npz").read_bytes()[:-30])
    (tmp_path / "empty.npy").touch()
    (tmp_path / "notes.txt").write_text("hello")
    with zipfile.ZipFile("photos.zip", "w") as archive:
        archive.writestr("cat.txt", "meow")
    inputs = [taking("int32", (1,), name="a"), taking("int32", (1,), name="b")]
    return lambda sources: read_inputs(sources.split(), inputs)


@pytest.mark.parametrize(
    "sources",
    ["one.npy two.npy", "b=two.npy a=one.npy", "two.npy a=one.npy", "named.npz", "ordered.npz", "b.npz one.npy"],
)
def test_files_are_matched_with_inputs(read, sources):
    assert [(name, array.tolist()) for name, array in read(sources).items()] == [("a", [1]), ("b", [2])]


@pytest.mark.parametrize(
    ("sources", "message"),
    [
        ("one.npy", "given 'one.npy', nothing fills 'b'"),
        ("a=one.npy a=two.npy", "no input is left for 'two.npy'"),
        ("c=one.npy", "names no input; the model takes 'a', 'b'"),
        ("misnamed.npz", "holds 'a', 'c'; name its arrays 'a', 'b'"),
        ("absent.npy", "cannot read 'absent.npy': No such file"),
        ("objects.npy", "'objects.npy': NumPy cannot load it"),
        ("cut.npy", "'cut.npy': NumPy cannot load it"),
        ("cut.npz", "'cut.npz': NumPy cannot load it"),
        ("empty.npy", "'empty.npy': it is empty"),
        ("photos.zip", "a zip archive"),
        ("notes.txt", "no known format"),
    ],
)
def test_a_mistake_is_named(read, sources, message):
    with pytest.raises(NeurunError, match=message):
        read(sources)
