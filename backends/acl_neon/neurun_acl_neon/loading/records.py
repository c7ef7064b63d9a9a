"""The native runtime's records, as Python sees them."""

from __future__ import annotations

from neurun.host import Array, aligned_bytes
from neurun_acl_neon.native.language import Record, fields, size_of


def address_of(array: Array) -> int:
    address: int = array.__array_interface__["data"][0]
    return address


class Records:
    """Zeroed memory for some records of one kind. A field is named by a string, or by an index and a string."""

    def __init__(self, kind: type[Record], count: int = 1) -> None:
        self._memory = aligned_bytes(count * size_of(kind))
        self._memory[:] = 0
        self._words, self._length = self._memory.data.cast("q"), size_of(kind) // 8
        self._positions = {name: position for name, (position, _) in fields(kind).items()}
        self.address = address_of(self._memory)

    def _position(self, key: str | tuple[int, str]) -> int:
        return self._positions[key] if isinstance(key, str) else key[0] * self._length + self._positions[key[1]]

    def __getitem__(self, key: str | tuple[int, str]) -> int:
        return self._words[self._position(key)]

    def __setitem__(self, key: str | tuple[int, str], word: int) -> None:
        self._words[self._position(key)] = word

    def clear(self) -> None:
        self._memory[:] = 0
