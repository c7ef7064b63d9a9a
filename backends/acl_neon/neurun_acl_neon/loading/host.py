"""What this machine is: the targets that it runs, and the size of its cache."""

from __future__ import annotations

import ctypes
import platform
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

from neurun.errors import BackendError
from neurun_acl_neon.image import Code
from neurun_acl_neon.loading.system import MappedCode
from neurun_acl_neon.targets import TARGETS, Target, TargetName

_ARCHITECTURES = {"x86_64": "x86_64", "amd64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}
# NumPy's name for each of LLVM's features, where it is not the same in capitals.
_NUMPY_NAMES = {"fma": "FMA3", "bmi2": "AVX2", "neon": "ASIMD", "dotprod": "ASIMDDP"}
# push rbx; mov eax, 7; mov ecx, 1; cpuid; pop rbx; ret. NumPy does not tell of AVX-VNNI, which is bit 4 of the result.
_CPUID_LEAF_7_1 = Code(bytes.fromhex("53b807000000b9010000000fa25bc3"), {"cpuid": 0}, {})


@cache
def host_triple() -> str:
    """Code is always in ELF objects, for our own linker. The system decides only how functions are called."""
    machine = platform.machine().lower()
    if machine not in _ARCHITECTURES:
        raise BackendError(f"it generates code for x86-64 and 64-bit Arm, not for {machine}")
    return f"{_ARCHITECTURES[machine]}-{'pc-windows-elf' if sys.platform == 'win32' else 'unknown-linux-gnu'}"


@cache
def _has(feature: str) -> bool:
    from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

    if feature == "avxvnni" and _has("avx2"):
        code = MappedCode(_CPUID_LEAF_7_1)
        return bool(ctypes.CFUNCTYPE(ctypes.c_int)(code.addresses["cpuid"])() & 16)
    return bool(__cpu_features__.get(_NUMPY_NAMES.get(feature, feature.upper())))


def can_run(name: str, triple: str) -> bool:
    return triple == host_triple() and any(target.name == name for target in runnable_targets())


def _level_two_bytes() -> int | None:
    try:
        size = int(Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text().strip().rstrip("K")) << 10
    except (OSError, ValueError):
        return None
    # Larger ones are shared between cores.
    return min(max(size, 256 << 10), 2 << 20)


@cache
def runnable_targets() -> list[Target]:
    """Best first."""
    found = [target.on(host_triple()) for target in TARGETS.values() if all(map(_has, target.features))]
    return [replace(target, cache_bytes=_level_two_bytes() or target.cache_bytes) for target in found]


def choose_target(name: TargetName | None) -> Target:
    runnable = {target.name: target for target in runnable_targets()}
    if name is not None and name not in runnable:
        raise BackendError(f"this processor cannot run the target {name}", remedy=f"choose from {', '.join(runnable)}")
    return runnable[name or next(iter(runnable))]
