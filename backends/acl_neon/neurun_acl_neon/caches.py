"""The size of the processor's cache, which decides how work is cut up but never a result."""

from __future__ import annotations

from functools import cache
from pathlib import Path

_ASSUMED_BYTES = 512 << 10


@cache
def level_two_bytes() -> int:
    try:
        size = int(Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text().strip().rstrip("K")) << 10
    except (OSError, ValueError):
        return _ASSUMED_BYTES
    # Larger ones are shared between cores.
    return min(max(size, 256 << 10), 2 << 20)
