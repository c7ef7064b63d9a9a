"""What convolutions and pooling share: padding, and the way from channels-first tensors to images and back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypedDict

from neurun import Padding, Value
from neurun.errors import Invalid
from neurun.plugin import same_padding
from neurun.recipes import shapes

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""]
Sizes = Sequence[int]


class Geometry(TypedDict, total=False):
    """The attributes that all windowed operators have."""

    auto_pad: AutoPad
    dilations: Sizes
    kernel_shape: Sizes
    pads: Sizes
    strides: Sizes


class Window(NamedTuple):
    """A kernel's travel along one spatial axis."""

    taps: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def count(self, size: int) -> int:
        """The number of outputs."""
        return (self.before + size + self.after - self.span) // self.stride + 1

    def sharing(self, total: int, auto_pad: AutoPad) -> Window:
        """With `total` padding split between the two ends."""
        before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        return self._replace(before=before, after=total - before)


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
        window.sharing(same_padding(size, window.span, window.stride), auto_pad)
        for window, size in zip(windows, x.shape[2:], strict=True)
    ]


def image_parameters(windows: Sequence[Window]) -> dict[str, Any]:
    """The stride, dilation and padding of a core operation, from one window or two."""
    rows, columns = windows if len(windows) == 2 else (Window(1), *windows)
    return {
        "stride": (rows.stride, columns.stride),
        "dilation": (rows.dilation, columns.dilation),
        "padding": Padding.explicit(columns.before, columns.after, rows.before, rows.after),
    }


def to_image(x: Value) -> Value:
    """NCHW as NHWC, or NCW as an image of one row."""
    return shapes.to_channels_last(shapes.expand_dims(x, 2) if x.rank == 3 else x)


def from_image(image: Value, rank: int) -> Value:
    return shapes.to_channels_first(shapes.squeeze(image, [1]) if rank == 3 else image)


def spatial_amounts(windows: Sequence[Window]) -> tuple[tuple[int, int], ...]:
    """The windows' padding as the amounts of a Pad."""
    return ((0, 0), (0, 0), *((window.before, window.after) for window in windows))
