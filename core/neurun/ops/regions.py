"""The region operations of two-stage detectors. A box is (x1, y1, x2, y2) in float32."""

from __future__ import annotations

import math
from typing import Annotated, Literal

from pydantic import Field

from neurun.errors import Invalid
from neurun.formulas.expression import Formula, select
from neurun.ir.operation import Operation
from neurun.ir.types import TensorType
from neurun.ops.checks import Count, Extent, require_index
from neurun.ops.suppression import overlap

SampleCount = Annotated[int, Field(ge=0, le=1024)]


class RegionPool(Operation):
    """float32 x [N, H, W, C], boxes [R, 4] in pixels of x, and each box's image [R] give [R, *size, C].

    An image index out of range, or a box that is inverted or leaves x, raises IndexOutOfRange.
    """

    size: tuple[Extent, Extent]

    def infer(self, x: TensorType, boxes: TensorType, images: TensorType) -> TensorType:
        _, height, width, channels = x.require_axes("NHWC")
        (count,) = images.require_axes("R")
        require_index(images)
        if boxes.shape != (count, 4) or not x.dtype == boxes.dtype == "float32":
            raise Invalid(f"expected float32 features, and float32 boxes of shape [{count}, 4]")
        if not height or not width:
            raise Invalid("cannot pool an empty image")
        return x.with_shape(count, *self.size, channels)


class RoiAlign(RegionPool):
    """Each bin is the mean of a grid of bilinear `samples`; 0 samples means one for each pixel of the bin."""

    samples: tuple[SampleCount, SampleCount] = (0, 0)


class RoiMaxPool(RegionPool):
    """Each bin is the maximum of the pixels it touches, or 0 if none. Corners are rounded and inclusive."""


class SoftSuppression(Operation):
    """For each class and image: take the best box, scale the others' scores by `decay` of their overlap with it,
    drop those that fall below `keep_threshold`, and repeat. Only scores above `score_threshold` enter.
    An overlap of `cutoff` or more takes a score to 0 under any kernel.

    boxes [N, C, 4], scores [N, C] and each row's image [N] give the int32 flat positions [N * C] of those taken,
    their scores [N * C], both filled up with 0, and their int32 count []. An image keeps its `limit` best, which
    are ordered by class and then by falling score.
    """

    kernel: Literal["hard", "linear", "gaussian"]
    limit: Count
    iou_threshold: float = 0.5
    sigma: Annotated[float, Field(gt=0)] = 1.0
    score_threshold: float = -math.inf
    keep_threshold: float = 0.0
    cutoff: float = math.inf

    def infer(self, boxes: TensorType, scores: TensorType, images: TensorType) -> tuple[TensorType, ...]:
        rows, classes = scores.require_axes("NC")
        require_index(images)
        if boxes.shape != (rows, classes, 4) or images.shape != (rows,):
            raise Invalid(f"expected {rows} image indices and boxes of shape [{rows}, {classes}, 4]")
        if not boxes.dtype == scores.dtype == "float32":
            raise Invalid("expected float32 boxes and scores")
        return TensorType("int32", (scores.size,)), scores.with_shape(scores.size), TensorType("int32", ())

    def unranked_types(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return TensorType("int32", None), TensorType("float32", None), TensorType("int32", ())

    def decay(self) -> Formula:
        """From the four coordinates of one box and the four of another."""
        iou = overlap()
        if self.kernel == "gaussian":
            factor = (-(iou * iou) / self.sigma).apply("exp")
        else:
            factor = select(iou < self.iou_threshold, iou.like(1), 1 - iou if self.kernel == "linear" else 0)
        return Formula.of(select(iou < self.cutoff, factor, 0))
