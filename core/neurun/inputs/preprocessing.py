"""What a model expects of a picture or a sound, beyond what its input's type says."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from neurun.errors import InputError
from neurun.ir.types import Array, integer_range
from neurun.runtime.interface import TensorInfo, shape_text

Layout = Literal["NHWC", "NCHW"]


@dataclass(frozen=True)
class Preprocessing:
    """A pixel from 0 to 255 becomes (pixel - mean) / std; each holds one number, or one for each channel.

    With neither given, pixels fill the range of an 8-bit input, and run from -1 to 1 for a float one.
    """

    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    bgr: bool = False
    layout: Layout | None = None
    sample_rate: int = 16_000

    def __post_init__(self) -> None:
        if not all(map(math.isfinite, [*(self.mean or ()), *(self.std or ())])) or 0 in (self.std or ()):
            raise InputError(f"cannot scale by mean {self.mean} and std {self.std}", "use finite, non-zero values")
        if any(0 < std < 1 for std in self.std or ()):
            raise InputError(f"std {self.std} seems meant for pixels from 0 to 1", "multiply mean and std by 255")


def stored(real: Array, info: TensorInfo) -> Array:
    """Real numbers in the type and quantization of an input."""
    if info.dtype.kind == "f":
        return real.astype(info.dtype, order="C")
    if info.quantization:
        real = real / np.float32(info.quantization.scale) + info.quantization.zero_point
    return np.asarray(np.clip(np.rint(real), *integer_range(info.dtype)), info.dtype, order="C")


def wanted_shape(info: TensorInfo) -> tuple[int | None, ...]:
    """None where the file decides. A converter writes 1 as the usual size of a dimension that has none."""
    sizes = zip(info.shape or (), info.signature or info.shape or (), strict=True)
    return tuple(None if usual == 1 and fixed is None else usual for usual, fixed in sizes)


def describe(info: TensorInfo) -> str:
    return f"input {info.name!r} is {info.dtype}{shape_text(info.signature)}"
