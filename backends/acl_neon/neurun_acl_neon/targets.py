"""Instruction sets. A target holds all that the compiler knows of a machine, so any target compiles anywhere."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

TargetName = Literal[
    "amx", "avx512_amd", "avx512_bf16", "avx512_vbmi", "avx512", "avx512bw", "avx2_vnni", "avx2",
    "neon_i8mm", "neon_dot", "neon", "generic",
]  # fmt: skip


class Arithmetic(NamedTuple):
    """A multiply-add instruction: each lane of `total` takes `depth` products. Kinds are NumPy type codes."""

    activation: str
    weight: str
    total: str
    depth: int = 1


FLOAT = Arithmetic("f4", "f4", "f4")
DOUBLE = Arithmetic("f8", "f8", "f8")
INT32 = Arithmetic("i4", "i4", "i4")
# What Arm makes of bytes without a dot product. No weight may be -128.
BYTE_PAIRS = Arithmetic("i1", "i1", "i4", 2)
# NumPy has no bfloat16, so its bits are held as uint16.
BFLOAT16 = Arithmetic("u2", "u2", "f4", 2)
FLOAT16 = Arithmetic("f2", "f2", "f4")
# Each precision, and the features of which a target needs one.
_NARROW_FLOATS = {"bfloat16": (BFLOAT16, ("avx512bf16", "bf16")), "float16": (FLOAT16, ("fullfp16",))}


@dataclass(frozen=True)
class Target:
    name: TargetName
    family: Literal["x86", "arm", "any"]
    cpu: str
    features: tuple[str, ...]  # as LLVM names them, with _ for -
    vector_bytes: int
    registers: int
    byte_dot: Arithmetic | None = None
    short_dot: Arithmetic = Arithmetic("i2", "i2", "i4")  # noqa: RUF009
    # Without the features for it, AMX is spelled out with vectors. That is slow, and is for tests.
    has_amx: bool = False
    triple: str = ""
    # Of the second-level cache. It decides how work is cut up, but never a kernel's code or a result.
    cache_bytes: int = field(default=512 << 10, repr=False)
    # Whether some cores are slower than others, which also decides only how work is cut up.
    has_unequal_cores: bool = field(default=False, repr=False)
    # What float32 products may be narrowed to. A kernel states its own arithmetic.
    narrow_floats: Arithmetic | None = field(default=None, repr=False)

    def at_precision(self, precision: str) -> Target:
        """It stays as it is where it has no instructions for `precision`."""
        arithmetic, features = _NARROW_FLOATS.get(precision, (None, ()))
        return replace(self, narrow_floats=arithmetic if set(features) & set(self.features) else None)

    def describe(self, precision: str) -> str:
        if precision == "float32":
            return self.name
        if self.at_precision(precision).narrow_floats:
            return f"{self.name}, with {precision} products"
        return f"{self.name}, which has no {precision} instructions, so float32 runs"

    def on(self, triple: str) -> Target:
        return replace(self, triple=triple)

    @property
    def architecture(self) -> str:
        return self.triple.partition("-")[0]

    @property
    def panel_bytes(self) -> int:
        """The weights that stay in cache while pixels pass, beside those that are being prefetched.

        On AMX, smaller panels measure quicker.
        """
        return self.cache_bytes // (6 if self.has_amx else 3)

    @property
    def lanes(self) -> int:
        """Of 32 bits."""
        return self.vector_bytes // 4

    @property
    def has_masks(self) -> bool:
        return "avx512f" in self.features

    @property
    def has_separate_adders(self) -> bool:
        """Whether floats are added without taking a multiplier's turn. Only AMD's processors have SSE4a."""
        return "sse4a" in self.features

    @property
    def multiplies_by_lane(self) -> bool:
        """Whether a multiply-add can take one lane of a register as its factor."""
        return self.family == "arm"


_PAIRS = Arithmetic("i2", "i2", "i4", 2)
_VNNI = Arithmetic("u1", "i1", "i4", 4)
_SIGNED_DOT = Arithmetic("i1", "i1", "i4", 4)
_NEON_DOT = ("neon", "dotprod", "fullfp16")
_AVX2 = ("avx2", "fma", "f16c", "bmi2")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")
_VBMI = (*_AVX512, "avx512vnni", "avx512vbmi")
_AMX = ("amx_int8", "amx_bf16", "amx_tile")

# Best first.
TARGETS = {
    target.name: target.on(f"{'aarch64' if target.family == 'arm' else 'x86_64'}-unknown-linux-gnu")
    for target in (
        Target("amx", "x86", "x86-64-v4", (*_VBMI, "avx512bf16", *_AMX), 64, 32, _VNNI, _PAIRS, has_amx=True),
        Target("avx512_amd", "x86", "x86-64-v4", (*_VBMI, "avx512bf16", "sse4a"), 64, 32, _VNNI, _PAIRS),
        Target("avx512_bf16", "x86", "x86-64-v4", (*_VBMI, "avx512bf16"), 64, 32, _VNNI, _PAIRS),
        Target("avx512_vbmi", "x86", "x86-64-v4", _VBMI, 64, 32, _VNNI, _PAIRS),
        Target("avx512", "x86", "x86-64-v4", (*_AVX512, "avx512vnni"), 64, 32, _VNNI, _PAIRS),
        Target("avx512bw", "x86", "x86-64-v4", _AVX512, 64, 32, None, _PAIRS),
        Target("avx2_vnni", "x86", "x86-64-v3", (*_AVX2, "avxvnni"), 32, 16, _VNNI, _PAIRS),
        Target("avx2", "x86", "x86-64-v3", _AVX2, 32, 16, None, _PAIRS),
        Target("neon_i8mm", "arm", "generic", (*_NEON_DOT, "i8mm", "bf16"), 16, 32, _SIGNED_DOT),
        Target("neon_dot", "arm", "generic", _NEON_DOT, 16, 32, _SIGNED_DOT),
        Target("neon", "arm", "generic", ("neon",), 16, 32),
        Target("generic", "any", "", (), 16, 16),
    )
}
