"""The last stage of a single-shot detector, for one image: decoding boxes and choosing among them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from neurun import ops
from neurun.errors import Invalid
from neurun.ir.value import Value, constant
from neurun.recipes.basic import binary, convert, reshape, transpose, unary
from neurun.recipes.shapes import arange, concat, slice_axes, split


class Detections(NamedTuple):
    """Best first, and filled up with zeros: float32 boxes [rows, 4], int32 classes [rows], float32 scores [rows].

    `count` [1] is the int32 number of boxes taken.
    """

    boxes: Value
    classes: Value
    scores: Value
    count: Value  # type: ignore[assignment]  # It hides tuple.count.


def next_float32(bound: float, direction: float) -> float:
    """Turns a strict comparison into a loose one, or the reverse. Subnormals are avoided: devices may flush them."""
    if bound == 0:
        return math.copysign(np.finfo(np.float32).tiny, direction)
    return float(np.nextafter(np.float32(bound), np.float32(direction)))


def strict_suppression(limit: int, iou_threshold: float, score_threshold: float = -math.inf) -> ops.NonMaxSuppression:
    """Unlike the core's operation, it drops an overlap or a score that equals its threshold."""
    below, above = next_float32(iou_threshold, -math.inf), next_float32(score_threshold, math.inf)
    return ops.NonMaxSuppression(limit=limit, iou_threshold=below, score_threshold=above)


def decode_boxes(deltas: Value, anchors: Value, scales: Sequence[float]) -> Value:
    """Corners (top, left, bottom, right) from offsets to anchors. All three are in the order y, x, height, width.

    `deltas` may have further columns, for key points.
    """
    count, columns = deltas.type.require_axes("NC")
    if anchors.shape != (count, 4) or columns < 4:
        raise Invalid(f"expected at least 4 offsets and 4 anchor values for each box: {deltas.type}, {anchors.type}")
    shift, stretch = split(convert(slice_axes(deltas, {1: slice(4)}), "float32") / list(scales), 2, 1)
    anchor_center, anchor_size = split(convert(anchors, "float32"), 2, 1)
    center, half = shift * anchor_size + anchor_center, unary("exp", stretch) * (anchor_size * 0.5)
    return concat([center - half, center + half], 1)


def detect_by_best_class(
    boxes: Value, scores: Value, suppression: ops.NonMaxSuppression, classes_per_box: int = 1
) -> Detections:
    """Boxes compete by their best of `scores` [boxes, classes]. Each one taken gets `classes_per_box` rows."""
    limit, listed = suppression.limit, min(classes_per_box, scores.type.require_axes("NC")[1])
    if listed < 1:
        raise Invalid("a detection needs at least one class")
    # Quantized scores are ordered as their stored integers are, so only the winners need converting.
    best = convert(ops.Reduce(function="max", axes=(1,))(scores), "float32")
    positions, count = suppression.apply(boxes, reshape(best, (1, -1)))
    positions = reshape(positions, (limit,))
    top_scores, top_classes = ops.TopK(k=listed).apply(ops.Gather()(scores, positions))
    taken = binary("less", reshape(arange(limit), (limit, 1)), count)
    rows = (
        _kept(ops.Broadcast(shape=(limit, listed, 4))(reshape(ops.Gather()(boxes, positions), (limit, 1, 4))), taken),
        _kept(top_classes, taken),
        _kept(convert(top_scores, "float32"), taken),
    )
    found_boxes, classes, found_scores = (
        reshape(_filled_up(x, classes_per_box, axis=1), (limit * classes_per_box, *x.shape[2:])) for x in rows
    )
    return Detections(found_boxes, classes, found_scores, count)


def detect_per_class(boxes: Value, scores: Value, suppression: ops.NonMaxSuppression, rows: int) -> Detections:
    """Boxes compete within each class of `scores` [boxes, classes], and the best `rows` of all classes remain."""
    _, classes = scores.type.require_axes("NC")
    limit = min(suppression.limit, rows)
    if limit < 1:
        raise Invalid("at least one detection for each class must be allowed")
    by_class = convert(transpose(scores, (1, 0)), "float32")
    positions, counts = suppression.replace(limit=limit).apply(boxes, by_class)
    taken = binary("less", arange(limit), reshape(counts, (classes, 1)))
    candidates = ops.Select()(taken, ops.Gather(axis=1, batch_dims=1)(by_class, positions), -math.inf)
    best, places = ops.TopK(k=min(rows, classes * limit)).apply(reshape(candidates, (-1,)))
    found = binary("greater", best, -math.inf)
    found_boxes, found_classes, found_scores = (
        _filled_up(_kept(x, found), rows)
        for x in (ops.Gather()(boxes, ops.Gather()(reshape(positions, (-1,)), places)), places / limit, best)
    )
    count = ops.Reduce(function="sum", axes=(0,), keep_dims=True)(convert(found, "int32"))
    return Detections(found_boxes, found_classes, found_scores, count)


def _kept(x: Value, mask: Value) -> Value:
    """Zeros where `mask`, which spans the leading axes, is false."""
    return ops.Select()(reshape(mask, mask.shape + (1,) * (x.rank - mask.rank)), x, constant(0, x.dtype))


def _filled_up(x: Value, size: int, axis: int = 0) -> Value:
    return ops.Pad(amounts=tuple((0, size - n if i == axis else 0) for i, n in enumerate(x.shape)))(x)
