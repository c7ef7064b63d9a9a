"""Telling files apart and matching them with a model's inputs."""

from __future__ import annotations

import os
import re
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np

from neurun.errors import InputError
from neurun.inputs.metadata import Metadata
from neurun.inputs.preprocessing import Preprocessing, combine
from neurun.inputs.wording import picture_in_words, sound_in_words
from neurun.ir.types import Array
from neurun.runtime.interface import TensorInfo
from neurun.runtime.messages import quoted

Source = str | os.PathLike[str]

ARRAY_SUFFIXES = {".npy", ".npz"}
PICTURE_SUFFIXES = {
    ".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".pgm", ".ppm", ".tif", ".tiff", ".webp", ".avif", ".jp2",
}  # fmt: skip
SOUND_SUFFIXES = {".wav", ".aif", ".aiff", ".flac", ".ogg", ".mp3"}
SUFFIXES = ARRAY_SUFFIXES | PICTURE_SUFFIXES | SOUND_SUFFIXES
"""Of the files that are taken from a folder."""

_NPY, _NPZ = b"\x93NUMPY", b"PK"
_SOUND = re.compile(rb"(RIFF|RIFX|RF64)....WAVE|FORM....AIF|fLaC|OggS|ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]", re.DOTALL)


def read_inputs(
    paths: Sequence[Source],
    inputs: Sequence[TensorInfo],
    preprocessing: Preprocessing | None = None,
    metadata: Metadata | None = None,
) -> dict[str, Array]:
    """What `Session.run` takes, from files in the order of the inputs, from `NAME=FILE`, or from a .npz of them all.

    `metadata` decides whatever `preprocessing` leaves open.
    Of a sound that is longer than its input, this gives the first window; `read_runs` gives them all.
    """
    return read_runs(paths, inputs, preprocessing, metadata)[0]


def read_runs(
    paths: Sequence[Source],
    inputs: Sequence[TensorInfo],
    preprocessing: Preprocessing | None = None,
    metadata: Metadata | None = None,
) -> list[dict[str, Array]]:
    """Like `read_inputs`, with one set of inputs for each window of a long sound."""
    return InputReader(preprocessing or Preprocessing(), metadata or Metadata()).read(paths, inputs)


@dataclass
class InputReader:
    """Notes by input name what it `applied`, in words, and where it found `pictures`."""

    chosen: Preprocessing
    metadata: Metadata
    applied: dict[str, str] = field(default_factory=dict)
    pictures: dict[str, Path] = field(default_factory=dict)

    def read(self, paths: Sequence[Source], inputs: Sequence[TensorInfo]) -> list[dict[str, Array]]:
        waiting = {info.name: info for info in inputs}
        expected = f"the model takes {quoted(waiting) or 'no input'}"
        windows: dict[str, list[Array]] = {}
        sources = [split_name(path, inputs) for path in paths]
        for name, path in sorted(sources, key=lambda source: source[0] is None):
            candidates = [info for info in waiting.values() if name in (None, info.name)]
            if not candidates:
                raise InputError(f"no input is left for {str(path)!r}", expected)
            windows |= self._read_file(path, candidates)
            waiting = {key: info for key, info in waiting.items() if key not in windows}
        if waiting:
            given = quoted(map(os.fspath, paths)) or "no file"
            raise InputError(f"given {given}, nothing fills {quoted(waiting)}", f"{expected}: give a file for each")
        counts = {len(arrays) for arrays in windows.values()} - {1}
        if len(counts) > 1:
            raise InputError("the sounds differ in length", "cut them to the same length")
        return [
            {info.name: windows[info.name][run % len(windows[info.name])] for info in inputs}
            for run in range(max(counts, default=1))
        ]

    def _read_file(self, path: Path, candidates: Sequence[TensorInfo]) -> dict[str, list[Array]]:
        """An archive may fill any of the candidates; another file fills the first."""
        info = candidates[0]
        try:
            with path.open("rb") as file:
                start = file.peek()[:12]
                if not start:
                    raise InputError("it is empty")
                if start.startswith((_NPY, _NPZ)):
                    return {name: [array] for name, array in _read_arrays(file, [c.name for c in candidates]).items()}
                if _SOUND.match(start):
                    return {info.name: self._read_sound(file, info)}
                self.pictures[info.name] = path
                return {info.name: [self._read_picture(file, info)]}
        except OSError as error:
            raise InputError(f"cannot read {str(path)!r}: {error.strerror or error}", "check the path") from None
        except MemoryError:
            raise InputError(f"{str(path)!r} is too large for this machine's memory, or damaged") from None
        except InputError as error:
            error.locate(repr(str(path)))
            raise

    def _read_sound(self, file: BinaryIO, info: TensorInfo) -> list[Array]:
        from neurun.inputs.sounds import read_sound

        stated = self.metadata.preprocessing_for(info.name)
        self.applied[info.name] = sound_in_words(info, self.chosen, stated)
        return read_sound(file, info, combine(self.chosen, stated, info))

    def _read_picture(self, file: BinaryIO, info: TensorInfo) -> Array:
        from neurun.inputs.images import picture_axes, read_image

        stated = self.metadata.preprocessing_for(info.name)
        used = combine(self.chosen, stated, info)
        array = read_image(file, info, used)
        self.applied[info.name] = picture_in_words(info, self.chosen, stated, picture_axes(info, used).get("C") or 1)
        return array


def split_name(source: Source, inputs: Sequence[TensorInfo]) -> tuple[str | None, Path]:
    """The input that `NAME=FILE` names, if any, and the file."""
    if not isinstance(source, str) or "=" not in source or os.path.exists(source):
        return None, Path(source)
    for info in inputs:
        if source.startswith(f"{info.name}="):
            return info.name, Path(source.removeprefix(f"{info.name}="))
    names = quoted(info.name for info in inputs)
    raise InputError(f"{source!r} is not a file and names no input", f"the model takes {names}")


def _read_arrays(file: BinaryIO, names: Sequence[str]) -> dict[str, Array]:
    try:
        loaded = np.load(file, allow_pickle=False)
        arrays: dict[str, Any] = {names[0]: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, TokenError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"NumPy cannot load it: {error}", "save plain arrays with numpy.save or savez") from None
    if not arrays or not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise InputError("it is a zip archive, but not one of arrays", "unpack it")
    if arrays.keys() <= set(names):
        return arrays
    if list(arrays) == [f"arr_{index}" for index in range(len(names))]:
        return dict(zip(names, arrays.values(), strict=True))
    raise InputError(f"it holds {quoted(arrays)}", f"name its arrays {quoted(names)}")
