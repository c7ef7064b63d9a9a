"""A recording as the waveform that a model takes."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import soundfile
import soxr

from neurun.errors import InputError
from neurun.inputs.preprocessing import Preprocessing, describe, stored, wanted_shape
from neurun.ir.types import Array
from neurun.runtime.interface import TensorInfo

_LOWEST_RATE = 100


def read_sound(path: Path, info: TensorInfo, preprocessing: Preprocessing) -> list[Array]:
    """Mono, from -1 to 1, cut into consecutive windows if the input's length is fixed.

    The last window is filled up with silence, or left out if it is not the only one and less than half full.
    """
    shape = wanted_shape(info)
    time = _time_axis(info)
    try:
        frames, rate = soundfile.read(bytes(path), dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise InputError(f"the sound cannot be decoded: {error.error_string}") from None
    if not len(frames) or rate < _LOWEST_RATE:
        raise InputError(f"the sound has {len(frames)} samples at {rate} Hz, so it is empty or damaged")
    wave = frames.mean(axis=1)
    if rate != preprocessing.sample_rate:
        wave = soxr.resample(wave, rate, preprocessing.sample_rate)
    if info.dtype == np.int16 and not info.quantization:
        wave = wave * 32768
    length = shape[time] or max(1, len(wave))
    count = max(1, (len(wave) + length // 2) // length)
    wave = np.pad(wave, (0, length))[: count * length]
    return list(stored(wave, info).reshape(count, *(length if axis == time else 1 for axis in range(len(shape)))))


def _time_axis(info: TensorInfo) -> int:
    shape = wanted_shape(info)
    long = [axis for axis, size in enumerate(shape) if size not in (1, None)]
    free = [axis for axis, size in enumerate(shape) if size is None]
    candidates = long or free[-1:]
    if len(candidates) != 1 or not (info.dtype.kind == "f" or info.dtype == np.int16):
        raise InputError(
            f"it is a sound, but {describe(info)}, which is no waveform",
            "compute the model's features and give them as a .npy file",
        )
    return candidates[0]
