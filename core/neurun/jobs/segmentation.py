"""Outputs that give each pixel a class."""

from __future__ import annotations

import colorsys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from neurun.errors import InputError
from neurun.inputs.labels import fit_labels, without_background
from neurun.ir.types import Array
from neurun.jobs.reports import Report

_GOLDEN_TURN = 0.381966
_PICTURE_CHANNELS = (3, 4)


class Segmenter(NamedTuple):
    """An output with a score for each class along `axis`, or without an axis the class itself.

    A single score is that of the foreground. Without labels, classes go by their numbers.
    """

    output: str
    axis: int | None
    labels: Sequence[str] | None

    def masks(self, real: Array) -> Array:
        """The class of each pixel, as [pictures, height, width]."""
        if self.axis is None:
            masks = real.reshape(len(real), *(size for size in real.shape[1:] if size != 1))
            classes = len(self.labels) if self.labels else 1 << 16
            if masks.size and not 0 <= masks.min() <= masks.max() < classes:
                found = f"{self.output!r} holds classes from {masks.min()} to {masks.max()}"
                raise InputError(f"{found}, but there are {classes} labels" if self.labels else found)
            return masks
        if real.shape[self.axis] > 1:
            return np.asarray(real.argmax(self.axis))
        are_probabilities = ((real >= 0) & (real <= 1)).all()
        return (real.squeeze(self.axis) > (0.5 if are_probabilities else 0)).astype(np.uint8)

    def classes_found(self, real: Array) -> list[Report]:
        """With the share of the pixels that each covers, largest first."""
        masks, found = self.masks(real), []
        for row, mask in enumerate(masks):
            classes, counts = np.unique(mask, return_counts=True)
            for place in np.argsort(-counts, kind="stable"):
                index = int(classes[place])
                entry = {
                    "class": index,
                    "label": self.labels[index] if self.labels else f"class {index}",
                    "share": float(counts[place] / mask.size),
                    "colour": f"#{bytes(colour_of(index)).hex()}",
                }
                found.append(({"row": row} if len(masks) > 1 else {}) | entry)
        return found


def colour_of(index: int) -> tuple[int, int, int]:
    """Black for class 0, which is mostly the background. Neighbouring classes get distant hues."""
    shades = colorsys.hsv_to_rgb(index * _GOLDEN_TURN % 1, 0.85, 1 - index % 3 / 5 if index else 0)
    red, green, blue = (round(255 * shade) for shade in shades)
    return red, green, blue


def recognise(name: str, shape: Sequence[int | None], holds_integers: bool, labels: Sequence[str]) -> Segmenter | None:
    if holds_integers and _is_plane(shape):
        return Segmenter(name, None, labels)
    fits = [(axis, fitted) for axis in _class_axes(shape) if (fitted := _fitted(labels, shape[axis] or 0))]
    if len(fits) > 1:
        raise InputError(f"the classes of {name!r} could lie along axis 1 or 3 of {list(shape)}", "save it as .npy")
    return Segmenter(name, *fits[0]) if fits else None


def unnamed(name: str, shape: Sequence[int | None], holds_integers: bool) -> Segmenter | None:
    """The classes lie along the shorter axis. Three or four may as well be the colours of a picture."""
    if holds_integers and _is_plane(shape):
        return Segmenter(name, None, None)
    axis = min(_class_axes(shape), key=lambda axis: shape[axis] or 0, default=None)
    if axis is None or shape[1] == shape[3] or shape[axis] in _PICTURE_CHANNELS:
        return None
    return Segmenter(name, axis, None)


def _is_plane(shape: Sequence[int | None]) -> bool:
    return len(shape) in (3, 4) and sum(size != 1 for size in shape[1:]) == 2


def _class_axes(shape: Sequence[int | None]) -> list[int]:
    """Those of NHWC and NCHW that leave a plane."""
    return [axis for axis, other in [(3, 1), (1, 3)] if len(shape) == 4 and 1 not in (shape[2], shape[other])]


def _fitted(labels: Sequence[str], scores: int) -> Sequence[str] | None:
    if scores != 1:
        return fit_labels(labels, scores)
    foreground = fit_labels(without_background(labels), 1)
    return ["background", *foreground] if foreground else None
