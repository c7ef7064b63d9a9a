"""Compiling a model, and running its library from C and from its Python module."""

import importlib.util
import subprocess
import sys
from pathlib import Path

from neurun_acl_neon.shipping.library import build_library
from tests.environment import require_module, require_program

RUNNER = Path(__file__).with_name("run_files.c")


def load_module(folder, name="net"):
    specification = importlib.util.spec_from_file_location(name, folder / f"{name}.py")
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module


class Library:
    """With a `cpu`, it is for Arm, and runs under qemu."""

    def __init__(self, model, folder, cpu=None, **options):
        compiler, self._emulator = [require_program("cc"), "-Wall", "-Werror"], []
        if cpu:
            require_module("ziglang")
            # Static, so that the emulator needs no C library of its own.
            compiler = [sys.executable, "-m", "ziglang", "cc", "-target", "aarch64-linux-musl"]
            self._emulator, options = (
                [require_program("qemu-aarch64"), "-cpu", cpu],
                {"system": "aarch64-linux", **options},
            )
        build_library(str(model), folder, name="net", static=True, **options)
        self.folder, self._program = folder, folder / "run_files"
        command = [*compiler, f"-I{folder}", RUNNER, folder / "libnet.a", "-pthread", "-lm", "-o", self._program]
        subprocess.run(command, check=True)

    def model(self, threads=None):
        return load_module(self.folder).Model(threads)

    def start(self, runs, threads=1, cpu=None):
        """`runs` are lists of arrays, with the same shapes."""
        sizes = [str(size) for array in runs[0] for size in array.shape]
        command = [*self._emulator[:2], *([cpu] if cpu else self._emulator[2:]), self._program, str(threads), *sizes]
        return subprocess.run(command, input=joined(runs), capture_output=True, timeout=200)

    def output(self, runs, threads=1):
        done = self.start(runs, threads)
        assert done.returncode == 0, done.stderr
        return done.stdout


def joined(runs):
    return b"".join(array.tobytes() for arrays in runs for array in arrays)
