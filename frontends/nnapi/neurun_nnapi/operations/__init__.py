"""Every operation's signatures and its lowering onto the core's operations."""

from neurun_nnapi.operations import control, detection, elementwise, lookups, recurrent, reductions, shapes, windows
from neurun_nnapi.operations.table import OPERATIONS

__all__ = [
    "OPERATIONS", "control", "detection", "elementwise", "lookups", "recurrent", "reductions", "shapes", "windows",
]  # fmt: skip
