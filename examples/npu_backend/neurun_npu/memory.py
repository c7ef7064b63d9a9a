"""The chip's memory. Every tensor lies in it as [batch, channel, row, column]."""

import numpy as np

from neurun.plugin import Array, Memory, MemoryPlan, Shape, TensorType, Value
from neurun_npu.chip import Planes, planes_at


def planar_shape(shape: Shape) -> Shape:
    """A tensor of lower rank is an image whose leading sizes are 1."""
    batch, rows, columns, channels = (1, 1, 1, 1, *shape)[-4:]
    return batch, channels, rows, columns


def to_planes(array: Array) -> Planes:
    return array.reshape((1, 1, 1, 1, *array.shape)[-4:]).transpose(0, 3, 1, 2)


class ChipMemory(Memory[Planes]):
    def allocate(self, type: TensorType) -> Planes:
        return np.empty(planar_shape(type.shape), np.int8)

    def allocate_plan(self, plan: MemoryPlan[Value]) -> dict[Value, Planes]:
        """One allocation for all the values at the borders of partitions, at offsets that reuse space."""
        arena = np.empty(plan.size, np.int8)
        return {value: planes_at(arena, offset, planar_shape(value.shape)) for value, offset in plan.offsets.items()}

    def upload(self, array: Array, buffer: Planes) -> None:
        buffer[...] = to_planes(array)

    def download(self, buffer: Planes, array: Array) -> None:
        array[...] = buffer.transpose(0, 2, 3, 1).reshape(array.shape)
