"""The nodes that this backend accepts. Its buffers are Planes, so the weights are channels first too."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from scipy import linalg, ndimage, signal

from neurun import ops
from neurun.plugin import Array, Buffers, Declined, Node, Stage, StageGenerator, Step
from neurun_scipy.median import MedianFilter

if TYPE_CHECKING:
    from neurun_scipy import SciPyBackend

stages: StageGenerator[SciPyBackend] = StageGenerator()


@stages.register
def median(op: MedianFilter, node: Node, backend: SciPyBackend) -> Stage:
    def stage(buffers: Buffers) -> Step:
        x, y = buffers[node.inputs[0]].data, buffers[node.outputs[0]].data
        return lambda: ndimage.median_filter(x, (1, 1, op.size, op.size), output=y, mode="nearest")

    return stage


@stages.register
def conv(op: ops.Conv2D, node: Node, backend: SciPyBackend) -> Stage | Declined:
    if node.inputs[0].shape[3] != node.inputs[1].shape[3]:
        return Declined("groups are not implemented")

    def correlate(image: Array, weights: Array, sums: Array) -> None:
        filters, _, *kernel = weights.shape
        windows = np.lib.stride_tricks.sliding_window_view(image, kernel, axis=(1, 2))
        patches = windows[:, :: op.stride[0], :: op.stride[1]].transpose(0, 3, 4, 1, 2).reshape(-1, sums[0].size)
        # BLAS is column-major, so it is given the transposed product.
        sums[...] = linalg.blas.sgemm(1, patches.T, weights.reshape(filters, -1).T).T.reshape(sums.shape)

    return _convolution(op, node, correlate)


@stages.register
def depthwise(op: ops.DepthwiseConv2D, node: Node, backend: SciPyBackend) -> Stage | Declined:
    def correlate(image: Array, weights: Array, sums: Array) -> None:
        multiplier = len(sums) // len(image)
        for channel, kernel in enumerate(weights[0]):
            plane = signal.correlate(image[channel // multiplier], kernel, "valid", backend.options.method)
            sums[channel] = plane[:: op.stride[0], :: op.stride[1]]

    return _convolution(op, node, correlate)


def _convolution(
    op: ops.Conv2D | ops.DepthwiseConv2D, node: Node, correlate: Callable[[Array, Array, Array], None]
) -> Stage | Declined:
    """`correlate(image, weights, sums)` gets one padded image; the bias and the clamp follow here."""
    if node.inputs[0].dtype != np.float32:
        return Declined(f"{node.inputs[0].element} is not implemented", remedy="use a float32 model")
    if op.dilation != (1, 1):
        return Declined("dilation is not implemented")
    if not node.outputs[0].type.size:
        return Declined("the output is empty")
    pad = op.padding.value

    def stage(buffers: Buffers) -> Step:
        x, weights, *bias = (buffers[value].data for value in node.inputs)
        y = buffers[node.outputs[0]].data

        def step() -> None:
            for image, sums in zip(x, y, strict=True):
                correlate(np.pad(image, ((0, 0), (pad.top, pad.bottom), (pad.left, pad.right))), weights, sums)
            if bias:
                np.add(y, bias[0][:, None, None], out=y)
            if op.clamp:
                np.clip(y, *op.clamp, out=y)

        return step

    return stage
