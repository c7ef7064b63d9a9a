"""Sliding windows on channels-first tensors, and the way from those to NHWC images and back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from neurun.ir.padding import Padding
from neurun.ir.value import Value
from neurun.recipes import shapes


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
