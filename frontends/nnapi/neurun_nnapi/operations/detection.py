"""The operations of object detectors. Quantized ones compute in float32."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np

from neurun import Value, constant, ops
from neurun.errors import Invalid
from neurun.recipes import detection
from neurun.recipes.basic import binary, convert, reshape, unary
from neurun.recipes.shapes import (
    arange,
    concat,
    pad_axes,
    reverse,
    slice_axes,
    split,
    stack,
    to_channels_first,
    to_channels_last,
    trim,
    unstack,
)
from neurun_nnapi.codes import OperationCode as Op
from neurun_nnapi.operations.kinds import (
    FLOAT,
    INDICES,
    INT,
    QUANT8,
    QUANT16_ASYMM,
    QUANT16_SYMM,
    REAL,
    SAME,
    Bool,
    Float,
    HeightWidth,
    Image,
    Indices1D,
    Int,
    Tensor2D,
    Tensor3D,
    choice,
    float_scalar,
    if_quantized,
    scalars,
    several,
    tensor,
)
from neurun_nnapi.operations.table import operation
from neurun_nnapi.operations.windows import in_layout


def _real(x: Value) -> Value:
    return convert(x, "float32")


def _positive(*numbers: float) -> tuple[float, ...]:
    if not all(0 < number < math.inf for number in numbers):
        raise Invalid(f"expected positive numbers, got {list(numbers)}")
    return numbers


_COORDINATES = tensor(if_quantized(QUANT16_ASYMM))

Boxes = Annotated[Value, tensor(if_quantized(QUANT16_ASYMM), 2, read=_real)]
RealImage = Annotated[Value, tensor(rank=4, read=_real)]
Strides = Annotated[tuple[float, float], scalars(float_scalar, 2, _positive)]


def _require_shape(what: str, x: Value, *shape: int) -> None:
    if x.shape != shape:
        raise Invalid(f"{what} must have shape {list(shape)}, got {list(x.shape)}")


def _pool_regions(
    op: ops.RegionPool, x: Value, boxes: Value, images: Value, strides: Sequence[float], nchw: bool
) -> Value:
    _require_shape("the boxes", boxes, *images.shape, 4)
    return in_layout(nchw, op, x, boxes * (1 / np.array([strides[1], strides[0]] * 2, np.float32)), images)


@operation(Op.ROI_ALIGN, REAL)
def roi_align(
    x: RealImage, boxes: Boxes, images: Indices1D, size: HeightWidth, strides: Strides, samples: HeightWidth, nchw: Bool
) -> Value:
    return _pool_regions(ops.RoiAlign(size=size, samples=samples), x, boxes, images, strides, nchw)


@operation(Op.ROI_POOLING, REAL)
def roi_pooling(
    x: RealImage, boxes: Boxes, images: Indices1D, size: HeightWidth, strides: Strides, nchw: Bool
) -> Value:
    return _pool_regions(ops.RoiMaxPool(size=size), x, boxes, images, strides, nchw)


def _refined(boxes: Value, deltas: Value, limits: Value) -> tuple[Value, Value]:
    """The two corners of `boxes` [..., 4] moved by `deltas` [..., 4], and kept within `limits` (width, height)."""
    (low, high), (shift, growth) = split(boxes, 2, -1), split(deltas, 2, -1)
    size = high - low
    center, half = (low + high) * 0.5 + shift * size, unary("exp", growth) * size * 0.5
    low, high = (binary("min", binary("max", corner, 0), limits) for corner in (center - half, center + half))
    return low, high


def _width_height(sizes: Value) -> Value:
    _require_shape("the images' sizes", sizes, sizes.shape[0], 2)
    return reverse(sizes, [1])


@operation(Op.AXIS_ALIGNED_BBOX_TRANSFORM, FLOAT + QUANT16_ASYMM)
def bbox_transform(
    boxes: Tensor2D, deltas: Annotated[Value, tensor(if_quantized(QUANT8), 2)], images: Indices1D, sizes: Tensor2D
) -> Value:
    (count,), classes = images.shape, deltas.shape[1] // 4
    _require_shape("the boxes", boxes, count, 4)
    _require_shape("the deltas", deltas, count, classes * 4)
    limits = reshape(ops.Gather()(_width_height(_real(sizes)), images), (count, 1, 2))
    corners = _refined(reshape(_real(boxes), (count, 1, 4)), reshape(_real(deltas), (count, classes, 4)), limits)
    return reshape(concat(corners, -1), deltas.shape)


_KERNELS = scalars(INT, read=choice({0: "hard", 1: "linear", 2: "gaussian"}, "a suppression kernel"))


@operation(Op.BOX_WITH_NMS_LIMIT, REAL, several(SAME, _COORDINATES, INDICES, INDICES))
def box_with_nms_limit(
    scores: Tensor2D, boxes: Boxes, images: Indices1D, score_threshold: Float, limit: Int,
    kernel: Annotated[Literal["hard", "linear", "gaussian"], _KERNELS], iou_threshold: Float, sigma: Float,
    keep_threshold: Float,
) -> Sequence[Value]:  # fmt: skip
    rows, classes = scores.shape
    _require_shape("the boxes", boxes, rows, classes * 4)
    if classes < 2:
        raise Invalid("the scores must have a class besides the background")
    foreground = {1: slice(1, None)}
    boxes = slice_axes(reshape(boxes, (rows, classes, 4)), foreground)
    positions, kept, count = ops.SoftSuppression(
        kernel=kernel,
        limit=limit if limit >= 0 else scores.type.size,
        iou_threshold=iou_threshold,
        sigma=sigma if kernel == "gaussian" else 1,
        score_threshold=score_threshold,
        keep_threshold=keep_threshold,
    ).apply(boxes, slice_axes(_real(scores), foreground), images)
    labels, sources = binary("floor_mod", positions, classes - 1) + 1, positions / (classes - 1)
    results = kept, ops.Gather()(reshape(boxes, (-1, 4)), positions), labels, ops.Gather()(images, sources)
    return [trim(result, count) for result in results]


@operation(Op.GENERATE_PROPOSALS, REAL, several(SAME, _COORDINATES, INDICES))
def generate_proposals(
    scores: RealImage, deltas: RealImage, anchors: Annotated[Value, tensor(if_quantized(QUANT16_SYMM), 2, read=_real)],
    sizes: Boxes, strides: Strides, candidates: Int, limit: Int, iou_threshold: Float, min_size: Float, nchw: Bool,
) -> Sequence[Value]:  # fmt: skip
    if nchw:
        scores, deltas = to_channels_last(scores), to_channels_last(deltas)
    batch, height, width, per_pixel = scores.shape
    _require_shape("the deltas, channels last,", deltas, batch, height, width, per_pixel * 4)
    _require_shape("the anchors", anchors, per_pixel, 4)
    _require_shape("the images' sizes", sizes, batch, 2)
    rows, columns = np.indices((height, width, 1), np.float32)[:2] * np.array(strides, np.float32).reshape(2, 1, 1, 1)
    grid = reshape(anchors + np.stack([columns, rows, columns, rows], -1), (-1, 4))
    total = grid.shape[0]
    best, picks = ops.TopK(k=min(candidates, total) if candidates > 0 else total).apply(reshape(scores, (batch, total)))
    limits = reshape(_width_height(sizes), (batch, 1, 2))
    picked = ops.Gather(axis=1, batch_dims=1)(reshape(deltas, (batch, total, 4)), picks)
    low, high = _refined(ops.Gather()(grid, picks), picked, limits)
    usable = binary("and", binary("greater", high - low, min_size), binary("less", (low + high) * 0.5, limits))
    best = ops.Select()(ops.Reduce(function="all", axes=(2,))(usable), best, -math.inf)
    suppress = detection.strict_suppression(min(limit, best.shape[1]) if limit > 0 else best.shape[1], iou_threshold)
    proposals = []
    for image, (boxes, row) in enumerate(zip(unstack(concat([low, high], -1), 0), unstack(best, 0), strict=True)):
        taken, count = suppress.apply(boxes, reshape(row, (1, -1)))
        taken = reshape(taken, [-1])
        found = ops.Gather()(row, taken), ops.Gather()(boxes, taken), constant(np.full(taken.shape, image, np.int32))
        proposals.append([trim(part, count) for part in found])
    return [concat(parts, 0) for parts in zip(*proposals, strict=True)]


@operation(Op.DETECTION_POSTPROCESSING, FLOAT, several(SAME, SAME, INDICES, INDICES))
def detection_postprocessing(
    scores: Tensor3D, deltas: Tensor3D, anchors: Tensor2D,
    scales: Annotated[Sequence[float], scalars(float_scalar, 4, _positive)], per_class: Bool, limit: Int,
    classes_per_box: Int, limit_per_class: Int, score_threshold: Float, iou_threshold: Float,
    background_has_label: Bool,
) -> Sequence[Value]:  # fmt: skip
    _require_shape("the deltas", deltas, *scores.shape[:2], deltas.shape[2])
    if limit <= 0 or scores.shape[2] < 2:
        raise Invalid("expected a positive number of detections, and a class besides the background")
    suppress = detection.strict_suppression(limit_per_class if per_class else limit, iou_threshold, score_threshold)

    def detect(scores: Value, deltas: Value) -> Sequence[Value]:
        boxes, foreground = detection.decode_boxes(deltas, anchors, scales), slice_axes(scores, {1: slice(1, None)})
        if per_class:
            found = detection.detect_per_class(boxes, foreground, suppress, limit)
            count = found.count
        else:
            listed = min(classes_per_box, foreground.shape[1])
            found = detection.detect_by_best_class(boxes, foreground, suppress, listed)
            count = found.count * listed
        filled = convert(binary("less", arange(found.classes.shape[0]), count), "int32")
        labels = found.classes + filled if background_has_label else found.classes
        spare = 0 if per_class else limit * classes_per_box - labels.shape[0]
        return [*(pad_axes(x, {0: (0, spare)}) for x in (found.scores, found.boxes, labels)), reshape(count, ())]

    images = map(detect, unstack(scores, 0), unstack(deltas, 0))
    return [stack(parts, 0) for parts in zip(*images, strict=True)]


@operation(Op.HEATMAP_MAX_KEYPOINT, REAL, several(SAME, _COORDINATES), arithmetic=False)
def heatmap_max_keypoint(heatmaps: Image, boxes: Boxes, nchw: Bool) -> Sequence[Value]:
    tolerance = 1e-3 if heatmaps.dtype == "float16" else 1e-5
    maps = _real(heatmaps) if nchw else to_channels_first(_real(heatmaps))
    count, keypoints, side, other_side = maps.shape
    _require_shape("the boxes", boxes, count, 4)
    if side != other_side or side < 2:
        raise Invalid(f"a heatmap must be a square of at least 2 by 2, got {side} by {other_side}")
    peak = ops.ArgReduce(function="max")(reshape(maps, (count, keypoints, 1, side * side)))
    row, column = peak / side, binary("floor_mod", peak, side)
    mirrored = ops.Pad(amounts=((0, 0), (0, 0), (1, 1), (1, 1)), mode="reflect")(maps)
    neighbours = np.add.outer(np.arange(3) * (side + 2), np.arange(3)).ravel()
    flat = reshape(mirrored, (count, keypoints, (side + 2) ** 2))
    around = ops.Gather(axis=2, batch_dims=2)(flat, row * (side + 2) + column + neighbours)
    score, right, down = _summit(split(around, 9, 2), tolerance)
    place = (concat([_real(column) + right, _real(row) + down], 2) + 0.5) / side
    low, high = split(reshape(boxes, (count, 1, 4)), 2, 2)
    return reshape(score, (count, keypoints)), place * (high - low) + low


def _summit(grid: Sequence[Value], tolerance: float) -> tuple[Value, Value, Value]:
    """The height and offset of the top of the quadratic through a 3 by 3 grid, at most 1.5 from its middle."""
    north_west, north, north_east, west, middle, east, south_west, south, south_east = grid
    slope_x, slope_y = (east - west) * 0.5, (south - north) * 0.5
    bend_x, bend_y = west - middle * 2 + east, north - middle * 2 + south
    twist = (south_east - south_west - north_east + north_west) * 0.25
    determinant = bend_x * bend_y - twist * twist
    flat = binary("less", unary("abs", determinant), bend_x * bend_y * tolerance + tolerance)
    x = ops.Select()(flat, 0.0, (twist * slope_y - bend_y * slope_x) / determinant)
    y = ops.Select()(flat, 0.0, (twist * slope_x - bend_x * slope_y) / determinant)
    shrink = 1.5 / binary("max", binary("max", unary("abs", x), unary("abs", y)), 1.5)
    x, y = x * shrink, y * shrink
    curve = ((bend_x * x + twist * y) * x + (twist * x + bend_y * y) * y) * 0.5
    return middle + slope_x * x + slope_y * y + curve, x, y
