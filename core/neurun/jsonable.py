"""Reports as strict JSON."""

from __future__ import annotations

import math
from typing import Any

import numpy as np


def jsonable(item: Any) -> Any:
    """NumPy values become Python's; NaN, infinities and whatever else JSON lacks become strings."""
    if isinstance(item, np.ndarray | np.generic):
        item = item.tolist()
    if isinstance(item, dict):
        return {key: jsonable(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [jsonable(value) for value in item]
    if item is None or isinstance(item, str | int) or (isinstance(item, float) and math.isfinite(item)):
        return item
    return str(item)
