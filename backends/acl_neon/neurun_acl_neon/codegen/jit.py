"""Compiling kernels, caching their object code on disk, and loading it."""

from __future__ import annotations

import hashlib
import threading
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
from llvmlite import binding as llvm

from neurun import formulas
from neurun.plugin import DiskCache
from neurun_acl_neon.codegen.builder import Reg
from neurun_acl_neon.codegen.vectors import Vectors
from neurun_acl_neon.targets import Target


class Kernel:
    """A frozen dataclass whose fields decide its code completely. It is called with a pointer to 64-bit words."""

    def emit(self, b: Vectors, words: Words) -> None:
        raise NotImplementedError

    def source(self, target: Target, name: str) -> str:
        b, pointer = Vectors(target), Reg("%words", "ptr")
        self.emit(b, Words(b, pointer))
        return b.module(name, [pointer])


class Words:
    """A kernel's arguments, read in order."""

    def __init__(self, b: Vectors, pointer: Reg) -> None:
        self._b, self._pointer, self._position = b, pointer, 0

    def array(self, count: int) -> Reg:
        """The address of the next `count` words."""
        self._position += count
        return self._b.offset(self._pointer, self._position - count, 8)

    def integer(self) -> Reg:
        return self._b.read(self.array(1), "i8")

    def pointer(self) -> Reg:
        return self._b.read(self.array(1), "ptr")

    def pointers(self, count: int) -> list[Reg]:
        return [self.pointer() for _ in range(count)]


@dataclass(eq=False)
class Code:
    """Machine code, freed when the last reference to any kernel loaded with it goes."""

    address: int
    engine: Any


_loaded: weakref.WeakValueDictionary[tuple[str, Kernel], Code] = weakref.WeakValueDictionary()
_loading = threading.Lock()


def load(kernels: Iterable[Kernel], target: Target) -> dict[Kernel, Code]:
    with _loading:
        found = {kernel: _loaded.get((target.name, kernel)) for kernel in kernels}
        names = {kernel: _symbol(kernel, target) for kernel, code in found.items() if code is None}
        if names:
            engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine(target))
            # Kernels that hold a NaN are unequal even where their code is the same.
            for name, kernel in dict(zip(names.values(), names, strict=True)).items():
                engine.add_object_file(llvm.ObjectFileRef.from_data(_object_code(kernel, target, name)))
            engine.finalize_object()
            for kernel, name in names.items():
                found[kernel] = _loaded[target.name, kernel] = Code(engine.get_function_address(name), engine)
    return {kernel: code for kernel, code in found.items() if code}


def target_machine(target: Target, triple: str | None = None) -> Any:
    """For this machine, unless a `triple` names another whose parts of LLVM the caller has initialized."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    features = ",".join(f"+{feature}" for feature in target.features)
    return llvm.Target.from_triple(triple or llvm.get_process_triple()).create_target_machine(
        target.cpu, features, opt=2, reloc="pic", codemodel="small", jit=True
    )


_compiler = cache(target_machine)


def _object_code(kernel: Kernel, target: Target, name: str) -> bytes:
    code = _disk().get(name)
    if code is None:
        # A context of its own, since a context keeps every constant it has seen.
        with llvm.create_context() as context, llvm.parse_assembly(kernel.source(target, name), context) as module:
            code = bytes(_compiler(target).emit_object(module))
        _disk().put(name, code)
    return code


def _symbol(kernel: Kernel, target: Target) -> str:
    description = f"{_generator_version()} {target} {kernel!r}"
    return f"{type(kernel).__name__}_{hashlib.sha256(description.encode()).hexdigest()[:40]}"


@cache
def _generator_version() -> str:
    """Changes with anything that could change a kernel's code."""
    package = Path(__file__).parents[1]
    sources = sorted(path for folder in ("codegen", "kernels") for path in (package / folder).glob("*.py"))
    sources += sorted(Path(formulas.__file__).parent.glob("*.py"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    return f"{digest} {llvmlite.__version__} {llvm.get_process_triple()}"


@cache
def _disk() -> DiskCache:
    return DiskCache("acl_neon")
