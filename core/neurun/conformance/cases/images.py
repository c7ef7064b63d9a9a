"""Resize and NonMaxSuppression."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

import numpy as np

from neurun import ops
from neurun.conformance.case import Case, family
from neurun.conformance.cases.layers import COMMON, RARE, Settings
from neurun.conformance.data import Draw, given

_RESIZES: Settings = {
    "doubled": {"size": (10, 14), "coordinates": "half_pixel", "rounding": "half_up"},
    "asymmetric": {"size": (8, 30), "rounding": "floor"},
    "align_corners": {"size": (9, 4), "coordinates": "align_corners", "rounding": "half_up"},
    "shrunk": {"size": (2, 3), "coordinates": "half_pixel", "rounding": "half_down"},
    "one_pixel": {"size": (1, 1), "coordinates": "align_corners"},
    "scales": {"size": (8, 4), "scales": (1.7, 0.6), "rounding": "ceil"},
}


@family
def resize(draw: Draw) -> Iterator[Case]:
    for kind, label in (*product(COMMON, _RESIZES), *product(RARE, ["doubled"])):
        for mode in ("nearest", "bilinear"):
            x = draw.input((draw.choice((1, 2)), 5, 7, draw.choice((1, 3, 16, 35))), kind)
            yield Case(f"{mode}_{label}", ops.Resize(mode=mode, **_RESIZES[label])(x))
    for kind in ("int32", "bool"):
        yield Case("nearest", ops.Resize(mode="nearest", size=(6, 5))(draw.input((1, 3, 4, 2), kind)))
    yield Case("from_one_pixel", ops.Resize(mode="bilinear", size=(3, 4))(draw.input((2, 1, 1, 18))))
    yield Case("empty_batch", ops.Resize(mode="bilinear", size=(3, 4))(draw.input((0, 2, 2, 3))))


@family
def suppression(draw: Draw) -> Iterator[Case]:
    # On a grid, so that overlaps are exact and scores tie.
    corners, sizes = draw.random.integers(0, 12, (70, 2)), draw.random.integers(0, 9, (70, 2))
    boxes, scores = given(np.hstack([corners, corners + sizes])), draw.random.integers(0, 32, (3, 70)) / 32
    scores[1, ::3], scores[2, ::4] = np.nan, -np.inf
    for label, limit, threshold in (
        ("limited", 5, -np.inf),
        ("thresholded", 80, 0.5),
        ("none_taken", 4, 2),
        ("no_room", 0, 0),
    ):
        op = ops.NonMaxSuppression(limit=limit, iou_threshold=0.3137, score_threshold=threshold)
        yield Case(label, op.apply(boxes, given(scores)))
    op = ops.NonMaxSuppression(limit=3, iou_threshold=0.5)
    yield Case("no_boxes", op.apply(draw.input((0, 4)), draw.input((1, 0))), [[[0, 0, 0]], [0]])
    # The second box overlaps the best by 3/4, and the first by exactly the threshold.
    nested = given([[0, 0, 2, 4], [0, 0, 3, 4], [0, 0, 4, 4]])
    yield Case("at_the_threshold", op.apply(nested, given([[0.1, 0.5, 0.9]])), [[[2, 0, 0]], [2]])
