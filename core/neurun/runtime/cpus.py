"""How many processors this process may keep busy."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath


def usable_cpus(root: Path = Path("/")) -> int:
    """The fewest that the affinity mask and the control groups allow. A fractional quota rounds down."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, math.floor(min([allowed, *_quotas(root)])))


def _quotas(root: Path) -> Iterator[float]:
    for folder, files in _control_groups(root):
        # Either cgroup version gives two numbers; "max" and -1 mean that there is no quota.
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join((folder / file).read_text() for file in files).split())
            if quota > 0:
                yield quota / period


def _control_groups(root: Path) -> Iterator[tuple[Path, tuple[str, ...]]]:
    """Ancestors limit their children, and a container sees its own group as the top of the tree."""
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for line in memberships:
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        group = PurePosixPath(path.lstrip("/"))
        for level in (group, *group.parents):
            yield root / "sys/fs/cgroup" / ("cpu" if controllers else "") / level, files
