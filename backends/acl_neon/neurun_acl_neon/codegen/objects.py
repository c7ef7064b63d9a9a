"""Compiling kernels and the native runtime to object code, which is cached in memory and on disk."""

from __future__ import annotations

import ctypes
import hashlib
from collections import defaultdict, deque
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path
from threading import Thread
from typing import Any

import llvmlite
from llvmlite import binding as llvm
from llvmlite.binding import ffi

from neurun import formulas
from neurun.errors import BackendError
from neurun.plugin import DiskCache, usable_cpus
from neurun_acl_neon.codegen.kernel import Kernel
from neurun_acl_neon.targets import TARGETS, Target

# That compile at once. Python cannot write functions quickly enough for more, and each holds memory.
_MOST_THREADS = 6


def target_machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    features = ",".join(f"+{feature.replace('_', '-')}" for feature in target.features)
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, features, opt=2, reloc="pic", codemodel="small"
    )


@cache
def _unlocked(name: str) -> Any:
    """A function of llvmlite's library, without the one lock behind which llvmlite puts them all."""
    locked = getattr(ffi.lib, name)
    return ctypes.CFUNCTYPE(locked.restype, *locked.argtypes)((name, ffi.lib))


def _object_code(machine: Any, module: Any) -> bytes | None:
    """Threads may do this at once, as LLVM allows, if each has a target machine and a context of its own."""
    with ffi.OutputString() as error:
        buffer = _unlocked("LLVMPY_TargetMachineEmitToMemory")(machine, module, 1, error)
    if not buffer:
        return None
    code = ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
    return code


_idle_machines: defaultdict[Target, list[Any]] = defaultdict(list)
_latest_threads: deque[Thread] = deque()


@cache
def _most_threads() -> int:
    """More than the processors, since each spends some of its time waiting for the GIL."""
    return min(2 * usable_cpus(), _MOST_THREADS)


class ObjectFile:
    """Of the function `name`. LLVM makes it on another thread, so the caller can write the next function meanwhile."""

    def __init__(self, name: str, target: Target, source: Callable[[], str], simplify: bool = False) -> None:
        self.name, self._code = name, _disk().get(name)
        self._thread: Thread | None = None
        if self._code is None:
            # A context of its own, also since a context keeps every constant it has seen.
            context = llvm.create_context()
            module = llvm.parse_assembly(f'target triple = "{target.triple}"\n{source()}', context)
            try:
                machine = _idle_machines[target].pop()
            except IndexError:
                machine = target_machine(target)
            if simplify:
                _simplify(module, machine)
            self._thread = Thread(target=self._emit, args=(target, machine, context, module))
            self._thread.start()
            _latest_threads.append(self._thread)
            if len(_latest_threads) >= _most_threads():
                _latest_threads.popleft().join()

    def _emit(self, target: Target, machine: Any, context: Any, module: Any) -> None:
        with context, module:
            self._code = _object_code(machine, module)
        _idle_machines[target].append(machine)
        if self._code is not None:
            _disk().put(self.name, self._code)

    def code(self) -> bytes:
        if self._thread:
            self._thread.join()
        if self._code is None:
            raise BackendError(f"LLVM could not compile {self.name}")
        return self._code


def _simplify(module: Any, machine: Any) -> None:
    """Translated Python keeps its variables in memory. Kernels are written as they are meant to run."""
    passes = llvm.create_new_module_pass_manager()
    for name in ("always_inliner", "sroa", "simplify_cfg", "instruction_combine", "jump_threading", "simplify_cfg"):
        getattr(passes, f"add_{name}_pass")()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))


@lru_cache(maxsize=4096)
def kernel_object(kernel: Kernel, target: Target) -> ObjectFile:
    name = _name(type(kernel).__name__, f"{target} {kernel!r}")
    return ObjectFile(name, target, lambda: kernel.source(target, name))


@cache
def runtime_object(triple: str) -> ObjectFile:
    """It needs no vectors, so all the targets of a system share it."""
    target = TARGETS["generic"].on(triple)

    def source() -> str:
        from neurun_acl_neon.codegen.translator import translate
        from neurun_acl_neon.native import dispatch, expansion, layout

        entries = expansion.expand, layout.relocate, dispatch.run, dispatch.resume, dispatch.run_on_arrays
        return translate([*entries, dispatch.serve], target.architecture)

    return ObjectFile(_name("runtime", triple), target, source, simplify=True)


def _name(stem: str, description: str) -> str:
    return f"{stem}_{hashlib.sha256(f'{_generator_version()} {description}'.encode()).hexdigest()[:40]}"


@cache
def _generator_version() -> str:
    """Changes with anything that could change the code."""
    package = Path(__file__).parents[1]
    folders = [package / "codegen", package / "kernels", package / "native", Path(formulas.__file__).parent]
    sources = [package / "program_format.py", *(path for folder in folders for path in sorted(folder.glob("*.py")))]
    return f"{hashlib.sha256(b''.join(path.read_bytes() for path in sources)).hexdigest()} {llvmlite.__version__}"


@cache
def _disk() -> DiskCache:
    return DiskCache("acl_neon")
