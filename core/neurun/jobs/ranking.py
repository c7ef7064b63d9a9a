"""The best classes of a classifier, or the best boxes of a detector, by name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from neurun.errors import InputError
from neurun.inputs.labels import fit_labels, without_background
from neurun.ir.types import Array
from neurun.jobs.reports import Report

Shapes = Mapping[str, Sequence[Any]]


def check_labels(shapes: Shapes, labels: Sequence[str]) -> None:
    if not _is_detector(shapes):
        _scored_output(shapes, labels)


def rank(runs: Sequence[Mapping[str, Array]], labels: Sequence[str], count: int) -> list[Report]:
    """`runs` hold real values. A classifier's scores are averaged over them, and ranked for each row of a batch."""
    shapes = {name: array.shape for name, array in runs[0].items()}
    if _is_detector(shapes):
        return _detections(list(runs[0].values()), without_background(labels))[:count]
    name, labels = _scored_output(shapes, labels)
    rows = np.mean([run[name] for run in runs], axis=0, dtype=np.float64).reshape(-1, len(labels))
    return [
        ({"row": number} if len(rows) > 1 else {}) | {"class": index, "label": labels[index], "score": row[index]}
        for number, row in enumerate(rows)
        for index in np.argsort(-row, kind="stable")[:count].tolist()
    ]


def _scored_output(shapes: Shapes, labels: Sequence[str]) -> tuple[str, Sequence[str]]:
    """The name of the first output that has a score for each label, and the labels as they fit it."""
    for name, shape in shapes.items():
        sizes = [size for size in shape[1:] if size != 1] or shape[:1]
        if len(sizes) == 1 and (fitted := fit_labels(labels, sizes[0])):
            return name, fitted
    found = ", ".join(str(list(shape)) for shape in shapes.values())
    raise InputError(
        f"there are {len(labels)} labels, but no output holds one score for each: the shapes are {found}",
        "give one name a line for every class, with `background` first if the model has that class",
    )


def _is_detector(shapes: Shapes) -> bool:
    """Whether these are the boxes, classes, scores and count of TensorFlow's detection post-processing."""
    match sorted(shapes.values(), key=len):
        case [[1], [1, classes], [1, scores], [1, boxes, 4]]:
            return bool(classes == scores == boxes)
    return False


def _detections(outputs: Sequence[Array], labels: Sequence[str]) -> list[Report]:
    (count,), (classes,), (scores,), (boxes,) = sorted(outputs, key=np.ndim)
    if np.any(classes % 1):  # Converters differ in the order of these two.
        classes, scores = scores, classes
    found = [place for place in np.argsort(-scores, kind="stable") if place < count]
    if strange := [classes[place] for place in found if classes[place] not in range(len(labels))]:
        raise InputError(f"the model found the class {strange[0]:g}, but there are {len(labels)} labels")
    return [
        {
            "class": int(classes[i]),
            "label": labels[int(classes[i])],
            "score": float(scores[i]),
            "box": boxes[i].tolist(),
        }
        for i in found
    ]
