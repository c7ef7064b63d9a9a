"""What a model expects of a picture or a sound, beyond what its input's type says."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Literal

import numpy as np

from neurun.errors import InputError
from neurun.ir.types import Array, integer_range
from neurun.runtime.interface import TensorInfo, shape_text

Layout = Literal["NHWC", "NCHW"]
Interpolation = Literal["nearest", "box", "bilinear", "hamming", "bicubic", "lanczos"]

ANY_TENSOR = "*"
USUAL_SAMPLE_RATE = 16_000
SAMPLE_RATES = range(100, 768_001)
_SIDES = range(1, 8193)

NORMALISATIONS = {
    "-1..1": ((127.5,), (127.5,)),
    "0..1": ((0.0,), (255.0,)),
    "0..255": ((0.0,), (1.0,)),
    "imagenet": ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
}
"""The mean and std of the usual choices."""


@dataclass(frozen=True)
class Preprocessing:
    """A field that is None is left to the model's metadata.

    Args:
        mean, std: a pixel from 0 to 255 becomes (pixel - mean) / std. Each holds one number, or one for each channel.
        bgr: whether blue comes first.
        layout: where the input's shape allows both.
        sample_rate: what a sound is resampled to.
        channels: of a picture, where the input's shape leaves them free; or of a sound.
        resize: a picture's height and width, or the length of its shorter side.
        longest_side: a bound on the longer side, where `resize` gives the shorter one.
        crop: the height and width that are then cut from its middle.
        interpolation: how it is resized.
        standardize: whether a sound is brought to mean 0 and variance 1.
    """

    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    bgr: bool | None = None
    layout: Layout | None = None
    sample_rate: int | None = None
    channels: int | None = None
    resize: tuple[int, int] | int | None = None
    longest_side: int | None = None
    crop: tuple[int, int] | None = None
    interpolation: Interpolation | None = None
    standardize: bool | None = None

    def __post_init__(self) -> None:
        if not all(map(math.isfinite, [*(self.mean or ()), *(self.std or ())])) or 0 in (self.std or ()):
            raise InputError(f"cannot scale by mean {self.mean} and std {self.std}", "use finite, non-zero values")
        if any(0 < std < 1 for std in self.std or ()):
            raise InputError(f"std {self.std} seems meant for pixels from 0 to 1", "multiply mean and std by 255")
        bounds = {"sample_rate": SAMPLE_RATES, "resize": _SIDES, "longest_side": _SIDES, "crop": _SIDES}
        for name, allowed in bounds.items():
            given = getattr(self, name)
            numbers = given if isinstance(given, tuple) else () if given is None else (given,)
            if not all(isinstance(number, Integral) and int(number) in allowed for number in numbers):
                raise InputError(f"{name} must be whole and from {allowed[0]} to {allowed[-1]:,}, not {given!r}")

    @property
    def scaling(self) -> tuple[tuple[float, ...], tuple[float, ...]] | None:
        """The mean and std, if either is given."""
        return (self.mean or (0.0,), self.std or (1.0,)) if self.mean or self.std else None

    def settings(self) -> dict[str, Any]:
        """The fields that are not None."""
        return {name: value for name, value in vars(self).items() if value is not None}


def combine(chosen: Preprocessing, stated: Preprocessing, info: TensorInfo) -> Preprocessing:
    """What the user chose for an input, and otherwise what the model states. Mean and std go together."""
    if chosen.scaling or _takes_pixels_as_they_are(info, stated):
        stated = replace(stated, mean=None, std=None)
    return replace(stated, **chosen.settings())


def needs_scaling(info: TensorInfo) -> bool:
    """Whether the input holds real numbers, whose range only the model's training decides."""
    return info.dtype.kind == "f" or (info.dtype.itemsize > 1 and info.quantization is not None)


def require_scaling(info: TensorInfo, preprocessing: Preprocessing) -> None:
    if needs_scaling(info) and not preprocessing.scaling:
        raise InputError(
            f"{describe(info)}, and the model does not state how its pixels were scaled in training",
            f"choose with --normalize ({', '.join(NORMALISATIONS)}), or with --mean and --std of `neurun run`; "
            "from Python, pass metadata=read_metadata(model) or Preprocessing(mean, std)",
        )


def unscaled(pixels: Array, info: TensorInfo) -> Array:
    """For an input of integers. The 256 levels fill the range of an 8-bit one."""
    return (pixels ^ 0x80).view(np.int8) if info.dtype == np.int8 else pixels.astype(info.dtype)


def scaled(pixels: Array, info: TensorInfo, scaling: tuple[tuple[float, ...], tuple[float, ...]]) -> Array:
    mean, std = scaling
    if not {len(mean), len(std)} <= {1, pixels.shape[-1]}:
        raise InputError(f"{len(mean)} means and {len(std)} deviations do not fit {pixels.shape[-1]} channels")
    with np.errstate(over="ignore"):
        return stored((pixels - np.array(mean, np.float32)) / np.array(std, np.float32), info)


def _takes_pixels_as_they_are(info: TensorInfo, stated: Preprocessing) -> bool:
    """An 8-bit model states the scaling of its float original, and is mostly quantized so as to undo it.

    Scaling and quantizing would then only add rounding errors. Plain integers cannot hold a scaled pixel at all.
    """
    if needs_scaling(info) or not stated.scaling:
        return False
    if info.quantization is None:
        return True
    levels = np.arange(256, dtype=np.uint8)[:, None].repeat(max(map(len, stated.scaling)), axis=1)
    with suppress(InputError):  # It is raised again if a picture is given.
        return bool(np.abs(scaled(levels, info, stated.scaling).astype(int) - unscaled(levels, info)).max() <= 1)
    return False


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
