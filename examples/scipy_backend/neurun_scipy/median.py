"""An operation that neurun does not have."""

from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from neurun.errors import Invalid
from neurun.plugin import Array, Node, Operation, TensorType


class MedianFilter(Operation):
    """The median of each `size` by `size` window of an 8-bit NHWC image, whose edge pixels repeat."""

    size: Literal[3, 5, 7] = 3

    def infer(self, x: TensorType) -> TensorType:
        x.require_axes("NHWC")
        x.require_per_tensor()
        if x.dtype not in (np.uint8, np.int8):
            raise Invalid(f"expected 8-bit pixels, got {x.element}")
        return x

    def reference(self, x: Array) -> Array:
        """With this, `cpu` can run the operation and judge other backends' results."""
        margin = (self.size // 2, self.size // 2)
        padded = np.pad(x, ((0, 0), margin, margin, (0, 0)), "edge")
        windows = sliding_window_view(padded, (self.size, self.size), axis=(1, 2))
        return np.asarray(np.median(windows, axis=(-2, -1)), x.dtype)


def window_fits_image(op: MedianFilter, node: Node) -> None:
    """A validator rule. The annotation of `op` says which nodes it checks, whichever backend is to run them."""
    _, height, width, _ = node.inputs[0].shape
    if op.size > min(height, width):
        raise Invalid(f"a window of {op.size} exceeds the image of {height} by {width}", remedy="is the input NCHW?")
