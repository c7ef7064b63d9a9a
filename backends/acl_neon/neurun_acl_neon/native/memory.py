"""Taking memory from the two blocks that the loader provides. Where one is full, the loader tries again with more."""

from __future__ import annotations

from typing import cast

from neurun_acl_neon.native.language import Words
from neurun_acl_neon.native.records import Notes


def zeroed(start: int, size: int) -> int:
    words = cast(Words, start)
    for index in range(size >> 3):
        words[index] = 0
    return start


def take(notes: Notes, size: int) -> int:
    """Zeros that last until the table is finished."""
    if size > notes.high - notes.low:
        raise MemoryError
    notes.low += size
    return zeroed(notes.low - size, size)


def take_passing(notes: Notes, size: int) -> int:
    """Memory, not cleared, that lasts until `drop_passing`."""
    if size > notes.high - notes.low:
        raise MemoryError
    notes.high -= size
    return notes.high


def drop_passing(notes: Notes) -> None:
    notes.high = notes.context.notes + notes.context.notes_bytes


def extend_table(notes: Notes, size: int) -> int:
    if notes.table_end + size > notes.context.table + notes.context.table_bytes:
        raise MemoryError
    notes.table_end += size
    return notes.table_end - size
