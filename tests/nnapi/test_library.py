"""libneuralnetworks.so: linked, opened with dlopen, and inside Python."""

import ctypes
import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from neurun_nnapi import ResultCode
from neurun_nnapi.library.build import build_library
from tests.environment import ROOT, require_program


def compile_c(source, program, library, *flags):
    subprocess.run(
        ["cc", "-Wall", "-Werror", "-Wno-unused-value", f"-I{library.parent}", source, "-o", program, *flags],
        check=True,
    )
    return program


def run_alone(*command, **variables):
    """Far from the environment that built the library."""
    environment = {"NEURUN_CACHE_DIR": os.environ["NEURUN_CACHE_DIR"], "PYTHONHOME": "/nowhere", **variables}
    return subprocess.run(command, cwd="/", env=environment, capture_output=True, text=True, timeout=120)


@pytest.fixture(scope="module")
def example(library):
    return compile_c(ROOT / "examples" / "nnapi_dlopen.c", library.with_name("example"), library, "-ldl")


def test_the_example_opens_it_with_dlopen(example, library):
    done = run_alone(example, library)
    assert (done.returncode, done.stdout, done.stderr) == (0, "11 22 0 44\n", "")


def test_a_linked_client(library, tmp_path):
    flags = f"-L{library.parent}", "-lneuralnetworks", f"-Wl,-rpath,{library.parent}", "-pthread"
    client = compile_c(Path(__file__).with_name("client.c"), tmp_path / "client", library, *flags)
    done = run_alone(client, PATH=os.environ["PATH"], HOME=str(tmp_path))
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert "ANeuralNetworksModel_addOperation: BAD_DATA: ADD: takes 3 inputs, got 1\n" in done.stderr
    assert "Traceback" not in done.stderr


def test_variables_set_the_session_options(example, library):
    assert run_alone(example, library, NEURUN_BACKENDS="cpu", NEURUN_THREADS="1").stdout == "11 22 0 44\n"
    done = run_alone(example, library, NEURUN_BACKENDS="absent")
    assert "'absent'" in done.stderr
    assert done.stderr.endswith(f"Compilation_finish returned {ResultCode.OP_FAILED:d}\n")


def without_libpython(patch, folder):
    patch.setitem(sysconfig.get_config_vars(), "LIBDIR", str(folder))


def without_standard_library(patch, folder):
    (folder / "python._pth").write_text("nothing\n")
    patch.setattr(sys, "executable", str(folder / "python"))


def with_a_broken_package(patch, folder):
    (folder / "neurun_nnapi.py").write_text("raise SystemExit(0)")
    patch.setenv("PYTHONPATH", str(folder))


@pytest.mark.parametrize(
    ("damage", "text"),
    [
        (without_libpython, "cannot load Python"),
        (without_standard_library, "cannot start"),
        (with_a_broken_package, "cannot import neurun"),
    ],
)
def test_a_failed_start_gives_op_failed(example, tmp_path, monkeypatch, damage, text):
    folder = tmp_path / 'a "quoted" \\ é'
    folder.mkdir()
    damage(monkeypatch, folder)
    done = run_alone(example, build_library(folder))
    assert f"libneuralnetworks: {text}" in done.stderr
    assert (done.returncode, done.stderr.splitlines()[-1]) == (1, f"Model_create returned {ResultCode.OP_FAILED:d}")


@pytest.mark.parametrize("loader", [ctypes.CDLL, ctypes.PyDLL], ids=["without the GIL", "with the GIL"])
def test_inside_python(library, loader, caplog):
    nnapi, model = loader(str(library)), ctypes.c_void_p()
    assert nnapi.ANeuralNetworksModel_create(ctypes.byref(model)) == ResultCode.NO_ERROR
    assert nnapi.ANeuralNetworksModel_finish(model) == ResultCode.BAD_DATA
    assert "a model needs operations" in caplog.text
    nnapi.ANeuralNetworksModel_free(model)


def test_it_exports_every_function_of_the_api(library, shared):
    constants = json.loads((shared / "nnapi_cts" / "constants.json").read_text())
    names = [function["name"] for function in constants["functions"]] + constants["functions_ex"]
    nnapi = ctypes.CDLL(str(library))
    assert [name for name in names if not hasattr(nnapi, name)] == []


def test_the_command(cli, tmp_path, monkeypatch):
    require_program("cc")
    folder = tmp_path / "new" / "folder"
    assert cli("nnapi-lib", folder).stdout == f"{folder / 'libneuralnetworks.so'}\n"
    for compiler, text in ("absent-compiler", "was not found"), ("false", "failed with status 1"):
        monkeypatch.setenv("CC", compiler)
        outcome = cli("nnapi-lib", folder)
        assert outcome.status == 1
        assert text in outcome.stderr
    assert sorted(path.name for path in folder.iterdir()) == ["NeuralNetworks.h", "libneuralnetworks.so"]
    assert "cannot build in" in cli("nnapi-lib", folder / "NeuralNetworks.h").stderr
