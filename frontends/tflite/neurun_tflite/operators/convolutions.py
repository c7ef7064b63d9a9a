"""Convolutions, pooling and resizing of images."""

from __future__ import annotations

from typing import Any

import numpy as np

from neurun import Value, constant, ops, quantized
from neurun.errors import Invalid
from neurun.plugin import Array
from neurun.recipes import volumes
from neurun.recipes.basic import reinterpret, transpose
from neurun_tflite.operators.lowering import operator
from neurun_tflite.operators.operands import fused_clamp, integers, padding
from neurun_tflite.operators.products import product, product_inputs
from neurun_tflite.records import Use

# Beyond this, float32 cannot tell positions apart.
_LONGEST_SIDE = 1 << 24
_POOLS = {"AVERAGE_POOL_2D": ops.AvgPool2D, "MAX_POOL_2D": ops.MaxPool2D, "L2_POOL_2D": ops.L2Pool2D}


def _window(use: Use) -> dict[str, Any]:
    options = use.options
    return {
        "stride": (options["StrideH"], options["StrideW"]),
        "dilation": (options.get("DilationHFactor", 1), options.get("DilationWFactor", 1)),
        "padding": padding(use),
        "clamp": fused_clamp(use),
        "output": use.requantized,
    }


@operator("CONV_2D")
def conv_2d(use: Use, x: Value, weights: Value, bias: Value | None = None) -> Value:
    is_per_channel = weights.quantization is not None and weights.quantization.axis is not None
    return product(ops.Conv2D(**_window(use)), x, weights, bias, is_asymmetric=is_per_channel)


@operator("DEPTHWISE_CONV_2D")
def depthwise_conv_2d(use: Use, x: Value, weights: Value, bias: Value | None = None) -> Value:
    return product(ops.DepthwiseConv2D(**_window(use)), x, weights, bias, is_asymmetric=True)


@operator("TRANSPOSE_CONV")
def transpose_conv(use: Use, shape: Value, weights: Value, x: Value, bias: Value | None = None) -> Value:
    _, height, width, _ = integers(shape, 4)
    return ops.TransposeConv(output_size=(height, width), **_window(use))(*product_inputs(x, weights, bias))


def _depth_padding(use: Use, size: int, taps: int) -> tuple[int, int]:
    stride, dilation = use.options["StrideD"], use.options["DilationDFactor"]
    if min(stride, dilation) < 1:
        raise Invalid(f"the depth cannot have stride {stride} and dilation {dilation}")
    amounts = padding(use).resolve((size, 1), ((taps - 1) * dilation + 1, 1), (stride, 1))
    return amounts.top, amounts.bottom


@operator("CONV_3D")
def conv_3d(use: Use, x: Value, weights: Value, bias: Value | None = None) -> Value:
    depth, taps = x.type.require_axes("NDHWC")[1], weights.type.require_axes("DHWIO")[0]
    return volumes.conv_3d(
        ops.Conv2D(**_window(use)),
        *product_inputs(x, transpose(weights, (4, 0, 1, 2, 3)), bias),
        stride=use.options["StrideD"],
        dilation=use.options["DilationDFactor"],
        padding=_depth_padding(use, depth, taps),
    )


@operator("CONV_3D_TRANSPOSE")
def conv_3d_transpose(use: Use, shape: Value, weights: Value, x: Value, bias: Value | None = None) -> Value:
    (_, depth, height, width, _), taps = integers(shape, 5), weights.type.require_axes("DHWOI")[0]
    return volumes.transpose_conv_3d(
        ops.TransposeConv(output_size=(height, width), **_window(use)),
        *product_inputs(x, transpose(weights, (3, 0, 1, 2, 4)), bias),
        stride=use.options["StrideD"],
        dilation=use.options["DilationDFactor"],
        front=_depth_padding(use, depth, taps)[0],
        size=depth,
    )


def _scaled(x: Value) -> Value:
    """Raw pixels have no scale, but are pooled and interpolated like quantized numbers."""
    return reinterpret(x, quantized(x.dtype, 1.0)) if x.dtype.kind in "iu" and not x.quantization else x


@operator(*_POOLS)
def pool_2d(use: Use, x: Value) -> Value:
    return _POOLS[use.name](kernel=(use.options["FilterHeight"], use.options["FilterWidth"]), **_window(use))(
        _scaled(x)
    )


def _resize(use: Use, size: Value, **parameters: Any) -> ops.Resize:
    aligned, centered = use.options["AlignCorners"], use.options["HalfPixelCenters"]
    height, width = integers(size, 2)
    if max(height, width) > _LONGEST_SIDE:
        raise Invalid(f"cannot resize to {height} by {width}")
    coordinates: Any = "align_corners" if aligned else "half_pixel" if centered else "asymmetric"
    return ops.Resize(size=(height, width), coordinates=coordinates, **parameters)


@operator("RESIZE_BILINEAR")
def resize_bilinear(use: Use, x: Value, size: Value) -> Value:
    if use.options["AlignCorners"] and use.options["HalfPixelCenters"]:
        raise Invalid("align_corners and half_pixel_centers exclude each other")
    return _resize(use, size, mode="bilinear")(_scaled(x))


@operator("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest_neighbor(use: Use, x: Value, size: Value) -> Value:
    is_rounded = use.options["AlignCorners"] or use.options["HalfPixelCenters"]
    op = _resize(use, size, mode="nearest", rounding="half_up" if is_rounded else "floor")
    resized = op(x)
    picks = [_nearest_sources(use, x.shape[1 + axis], op.size[axis]) for axis in (0, 1)]
    if all(np.array_equal(picks[axis], op.samples(x.type, axis).first) for axis in (0, 1)):
        return resized
    return ops.Gather(axis=2)(ops.Gather(axis=1)(x, constant(picks[0])), constant(picks[1]))


def _nearest_sources(use: Use, extent: int, size: int) -> Array:
    """LiteRT finds positions in float32, which at some sizes picks the neighbour of the exact one."""
    aligned, centered = use.options["AlignCorners"], use.options["HalfPixelCenters"]
    scale = np.float32((extent - 1) / (size - 1) if aligned and size > 1 else extent / size)
    positions = ((np.arange(size, dtype=np.float32) + 0.5 * centered) * scale).astype(np.float64)
    return np.asarray(np.minimum(np.floor(positions + 0.5 * aligned), extent - 1), np.int32)
