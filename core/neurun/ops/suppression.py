"""Choosing among overlapping boxes."""

from __future__ import annotations

import math

from neurun.errors import Invalid
from neurun.formulas.expression import Expr, Formula, operand, select
from neurun.ir.operation import Operation
from neurun.ir.types import TensorType
from neurun.ops.checks import Length


class NonMaxSuppression(Operation):
    """Greedy, for each row of scores alone: take the first best score that is at least `score_threshold`,
    then drop the boxes whose overlap with it exceeds `iou_threshold`. Scores of NaN and -inf are never taken.

    boxes [N, 4], each as two corners (least, least, greatest, greatest), and scores [C, N] give int32 positions
    [C, limit], filled up with 0, and the int32 count [C] of those taken.
    """

    limit: Length
    iou_threshold: float
    score_threshold: float = -math.inf

    def infer(self, boxes: TensorType, scores: TensorType) -> tuple[TensorType, TensorType]:
        rows, count = scores.require_axes("CN")
        if boxes.shape != (count, 4) or not boxes.dtype == scores.dtype == "float32":
            raise Invalid(f"expected float32 scores, and float32 boxes of shape [{count}, 4]")
        return TensorType("int32", (rows, self.limit)), TensorType("int32", (rows,))

    def unranked_types(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return TensorType("int32", None), TensorType("int32", None)

    def suppresses(self) -> Formula:
        """Whether the `overlap` of two boxes is too great."""
        return Formula.of(overlap() > self.iou_threshold)


def overlap() -> Expr:
    """Intersection over union, from the four coordinates of one box and the four of another; 0 for an empty box."""
    a, b = ([operand(first + i, "float32") for i in range(4)] for first in (0, 4))

    def shared(axis: int) -> Expr:
        return (a[axis + 2].apply("min", b[axis + 2]) - a[axis].apply("max", b[axis])).clamp(0, math.inf)

    area_a, area_b = ((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
    common = shared(0) * shared(1)
    return select((area_a > 0) & (area_b > 0), common / (area_a + area_b - common), 0)
