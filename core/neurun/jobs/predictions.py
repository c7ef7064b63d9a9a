"""What a model found, by name: a classifier's best classes, a detector's boxes, or the classes in a segmentation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from neurun.errors import InputError
from neurun.inputs import Metadata
from neurun.inputs.labels import fit_labels, without_background
from neurun.ir.types import Array
from neurun.jobs import segmentation
from neurun.jobs.reports import Report
from neurun.runtime.interface import shape_text

Shape = Sequence[int | None]
Shapes = Mapping[str, Shape]

USUAL_COUNT = 5
_LABELS_REMEDY = "give one name a line for every class, with `background` first if the model has that class"


class Classifier(NamedTuple):
    output: str
    labels: Sequence[str]


class Detector(NamedTuple):
    """Without labels, classes go by their numbers."""

    labels: Sequence[str] | None


Kind = Classifier | Detector | segmentation.Segmenter


def recognise(shapes: Shapes, integers: Sequence[str], labels: Sequence[str] | None, metadata: Metadata) -> Kind | None:
    """What kind of model gives outputs of these shapes. `integers` names those that hold plain integers.

    The user's `labels` must fit an output. The model's own may be for something else, such as left and right.
    """
    if _is_detector(shapes):
        own = next(filter(None, map(metadata.labels_for, shapes)), None)
        return Detector(_detector_labels(labels, own, metadata.detector_classes))
    for name, shape in shapes.items():
        candidates = labels or metadata.labels_for(name)
        sizes = [size for size in shape[1:] if size != 1] or shape[:1]
        if candidates and len(sizes) == 1 and sizes[0] and (fitted := fit_labels(candidates, sizes[0])):
            return Classifier(name, fitted)
    for name, shape in shapes.items():
        candidates = labels or metadata.labels_for(name)
        if candidates and (segmenter := segmentation.recognise(name, shape, name in integers, candidates)):
            return segmenter
    if labels:
        found = ", ".join(str(list(shape)) for shape in shapes.values())
        cause = f"{_in_brief(labels)}, but no output holds one score for each: the shapes are {found}"
        raise InputError(cause, _LABELS_REMEDY)
    return None


def recognise_drawable(shapes: Shapes, integers: Sequence[str]) -> segmentation.Segmenter:
    """For a model without labels, whose classes are to be drawn all the same."""
    found = [each for name, shape in shapes.items() if (each := segmentation.unnamed(name, shape, name in integers))]
    if len(found) != 1:
        raise InputError(
            f"cannot tell a mask or boxes among outputs of the shapes {', '.join(map(shape_text, shapes.values()))}",
            "give --labels for a segmentation model and choose its output with --tensor, or save to a .npz file",
        )
    return found[0]


def predict(kind: Kind, runs: Sequence[Mapping[str, Array]], count: int | None) -> list[Report]:
    """`runs` hold real values. Without a `count`, this gives five classes or boxes, or all that a mask holds."""
    if isinstance(kind, segmentation.Segmenter):
        return kind.classes_found(runs[0][kind.output])[:count]
    if isinstance(kind, Detector):
        return _detections(list(runs[0].values()), kind.labels)[: count or USUAL_COUNT]
    return _best_classes([run[kind.output] for run in runs], kind.labels, count or USUAL_COUNT)


def _best_classes(scores: Sequence[Array], labels: Sequence[str], count: int) -> list[Report]:
    """Averaged over the runs, and ranked for each row of a batch."""
    rows = np.mean(scores, axis=0, dtype=np.float64).reshape(-1, len(labels))
    return [
        ({"row": number} if len(rows) > 1 else {}) | {"class": index, "label": labels[index], "score": row[index]}
        for number, row in enumerate(rows)
        for index in np.argsort(-row, kind="stable")[:count].tolist()
    ]


def _in_brief(labels: Sequence[str]) -> str:
    """The ends show a stray title or footer, or a file that was not understood."""
    return f"there are {len(labels)} labels, from {labels[0][:60]!r} to {labels[-1][:60]!r}"


def _is_detector(shapes: Shapes) -> bool:
    """Whether these are the boxes, classes, scores and count of TensorFlow's detection post-processing."""
    match sorted(map(list, shapes.values()), key=len):
        case [[1], [1, classes], [1, scores], [1, boxes, 4]]:
            return bool(classes == scores == boxes)
    return False


def _detector_labels(given: Sequence[str] | None, own: list[str] | None, classes: int | None) -> Sequence[str] | None:
    """The post-processing counts classes without the background."""
    if not given:
        return own and (own if classes is None else fit_labels(own, classes))
    labels = without_background(given)
    classes = classes or (own and len(own)) or None
    if classes is None:
        return labels
    fitted = fit_labels(labels, classes)
    if fitted is None:
        remedy = "give one name a line for every class, with a placeholder such as `n/a` for each unused index"
        raise InputError(f"{_in_brief(labels)}, but the detector has {classes} classes", remedy)
    return fitted


def _detections(outputs: Sequence[Array], labels: Sequence[str] | None) -> list[Report]:
    (count,), (classes,), (scores,), (boxes,) = sorted(outputs, key=np.ndim)
    if np.any(classes % 1):  # Converters differ in the order of these two.
        classes, scores = scores, classes
    found = [place for place in np.argsort(-scores, kind="stable") if place < count]
    if labels and (strange := [classes[place] for place in found if not 0 <= classes[place] < len(labels)]):
        raise InputError(f"the model found the class {strange[0]:g}, but there are {len(labels)} labels")
    return [
        {
            "class": int(classes[i]),
            "label": labels[int(classes[i])] if labels else f"class {classes[i]:g}",
            "score": float(scores[i]),
            "box": boxes[i].tolist(),
        }
        for i in found
    ]
