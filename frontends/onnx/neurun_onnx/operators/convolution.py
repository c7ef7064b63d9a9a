"""Convolutions."""

from __future__ import annotations

from typing import Unpack

from neurun import ElementType, Value
from neurun.recipes import convolution
from neurun_onnx.operators.table import operator
from neurun_onnx.operators.windows import Geometry, Sizes, sharing, sliding_windows, stated_windows


@operator("Conv")
def conv(
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    group: int = 1,
    output: ElementType | None = None,
    **geometry: Unpack[Geometry],
) -> Value:
    return convolution.conv(x, w, bias, sliding_windows(x, geometry, w), group, output)


@operator("ConvTranspose")
def conv_transpose(
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    group: int = 1,
    output_padding: Sizes = (),
    output_shape: Sizes = (),
    output: ElementType | None = None,
    **geometry: Unpack[Geometry],
) -> Value:
    windows, auto_pad = stated_windows(x, geometry, w), geometry.get("auto_pad", "NOTSET")
    extras = output_padding or [0] * len(windows)
    whole = [(n - 1) * k.stride + k.span + extra for n, k, extra in zip(x.shape[2:], windows, extras, strict=True)]
    sizes = output_shape[-len(windows) :]
    if not sizes and auto_pad.startswith("SAME"):
        sizes = [n * window.stride for n, window in zip(x.shape[2:], windows, strict=True)]
    if sizes:
        windows = [sharing(k, max(full - n, 0), auto_pad) for k, full, n in zip(windows, whole, sizes, strict=True)]
    else:
        sizes = [full - window.before - window.after for full, window in zip(whole, windows, strict=True)]
    return convolution.conv_transpose(x, w, bias, windows, sizes, group, output)
