import numpy as np
from flatbuffers import flexbuffers

from tests.tflite.building import const, fed
from tests.tflite.cases.case import Case, noise, quantize, x

BOXES = 60


def detection(columns=4, background=1, quantized=False, **settings):
    settings = {
        "max_detections": 8, "max_classes_per_detection": 1, "num_classes": 3, "nms_score_threshold": 0.1,
        "nms_iou_threshold": 0.4, "y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0,
    } | settings  # fmt: skip
    anchors = const(noise(BOXES, 4, low=0.2, high=0.6))
    inputs = [x(1, BOXES, columns), x(1, BOXES, 3 + background, low=0, high=1), anchors]
    if quantized:
        inputs = [
            quantize(t, "uint8", *q) for t, q in zip(inputs, [(1 / 60, 128), (1 / 255, 0), (1 / 255, 0)], strict=True)
        ]
    return Case("TFLite_Detection_PostProcess", inputs, bytes(flexbuffers.Dumps(settings)), ["float32"] * 4)


def cases():
    yield detection()
    yield detection(quantized=True)
    yield detection(columns=6, background=0, max_detections=4)
    yield detection(max_classes_per_detection=2, max_detections=5)
    yield detection(use_regular_nms=True, detections_per_class=3)
    yield detection(use_regular_nms=True, quantized=True)
    yield detection(use_regular_nms=True, nms_score_threshold=0.97, max_detections=20)

    # Corners come in any order. Two boxes overlap by exactly a half, and one score is exactly 0.25.
    boxes = np.concatenate([noise(30, 4, low=0, high=1), [[2, 2, 3, 4], [2, 2, 3, 3], [5, 5, 6, 6]]], dtype="float32")
    scores = np.append(noise(30, low=0, high=1), np.array([0.9, 0.8, 0.25], "float32"))
    for most, iou, least in [(6, 0.2, 0.0), (40, 0.5, 0.25), (5, 0.0, -1.0), (3, 0.5, 2.0)]:
        inputs = [fed(boxes), fed(scores), const(most), const(iou), const(least)]
        yield Case("NON_MAX_SUPPRESSION_V4", inputs, outputs=["int32", "int32"])
        for sigma in (0.0, 0.3):
            yield Case("NON_MAX_SUPPRESSION_V5", [*inputs, const(sigma)], outputs=["int32", "float32", "int32"])
