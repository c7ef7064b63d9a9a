"""Choosing among detected boxes."""

from __future__ import annotations

import struct

from flatbuffers import flexbuffers

from neurun import Value, ops
from neurun.errors import Invalid
from neurun.recipes import detection
from neurun.recipes.basic import convert
from neurun.recipes.shapes import pad_axes, slice_axes, stack, unstack
from neurun_tflite.operators.lowering import operator
from neurun_tflite.records import Use


def _setting(use: Use, key: str, default: float | None = None) -> float:
    try:
        settings = flexbuffers.GetRoot(use.custom_options).AsMap
        return float(settings[key].AsFloat)
    except KeyError:
        if default is None:
            raise Invalid(f"the options of {use.name} lack {key}") from None
        return default
    except (ValueError, TypeError, IndexError, OverflowError, struct.error):
        raise Invalid(f"the options of {use.name} are damaged") from None


def _count(use: Use, key: str, default: int | None = None) -> int:
    count = _setting(use, key, default)
    if not 0 <= count < 1 << 31:
        raise Invalid(f"{key} cannot be {count}")
    return int(count)


@operator("TFLite_Detection_PostProcess", custom=True)
def detection_postprocess(use: Use, deltas: Value, scores: Value, anchors: Value) -> list[Value]:
    """Gives boxes, classes, scores and their count, all as float32, for each image of the batch."""
    classes, most = _count(use, "num_classes"), _count(use, "max_detections")
    per_box = _count(use, "max_classes_per_detection")
    batch, count, columns = scores.type.require_axes("BNC")
    if deltas.shape[:2] != (batch, count) or not batch * count or columns - classes not in (0, 1):
        raise Invalid(f"boxes {deltas.type} and scores {scores.type} do not fit {classes} classes")
    scales = [_setting(use, f"{name}_scale") for name in "yxhw"]
    suppression = ops.NonMaxSuppression(
        limit=most,
        iou_threshold=_setting(use, "nms_iou_threshold"),
        score_threshold=_setting(use, "nms_score_threshold"),
    )
    foreground = slice_axes(scores, {2: slice(columns - classes, None)})
    images = []
    for image_deltas, image_scores in zip(unstack(deltas, 0), unstack(foreground, 0), strict=True):
        boxes = detection.decode_boxes(image_deltas, anchors, scales)
        if _setting(use, "use_regular_nms", 0):
            within_class = suppression.replace(limit=_count(use, "detections_per_class", 100))
            images.append(detection.detect_per_class(boxes, image_scores, within_class, most))
        else:
            images.append(detection.detect_by_best_class(boxes, image_scores, suppression, per_box))
    *rows, counts = (convert(stack(parts, 0), "float32") for parts in zip(*images, strict=True))
    return [*(pad_axes(x, {1: (0, most * per_box - x.shape[1])}) for x in rows), *unstack(counts, 1)]
