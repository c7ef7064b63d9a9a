"""Weights that a session holds as constants, and noticing when PyTorch's tensors no longer match them.

A tensor's version counter misses writes through `.data`, and reading every weight would double the time of a call.
So each storage is marked copy-on-write, with no second owner. PyTorch clears the mark, and copies nothing, whenever
it hands out a pointer for writing. Only a weight without the mark has to be compared.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch

from neurun_torch.fallback import LOGGER
from neurun_torch.tensors import snapshot

_is_marked, _address = torch._C._is_cow_tensor, torch._C._data_address  # type: ignore[attr-defined]
# Sessions may share a weight. When one renews a mark, the storage gets the next tick, which tells the others that the
# mark had been cleared. While the latest tick stays the same, they need not look.
_TICKS, _latest_tick = itertools.count(), -1
_MARKED_AT = "_neurun_marked_at"


class FrozenWeights:
    """`constants` are copies of the inputs at `positions`, each under its permutation in `orders`."""

    def __init__(self, inputs: Sequence[Any], positions: Sequence[int], orders: Sequence[Any]) -> None:
        self.positions, self._orders = positions, orders
        self._seen = {position: _watch(inputs[position]) for position in positions}
        self.constants = {position: snapshot(self._permuted(inputs, position)) for position in positions}
        self._addresses: list[int] = []
        self._tick: int | None = None

    def changed(self, inputs: Sequence[Any]) -> set[int]:
        """The positions of the weights whose contents differ from the constants."""
        tensors = list(map(inputs.__getitem__, self.positions))
        if (
            self._tick == _latest_tick
            and all(map(_is_marked, tensors))
            and list(map(_address, tensors)) == self._addresses
        ):
            return set()
        changed, self._tick = set(), _latest_tick
        for position, (storage, address, tick) in self._seen.items():
            tensor = inputs[position]
            if _is_marked(tensor) and _address(tensor) == address and getattr(storage, _MARKED_AT, None) == tick:
                continue
            if not _has_contents(self._permuted(inputs, position), self.constants[position].known()):
                changed.add(position)
            self._seen[position] = _watch(tensor)
        self._addresses = [address for _, address, _ in self._seen.values()]
        return changed

    def _permuted(self, inputs: Sequence[Any], position: int) -> Any:
        return inputs[position].permute(self._orders[position]) if self._orders[position] else inputs[position]


def _watch(tensor: torch.Tensor) -> tuple[torch.UntypedStorage, int, int]:
    """Holding the storage keeps its address from going to another."""
    global _latest_tick
    storage = tensor.untyped_storage()
    if not storage.resizable() or storage.is_shared():
        _report_unwatched()
        return storage, 0, -1
    if not _is_marked(tensor) or not hasattr(storage, _MARKED_AT):
        torch._lazy_clone(tensor.detach())
        _latest_tick = next(_TICKS)
        setattr(storage, _MARKED_AT, _latest_tick)
    return storage, _address(tensor), getattr(storage, _MARKED_AT)


@cache
def _report_unwatched() -> None:
    LOGGER.warning(
        "some weights share memory with NumPy, a file or another process, so each call must compare them; "
        "for speed, compile copy.deepcopy(module)"
    )


def _has_contents(tensor: torch.Tensor, array: Any) -> bool:
    """Bit for bit, so that NaN equals itself."""
    bits = f"u{array.itemsize}"
    return np.array_equal(np.from_dlpack(tensor.detach()).view(bits), array.view(bits))
