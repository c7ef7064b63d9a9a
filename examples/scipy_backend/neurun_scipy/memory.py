"""SciPy's filters work on whole planes, so this backend keeps each channel of an image in one piece."""

from dataclasses import dataclass

import numpy as np

from neurun.plugin import Array, Memory, TensorType


@dataclass(frozen=True)
class Planes:
    """A tensor of rank 4 as [batch, channel, row, column]; any other as it is."""

    data: Array


def _channels_first(array: Array) -> Array:
    return array.transpose(0, 3, 1, 2) if array.ndim == 4 else array


class PlanarMemory(Memory[Planes]):
    def allocate(self, type: TensorType) -> Planes:
        return Planes(np.empty_like(_channels_first(np.empty(type.shape, type.dtype)), order="C"))

    def upload(self, array: Array, buffer: Planes) -> None:
        buffer.data[...] = _channels_first(array)

    def download(self, buffer: Planes, array: Array) -> None:
        _channels_first(array)[...] = buffer.data
