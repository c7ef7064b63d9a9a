"""A segmentation's mask or a detector's boxes, as a PNG file."""

from __future__ import annotations

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from neurun.ir.types import Array
from neurun.jobs.reports import Report
from neurun.jobs.segmentation import colour_of

_PALETTE_SIZE = 256


def mask_png(mask: Array, picture: Image.Image | None) -> bytes:
    """At the size of the picture, if there was one. Where a palette can hold them, a pixel's index is its class."""
    colours = np.array([colour_of(index) for index in range(int(mask.max()) + 1)], np.uint8)
    if len(colours) <= _PALETTE_SIZE:
        painted = Image.fromarray(mask.astype(np.uint8))
        painted.putpalette(colours.tobytes())
    else:
        painted = Image.fromarray(colours[mask])
    return _png(painted.resize(picture.size, Image.Resampling.NEAREST) if picture else painted)


def boxes_png(detections: Sequence[Report], picture: Image.Image) -> bytes:
    picture = picture.copy()
    pen, width = ImageDraw.Draw(picture), max(2, round(max(picture.size) / 250))
    font = ImageFont.load_default(size=6 * width)
    for found in reversed(detections):  # The best is drawn last, on top.
        corners = np.nan_to_num(found["box"]).clip(0, 1).reshape(2, 2) * [picture.height - 1, picture.width - 1]
        (top, left), (bottom, right) = np.sort(corners, axis=0).round().tolist()
        colour = colour_of(found["class"] + 1)
        pen.rectangle((left, top, right, bottom), outline=colour, width=width)
        caption = f"{found['label'][:100]} {found['score']:.2f}"
        pen.text((left + 2 * width, top + width), caption, colour, font, stroke_width=width // 2, stroke_fill="black")
    return _png(picture)


def _png(picture: Image.Image) -> bytes:
    file = io.BytesIO()
    picture.save(file, "PNG")
    return file.getvalue()
