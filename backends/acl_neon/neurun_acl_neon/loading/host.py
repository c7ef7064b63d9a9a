"""What this machine is: the targets that it runs, the size of its cache, and whether its cores are alike."""

from __future__ import annotations

import ctypes
import os
import platform
import struct
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

from neurun.errors import BackendError
from neurun_acl_neon.image import Code
from neurun_acl_neon.loading.system import MappedCode, arm_capabilities, request_amx
from neurun_acl_neon.targets import TARGETS, Target, TargetName

_ARCHITECTURES = {"x86_64": "x86_64", "amd64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}
# NumPy's name for each of LLVM's features, where it is not the same in capitals.
_NUMPY_NAMES = {"fma": "FMA3", "bmi2": "AVX2", "neon": "ASIMD", "dotprod": "ASIMDDP", "fullfp16": "ASIMDHP"}
# What NumPy does not tell of. On x86: CPUID's leaf and subleaf, a register, and its bit. On Arm: a bit of AT_HWCAP2.
_CPUID_BITS = {
    "avxvnni": (7, 1, "eax", 4), "amx_bf16": (7, 0, "edx", 22), "amx_tile": (7, 0, "edx", 24),
    "amx_int8": (7, 0, "edx", 25), "sse4a": (0x80000001, 0, "ecx", 6), "hybrid": (7, 0, "edx", 15),
}  # fmt: skip
_HWCAP2_BITS = {"i8mm": 13, "bf16": 14}
_NEARLY_AS_FAST = 0.9


@cache
def host_triple() -> str:
    """Code is always in ELF objects, for our own linker. The system decides only how functions are called."""
    machine = platform.machine().lower()
    if machine not in _ARCHITECTURES:
        raise BackendError(f"it generates code for x86-64 and 64-bit Arm, not for {machine}")
    return f"{_ARCHITECTURES[machine]}-{'pc-windows-elf' if sys.platform == 'win32' else 'unknown-linux-gnu'}"


def _cpuid(leaf: int, subleaf: int, register: str) -> int:
    # push rbx; mov eax, leaf; mov ecx, subleaf; cpuid; mov eax, register; pop rbx; ret
    source = 0xC0 + 8 * ("eax", "ecx", "edx").index(register)
    data = struct.pack("<2sIsI3sB2s", b"\x53\xb8", leaf, b"\xb9", subleaf, b"\x0f\xa2\x89", source, b"\x5b\xc3")
    code = MappedCode(Code(data, {"cpuid": 0}, {}))
    return int(ctypes.CFUNCTYPE(ctypes.c_uint32)(code.addresses["cpuid"])())


@cache
def _has(feature: str) -> bool:
    from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

    if feature in _CPUID_BITS:
        leaf, subleaf, register, bit = _CPUID_BITS[feature]
        is_there = _has("avx2") and bool(_cpuid(leaf, subleaf, register) >> bit & 1)
        return is_there and (feature != "amx_tile" or request_amx())
    if feature in _HWCAP2_BITS:
        return _has("neon") and bool(arm_capabilities() >> _HWCAP2_BITS[feature] & 1)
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


def choose_cores(most: int, cpus: Path = Path("/sys/devices/system/cpu")) -> tuple[int, bool]:
    """How many threads pay, up to `most`, and whether they may meet cores of unequal speed.

    Linux rates the cores where they differ, and moves busy threads to the fastest. Threads wait for each other, so
    slower cores join only if all would be quicker even at their speed. Without ratings, Intel's processors still say
    that they are hybrid.
    """
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
    files = [cpus / f"cpu{number}/cpu_capacity" for number in allowed]
    speeds = sorted((int(file.read_text()) for file in files if file.exists()), reverse=True)[:most]
    if len(set(speeds)) < 2:
        return most, _has("hybrid")
    count = max(range(1, len(speeds) + 1), key=lambda count: count * speeds[count - 1])
    return count, speeds[count - 1] < _NEARLY_AS_FAST * speeds[0]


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
