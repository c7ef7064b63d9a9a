"""The checks that a run repeats when its arrays are just like the previous run's. Each call and loop counts here."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from numpy import empty, may_share_memory, ndarray

from neurun.ir.types import Array, DType, Shape
from neurun.runtime.tensors import READABLE, Tensors, require_room

Slot = tuple[str, Shape, DType]

WRITABLE = READABLE | 0x400
"""With NumPy's flag for writeable."""


def ready_arrays(given: Tensors, slots: Sequence[Slot], flags: int) -> Sequence[Array] | None:
    """The arrays in order, if backends can use every one as it is."""
    kind = type(given)
    if kind is ndarray:
        given = (given,)
    elif kind is not list and kind is not tuple and kind is not dict:
        return None
    if len(given) != len(slots):
        return None
    arrays: list[Array] = []
    for name, shape, dtype in slots:
        array = given.get(name) if kind is dict else given[len(arrays)]
        if type(array) is not ndarray or array.shape != shape or array.dtype != dtype:
            return None
        if array.flags.num & flags != flags:
            return None
        arrays.append(array)
    return arrays


def ready_outputs(given: Tensors, slots: Sequence[Slot], inputs: Sequence[Array]) -> dict[str, Array] | None:
    """The arrays by name, if backends can write straight into every one."""
    arrays = ready_arrays(given, slots, WRITABLE)
    if arrays is None:
        return None
    outputs: dict[str, Array] = {}
    for array in arrays:
        for other in (*inputs, *outputs.values()):
            if may_share_memory(array, other):
                return None
        outputs[slots[len(outputs)][0]] = array
    return outputs


def destinations(slots: Sequence[Slot], targets: Mapping[str, Array], inputs: Sequence[Array]) -> dict[str, Array]:
    """Those of the caller's arrays that backends can write straight into, and new ones for the other outputs."""
    outputs: dict[str, Array] = {}
    for slot in slots:
        name, shape, dtype = slot
        if name in targets:
            require_room(targets[name], name, shape)
        outputs |= ready_outputs(targets.get(name), [slot], [*inputs, *outputs.values()]) or {name: empty(shape, dtype)}
    return outputs
