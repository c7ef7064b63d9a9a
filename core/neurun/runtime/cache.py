"""A bounded cache of compiled things."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable
from typing import Generic, Protocol, TypeVar

from neurun.runtime.forking import compiling

_MOST_ITEMS = 256
_MOST_BYTES = 256 << 20
_ALWAYS_KEPT = 4


class Weighed(Protocol):
    @property
    def nbytes(self) -> int: ...


Item = TypeVar("Item", bound=Weighed)


class Cache(Generic[Item]):
    """Drops the items used longest ago. A hit takes no lock, so it never waits for another thread's compilation."""

    def __init__(self) -> None:
        self._items: dict[Hashable, Item] = {}
        self._last_used: dict[Item, int] = {}
        self._clock = itertools.count()

    def get(self, key: Hashable, make: Callable[[], Item]) -> Item:
        item = self._items.get(key)
        if item is None:
            with compiling():
                item = self._items.get(key) or self._add(key, make())
        self._last_used[item] = next(self._clock)
        return item

    def _add(self, key: Hashable, new: Item) -> Item:
        times = self._last_used.copy()
        kept, nbytes = {key: new}, new.nbytes
        for old_key, old in sorted(self._items.items(), key=lambda pair: -times.get(pair[1], 0)):
            nbytes += old.nbytes
            if len(kept) >= _MOST_ITEMS or (len(kept) >= _ALWAYS_KEPT and nbytes > _MOST_BYTES):
                break
            kept[old_key] = old
        self._items, self._last_used = kept, {item: times.get(item, 0) for item in kept.values()}
        return new
