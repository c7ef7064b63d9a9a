"""The attributes that convolutions and pooling share, as windows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypedDict

from neurun import Value
from neurun.errors import Invalid
from neurun.plugin import same_padding
from neurun.recipes.windows import Window

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""]
Sizes = Sequence[int]


class Geometry(TypedDict, total=False):
    """The attributes that all windowed operators have."""

    auto_pad: AutoPad
    dilations: Sizes
    kernel_shape: Sizes
    pads: Sizes
    strides: Sizes


def stated_windows(x: Value, geometry: Geometry, weights: Value | None = None) -> list[Window]:
    """With the padding that `pads` gives, or none where `auto_pad` rules."""
    rank, taps = x.rank - 2, geometry.get("kernel_shape") or (weights.shape[2:] if weights else ())
    if weights and tuple(taps) != weights.shape[2:]:
        raise Invalid(f"kernel_shape {list(taps)} does not match the weights {weights.type}")
    strides, dilations = geometry.get("strides") or [1] * rank, geometry.get("dilations") or [1] * rank
    pads = (geometry.get("auto_pad") in (None, "", "NOTSET") and geometry.get("pads")) or [0] * 2 * rank
    if rank < 1 or not len(taps) == len(strides) == len(dilations) == len(pads) / 2 == rank:
        raise Invalid(f"the kernel, strides, dilations and pads do not all fit the spatial axes of {x.type}")
    if min(*taps, *strides, *dilations) < 1 or min(pads) < 0:
        raise Invalid("the kernel, strides and dilations must be positive, and no pad negative")
    return list(map(Window, taps, strides, dilations, pads[:rank], pads[rank:]))


def sliding_windows(x: Value, geometry: Geometry, weights: Value | None = None) -> list[Window]:
    windows, auto_pad = stated_windows(x, geometry, weights), geometry.get("auto_pad", "NOTSET")
    if not auto_pad.startswith("SAME"):
        return windows
    return [
        sharing(window, same_padding(size, window.span, window.stride), auto_pad)
        for window, size in zip(windows, x.shape[2:], strict=True)
    ]


def sharing(window: Window, total: int, auto_pad: AutoPad) -> Window:
    """With `total` padding split between the two ends."""
    before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    return window._replace(before=before, after=total - before)
