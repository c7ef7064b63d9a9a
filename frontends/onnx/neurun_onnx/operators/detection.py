"""Choosing among detected boxes."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from neurun import Value, constant, ops
from neurun.plugin import sizes
from neurun.recipes import shapes
from neurun.recipes.basic import binary, convert, reshape
from neurun.recipes.shapes import positions_along
from neurun_onnx.operators.indexing import compress
from neurun_onnx.operators.table import number, operator


@operator("NonMaxSuppression")
def non_max_suppression(
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    iou_threshold: Value | None = None,
    score_threshold: Value | None = None,
    *,
    center_point_box: Literal[0, 1] = 0,
) -> Value:
    """Rows of batch, class and box."""
    batch, classes, count = scores.type.require_axes("BCN")
    limit = sizes.minimum(max(number(most or 0), 0), count)
    if not batch * classes * limit:
        return constant(np.empty((0, 3), np.int64))
    a, b = shapes.split(boxes, 2, 2)
    corners = [a - b * 0.5, a + b * 0.5] if center_point_box else [binary("min", a, b), binary("max", a, b)]
    if score_threshold:
        # ONNX keeps the scores above the threshold, where the core's operation would keep equal ones too.
        scores = ops.Select()(binary("greater", scores, reshape(score_threshold, ())), scores, scores.like(-math.inf))
    suppress = ops.NonMaxSuppression(limit=limit, iou_threshold=number(iou_threshold or 0))
    images = zip(shapes.unstack(shapes.concat(corners, 2), 0), shapes.unstack(scores, 0), strict=True)
    results = zip(*(suppress.apply(*image) for image in images), strict=True)
    taken, counts = (convert(shapes.stack(parts, 0), "int64") for parts in results)
    columns = [ops.Broadcast(shape=taken.shape)(positions_along(taken.shape, axis)) for axis in (0, 1)]
    used = binary("less", positions_along(taken.shape, 2), shapes.expand_dims(counts, 2))
    return compress(reshape(shapes.stack([*columns, taken], 3), (-1, 3)), reshape(used, (-1,)), axis=0)
