"""A bounded cache of compiled things."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable
from typing import Generic, Protocol, TypeVar

from neurun.runtime.forking import CompileLock

_MOST_ITEMS = 256
_MOST_BYTES = 256 << 20
_ALWAYS_KEPT = 4


class Weighed(Protocol):
    @property
    def nbytes(self) -> int: ...


Item = TypeVar("Item", bound=Weighed)
T = TypeVar("T")


class Cache(Generic[Item]):
    """Drops the items used longest ago. A hit takes no lock, so it never waits for another thread's compilation."""

    def __init__(self, lock: CompileLock) -> None:
        self._lock = lock
        self._items: dict[Hashable, list[Item]] = {}
        self._last_used: dict[Item, int] = {}
        self._clock = itertools.count()

    def get(self, key: Hashable, make: Callable[[], Item]) -> Item:
        return self.find(key, lambda item: item, make)

    def find(self, key: Hashable, use: Callable[[Item], T | None], make: Callable[[], Item]) -> T:
        """What `use` makes of the first item under this key for which that is not None. `make` gives such an item."""
        found = self._search(key, use)
        if found is None:
            with self._lock:
                if (found := self._search(key, use)) is None:
                    self._add(key, make())
                    found = self._search(key, use)
        assert found is not None
        return found

    def _search(self, key: Hashable, use: Callable[[Item], T | None]) -> T | None:
        for item in self._items.get(key, ()):
            if (found := use(item)) is not None:
                self._last_used[item] = next(self._clock)
                return found
        return None

    def _add(self, key: Hashable, new: Item) -> None:
        times = self._last_used.copy()
        entries = [(old_key, old) for old_key, items in self._items.items() for old in items]
        kept, nbytes = [(key, new)], new.nbytes
        for old_key, old in sorted(entries, key=lambda entry: -times.get(entry[1], 0)):
            nbytes += old.nbytes
            if len(kept) >= _MOST_ITEMS or (len(kept) >= _ALWAYS_KEPT and nbytes > _MOST_BYTES):
                break
            kept.append((old_key, old))
        items: dict[Hashable, list[Item]] = {}
        for kept_key, item in kept:
            items.setdefault(kept_key, []).append(item)
        self._items, self._last_used = items, {item: times.get(item, 0) for _, item in kept}
