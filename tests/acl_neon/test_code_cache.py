import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from llvmlite import binding as llvm

from neurun.plugin import DiskCache
from neurun_acl_neon.codegen import objects
from neurun_acl_neon.targets import TARGETS
from tests.acl_neon.fresh import run_python
from tests.acl_neon.kernels import kernels_by_cost
from tests.acl_neon.networks import Network

# Prints the right answer, 3.0, and how many kernels it compiled.
SCRIPT = """
import numpy as np
from neurun import Graph, Session, placeholder
from neurun_acl_neon.codegen import objects
made, make = [], objects._object_code
objects._object_code = lambda *arguments: made.append(1) or make(*arguments)
x = placeholder("x", (5,))
outputs = Session(Graph([x], x * 2 + 1), ["acl_neon"]).run(np.ones(5, "f4"))
print(outputs["output_0"][4], len(made))
"""


def compiled(folder):
    answer, count = run_python(SCRIPT, NEURUN_CACHE_DIR=str(folder)).split()
    assert answer == "3.0"
    return int(count)


def test_a_second_process_compiles_nothing_unless_an_entry_is_damaged(tmp_path):
    with ThreadPoolExecutor(3) as writers:
        assert max(writers.map(compiled, [tmp_path] * 3)) > 0
    assert compiled(tmp_path) == 0
    entry = next((tmp_path / "acl_neon").iterdir())
    entry.write_bytes(entry.read_bytes()[:-40] + bytes(40 * [0xCC]))
    assert compiled(tmp_path) == 1
    assert compiled(tmp_path) == 0


def test_a_folder_that_cannot_be_made_breaks_nothing(tmp_path):
    (tmp_path / "file").touch()
    assert compiled(tmp_path / "file" / "cache") > 0


def test_kernels_compiled_side_by_side_are_those_of_llvmlite_alone(folder, monkeypatch):
    monkeypatch.setattr(objects, "_disk", lambda: DiskCache("kernels"))
    made = []
    for name in ("avx2", "neon_dot"):
        kernels = [kernel for seed in range(3) for kernel in kernels_by_cost(Network(seed, "int8").graph, name)]
        made += [(TARGETS[name], kernel.source(TARGETS[name], f"{name}{i}")) for i, kernel in enumerate(kernels)]
    files = [objects.ObjectFile(str(i), target, lambda text=text: text) for i, (target, text) in enumerate(made)]
    assert len(files) > 12
    for file, (target, text) in zip(files, made, strict=True):
        module = llvm.parse_assembly(f'target triple = "{target.triple}"\n{text}')
        assert file.code() == objects.target_machine(target).emit_object(module)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NEURUN_CACHE_DIR", str(tmp_path))
    return tmp_path / "kernels"


def test_the_folder_is_private_and_unused_if_others_can_write_to_it(folder):
    DiskCache("kernels").put("key", b"code")
    assert folder.stat().st_mode & 0o777 == 0o700
    assert DiskCache("kernels").get("key") == b"code"
    folder.chmod(0o777)
    assert DiskCache("kernels").get("key") is None


def test_the_size_is_bounded_and_the_least_recently_used_go_first(folder):
    cache = DiskCache("kernels", max_bytes=20_000)
    for index in range(100):
        cache.put(str(index), bytes(1000))
        for entry in folder.iterdir():
            os.utime(entry, (0, entry.stat().st_mtime - 10))
        assert cache.get("0") == bytes(1000)
        assert sum(entry.stat().st_size for entry in folder.iterdir()) <= 20_000
    assert cache.get("99") is not None
    assert cache.get("1") is None
