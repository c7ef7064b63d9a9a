"""Instruction sets. Kernels ask a target for its width, registers and dot instructions, and nothing else."""

from __future__ import annotations

import platform
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple

from neurun.errors import BackendError

TargetName = Literal["avx512_vbmi", "avx512", "avx2_vnni", "avx2", "neon_dot", "neon", "generic"]


class Arithmetic(NamedTuple):
    """A multiply-add instruction: each lane of `total` takes `depth` products. Kinds are NumPy type codes."""

    activation: str
    weight: str
    total: str
    depth: int = 1


FLOAT = Arithmetic("f4", "f4", "f4")
DOUBLE = Arithmetic("f8", "f8", "f8")
INT32 = Arithmetic("i4", "i4", "i4")


@dataclass(frozen=True)
class Target:
    name: TargetName
    family: Literal["x86", "arm", "any"]
    cpu: str
    features: tuple[str, ...]
    vector_bytes: int
    registers: int
    byte_dot: Arithmetic | None = None
    short_dot: Arithmetic = Arithmetic("i2", "i2", "i4")  # noqa: RUF009

    @property
    def lanes(self) -> int:
        """Of 32 bits."""
        return self.vector_bytes // 4

    @property
    def has_masks(self) -> bool:
        return "avx512f" in self.features

    @property
    def multiplies_by_lane(self) -> bool:
        """Whether a multiply-add can take one lane of a register as its factor."""
        return self.family == "arm"


_PAIRS = Arithmetic("i2", "i2", "i4", 2)
_VNNI = Arithmetic("u1", "i1", "i4", 4)
_AVX2 = ("avx2", "fma", "f16c", "bmi2")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vnni")

# Best first.
TARGETS = {
    target.name: target
    for target in (
        Target("avx512_vbmi", "x86", "x86-64-v4", (*_AVX512, "avx512vbmi"), 64, 32, _VNNI, _PAIRS),
        Target("avx512", "x86", "x86-64-v4", _AVX512, 64, 32, _VNNI, _PAIRS),
        Target("avx2_vnni", "x86", "x86-64-v3", (*_AVX2, "avxvnni"), 32, 16, _VNNI, _PAIRS),
        Target("avx2", "x86", "x86-64-v3", _AVX2, 32, 16, None, _PAIRS),
        Target("neon_dot", "arm", "generic", ("neon", "dotprod"), 16, 32, Arithmetic("i1", "i1", "i4", 4)),
        Target("neon", "arm", "generic", ("neon",), 16, 32),
        Target("generic", "any", "", (), 16, 16),
    )
}


@cache
def _host_features() -> frozenset[str]:
    if platform.machine().lower() in ("aarch64", "arm64"):
        # LLVM goes by /proc/cpuinfo, which emulators and some systems lack; NumPy asks the kernel.
        from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

        return frozenset(["neon", "dotprod"] if __cpu_features__.get("ASIMDDP") else ["neon"])
    from llvmlite import binding

    return frozenset(name for name, present in binding.get_host_cpu_features().items() if present)


def runnable_targets() -> list[Target]:
    return [target for target in TARGETS.values() if _host_features().issuperset(target.features)]


def choose_target(name: TargetName | None) -> Target:
    runnable = runnable_targets()
    if name is None:
        return runnable[0]
    if TARGETS[name] not in runnable:
        names = ", ".join(target.name for target in runnable)
        raise BackendError(f"this processor cannot run the target {name}", remedy=f"choose from {names}")
    return TARGETS[name]
