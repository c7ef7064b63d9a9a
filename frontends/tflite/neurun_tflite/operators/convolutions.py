"""Convolutions, pooling and resizing of images."""

from __future__ import annotations

from typing import Any

from neurun import Value, ops
from neurun.errors import Invalid
from neurun_tflite.operators.lowering import operator
from neurun_tflite.operators.operands import fused_clamp, integers, padding
from neurun_tflite.operators.products import product_inputs
from neurun_tflite.records import Use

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
    return ops.Conv2D(**_window(use))(*product_inputs(x, weights, bias))


@operator("DEPTHWISE_CONV_2D")
def depthwise_conv_2d(use: Use, x: Value, weights: Value, bias: Value | None = None) -> Value:
    return ops.DepthwiseConv2D(**_window(use))(*product_inputs(x, weights, bias))


@operator("TRANSPOSE_CONV")
def transpose_conv(use: Use, shape: Value, weights: Value, x: Value, bias: Value | None = None) -> Value:
    _, height, width, _ = integers(shape, 4)
    return ops.TransposeConv(output_size=(height, width), **_window(use))(*product_inputs(x, weights, bias))


@operator(*_POOLS)
def pool_2d(use: Use, x: Value) -> Value:
    return _POOLS[use.name](kernel=(use.options["FilterHeight"], use.options["FilterWidth"]), **_window(use))(x)


@operator("RESIZE_BILINEAR")
def resize_bilinear(use: Use, x: Value, size: Value) -> Value:
    aligned, centered = use.options["AlignCorners"], use.options["HalfPixelCenters"]
    if aligned and centered:
        raise Invalid("align_corners and half_pixel_centers exclude each other")
    height, width = integers(size, 2)
    return ops.Resize(
        size=(height, width),
        mode="bilinear",
        coordinates="align_corners" if aligned else "half_pixel" if centered else "asymmetric",
    )(x)


@operator("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest_neighbor(use: Use, x: Value, size: Value) -> Value:
    aligned, centered = use.options["AlignCorners"], use.options["HalfPixelCenters"]
    height, width = integers(size, 2)
    return ops.Resize(
        size=(height, width),
        mode="nearest",
        coordinates="align_corners" if aligned else "half_pixel" if centered else "asymmetric",
        rounding="half_up" if aligned or centered else "floor",
    )(x)
