"""RoiAlign, RoiMaxPool and SoftSuppression."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from neurun import ops
from neurun.conformance.case import Case, family
from neurun.conformance.data import Draw, given
from neurun.errors import IndexOutOfRange


@family
def region_pooling(draw: Draw) -> Iterator[Case]:
    # Pixel (row, column) of the second image holds 4 * row + column, so a bin's mean is the value at its middle.
    ramps = given(np.arange(-16, 16).reshape(2, 4, 4, 1))
    box, second = given([[0, 1, 2, 3]]), given([1], "int32")
    yield Case("ramp", ops.RoiAlign(size=(1, 2), samples=(2, 2))(ramps, box, second), [[[[[8.5], [9.5]]]]])
    yield Case("ramp", ops.RoiMaxPool(size=(1, 2))(ramps, box, second), [[[[[13], [14]]]]])
    yield Case("bin_past_the_edge", ops.RoiMaxPool(size=(1, 2))(ramps, given([[3, 0, 4, 0]]), second), [[[[[3], [0]]]]])
    corners = np.sort(draw.random.uniform(0, 7, (6, 2, 2)), 1).reshape(6, 4)
    images = given([0, 0, 1, 1, 1, 2], "int32")
    for op in (ops.RoiAlign(size=(3, 2)), ops.RoiMaxPool(size=(3, 2))):
        yield Case("many", op(draw.input((3, 7, 9, 17)), given(corners), images))
        yield Case("no_boxes", op(ramps, draw.input((0, 4)), draw.input((0,), "int32")))
        yield Case("absent_image", op(ramps, box, given([2], "int32")), raises=IndexOutOfRange)
        yield Case("box_outside", op(ramps, given([[0, 0, 1e9, 1]]), second), raises=IndexOutOfRange)


@family
def soft_suppression(draw: Draw) -> Iterator[Case]:
    # The second box overlaps the first by one half. The third equals the first, but is in another image.
    boxes = given([[[0, 0, 4, 4]], [[0, 0, 2, 4]], [[0, 0, 4, 4]]])
    inputs = boxes, given([[0.9], [0.8], [0.7]]), given([0, 0, 1], "int32")
    op = ops.SoftSuppression(kernel="hard", limit=3, keep_threshold=0.1)
    yield Case("hard", op.apply(*inputs), [[0, 2, 0], [0.9, 0.7, 0], 2])
    yield Case("linear", op.replace(kernel="linear").apply(*inputs), [[0, 1, 2], [0.9, 0.4, 0.7], 3])
    yield Case(
        "gaussian", op.replace(kernel="gaussian").apply(*inputs), [[0, 1, 2], [0.9, 0.8 * math.exp(-0.25), 0.7], 3]
    )
    yield Case("cut_off", op.replace(kernel="gaussian", cutoff=0.5).apply(*inputs), [[0, 2, 0], [0.9, 0.7, 0], 2])
    yield Case("one_for_each_image", op.replace(kernel="linear", limit=1).apply(*inputs), [[0, 2, 0], [0.9, 0.7, 0], 2])
    yield Case(
        "tolerant", op.replace(iou_threshold=0.6, score_threshold=0.75).apply(*inputs), [[0, 1, 0], [0.9, 0.8, 0], 2]
    )
    narrow = op.replace(kernel="gaussian", sigma=0.25)
    yield Case("narrow", narrow.apply(*inputs), [[0, 1, 2], [0.9, 0.8 * math.exp(-1), 0.7], 3])
    nothing = draw.input((0, 2, 4)), draw.input((0, 2)), draw.input((0,), "int32")
    yield Case("no_boxes", op.apply(*nothing), [[], [], 0])
