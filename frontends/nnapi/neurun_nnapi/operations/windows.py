"""Convolutions, pooling, resizing and matrix products."""

import math
from collections.abc import Callable, Sequence
from typing import Annotated, Literal, NamedTuple

import numpy as np

from neurun import ElementType, Padding, Value, ops
from neurun.errors import Invalid
from neurun.recipes.basic import adjoint, reshape
from neurun.recipes.resizing import resize
from neurun.recipes.shapes import to_channels_first, to_channels_last
from neurun_nnapi.codes import OperandCode, PaddingCode
from neurun_nnapi.codes import OperationCode as Op
from neurun_nnapi.codes import OperationCodeEx as Ex
from neurun_nnapi.errors import bad_data
from neurun_nnapi.operands import Operand
from neurun_nnapi.operations.kinds import (
    FLOAT,
    INT,
    INT32,
    NUMBER,
    PER_CHANNEL,
    QUANT8,
    REAL,
    WIDTH_HEIGHT,
    Bool,
    Clamp,
    Image,
    Int,
    Ints,
    Tensor,
    Tensor2D,
    WidthHeight,
    choice,
    float_scalar,
    if_quantized,
    numbers,
    only_number,
    scalars,
    several,
    tensor,
)
from neurun_nnapi.operations.signature import Codes
from neurun_nnapi.operations.table import Code, operation


def _explicit(left: int, right: int, top: int, bottom: int) -> Padding:
    if min(left, right, top, bottom) < 0:
        raise Invalid(f"padding must not be negative, got {left, right, top, bottom}")
    return Padding.explicit(left, right, top, bottom)


_implicit = choice(
    {PaddingCode.PADDING_SAME: Padding.same(), PaddingCode.PADDING_VALID: Padding.valid()}, "a PaddingCode"
)
_IMPLICIT, _EXPLICIT = scalars(INT, read=_implicit), scalars(INT, 4, _explicit)

AnyPadding = Annotated[Padding, _IMPLICIT, _EXPLICIT]
Filter = Annotated[Value, tensor(lambda lead: (lead, *PER_CHANNEL) if lead in QUANT8 else (lead,), 4)]
Bias = Annotated[Value, tensor(if_quantized(INT32), 1)]


def in_layout(nchw: bool, compute: Callable[..., Value], x: Value, *others: Value) -> Value:
    """`compute` works on NHWC."""
    return to_channels_first(compute(to_channels_last(x), *others)) if nchw else compute(x, *others)


def _check_bias(inputs: Sequence[Operand], outputs: Sequence[Operand]) -> None:
    x, weights, bias = (operand.type for operand in inputs[:3])
    product = x.scale * weights.scale
    if product and not math.isclose(bias.scale, product, rel_tol=1e-3):
        raise bad_data(
            f"input 2 (bias, operand {inputs[2].number}) must have the product of the input's and the weights' "
            f"scales, {product:g}, got {bias.scale:g}"
        )


def _require_channels(x: Value, nchw: bool, wanted: float, reason: str) -> None:
    if x.shape[1 if nchw else 3] != wanted:
        raise Invalid(f"input 0 must have {wanted:g} channels, given {reason}, got {x.type}")


@operation(Op.CONV_2D, REAL, check=_check_bias)
def conv(
    x: Image, filter: Filter, bias: Bias, padding: AnyPadding, stride: WidthHeight, activation: Clamp,
    nchw: Bool = False, dilation: WidthHeight = (1, 1), *, output: ElementType,
) -> Value:  # fmt: skip
    _require_channels(x, nchw, filter.shape[3], f"the filter {filter.type}")
    op = ops.Conv2D(padding=padding, stride=stride, dilation=dilation, clamp=activation, output=output)
    return in_layout(nchw, op, x, filter, bias)


@operation(Op.GROUPED_CONV_2D, REAL, check=_check_bias)
def grouped_conv(
    x: Image, filter: Filter, bias: Bias, padding: AnyPadding, stride: WidthHeight, groups: Int, activation: Clamp,
    nchw: Bool, *, output: ElementType,
) -> Value:  # fmt: skip
    _require_channels(x, nchw, groups * filter.shape[3], f"{groups} groups and the filter {filter.type}")
    return in_layout(nchw, ops.Conv2D(padding=padding, stride=stride, clamp=activation, output=output), x, filter, bias)


@operation(Op.DEPTHWISE_CONV_2D, REAL, check=_check_bias)
def depthwise_conv(
    x: Image, filter: Filter, bias: Bias, padding: AnyPadding, stride: WidthHeight, multiplier: Int,
    activation: Clamp, nchw: Bool = False, dilation: WidthHeight = (1, 1), *, output: ElementType,
) -> Value:  # fmt: skip
    channels = filter.shape[3] / multiplier if multiplier else math.inf
    _require_channels(x, nchw, channels, f"the multiplier {multiplier} and the filter {filter.type}")
    op = ops.DepthwiseConv2D(padding=padding, stride=stride, dilation=dilation, clamp=activation, output=output)
    return in_layout(nchw, op, x, filter, bias)


class Cropping(NamedTuple):
    """A transposed convolution's padding. The implicit kind comes with the output's shape."""

    padding: Padding
    shape: tuple[int, ...] | None = None

    def size(self, nchw: bool) -> tuple[int, int] | None:
        if self.shape is None:
            return None
        if len(self.shape) != 4:
            raise Invalid(f"the output shape must have 4 entries, got {list(self.shape)}")
        return (self.shape[2], self.shape[3]) if nchw else (self.shape[1], self.shape[2])


AnyCropping = Annotated[
    Cropping,
    several(
        tensor(INT32, 1), _IMPLICIT, read=lambda shape, code: Cropping(_implicit(only_number(code)), numbers(shape))
    ),
    scalars(INT, 4, lambda *amounts: Cropping(_explicit(*amounts))),
]


@operation(Op.TRANSPOSE_CONV_2D, REAL, check=_check_bias)
def transpose_conv(
    x: Image, filter: Filter, bias: Bias, padding: AnyCropping, stride: WidthHeight, activation: Clamp, nchw: Bool,
    *, output: ElementType,
) -> Value:  # fmt: skip
    size = padding.size(nchw)
    op = ops.TransposeConv(padding=padding.padding, output_size=size, stride=stride, clamp=activation, output=output)
    return in_layout(nchw, op, x, filter, bias)


@operation(Ex.TRANSPOSE_CONV_EX, REAL)
def transpose_conv_ex(
    shape: Ints, filter: Image, x: Image, padding: Annotated[Padding, _IMPLICIT], stride: WidthHeight,
    *, output: ElementType,
) -> Value:  # fmt: skip
    size = Cropping(padding, shape).size(nchw=False)
    return ops.TransposeConv(padding=padding, output_size=size, stride=stride, output=output)(x, filter)


def _pool(code: Code, kind: type[ops.Pool2D], types: Codes) -> None:
    @operation(code, types)
    def lower(
        x: Image, padding: AnyPadding, stride: WidthHeight, window: WidthHeight, activation: Clamp,
        nchw: Bool = False, *, output: ElementType,
    ) -> Value:  # fmt: skip
        return in_layout(nchw, kind(padding=padding, stride=stride, kernel=window, clamp=activation, output=output), x)


_pool(Op.AVERAGE_POOL_2D, ops.AvgPool2D, REAL)
_pool(Op.MAX_POOL_2D, ops.MaxPool2D, REAL)
_pool(Op.L2_POOL_2D, ops.L2Pool2D, FLOAT)

# Whole numbers are the new size, and floats are factors.
Target = Annotated[tuple[float, float], WIDTH_HEIGHT, scalars(float_scalar, 2, lambda width, height: (height, width))]


def _resize(
    x: Value, mode: Literal["nearest", "bilinear"], target: Sequence[float], corners: bool, half: bool
) -> Value:
    if corners and half:
        raise Invalid("align_corners and half_pixel_centers exclude each other")
    if not all(0 < n < 1 << 31 for n in target):
        raise Invalid(f"the size or scale must be positive, got {target[1]} by {target[0]}")
    height, width = (
        n if isinstance(n, int) else math.floor(np.float32(n) * extent)
        for n, extent in zip(target, x.shape[1:3], strict=True)
    )
    return resize(x, mode, (height, width), corners, half)


@operation(Op.RESIZE_BILINEAR, REAL)
def resize_bilinear(
    x: Image, size: Target, nchw: Bool = False, align_corners: Bool = False, half_pixel_centers: Bool = False
) -> Value:
    return in_layout(nchw, lambda x: _resize(x, "bilinear", size, align_corners, half_pixel_centers), x)


@operation(Op.RESIZE_NEAREST_NEIGHBOR, REAL, arithmetic=False)
def resize_nearest(
    x: Image, size: Target, nchw: Bool, align_corners: Bool = False, half_pixel_centers: Bool = False
) -> Value:
    return in_layout(nchw, lambda x: _resize(x, "nearest", size, align_corners, half_pixel_centers), x)


Matrices = Annotated[Value, tensor(rank=range(2, 5))]


@operation(Op.FULLY_CONNECTED, REAL, check=_check_bias)
def fully_connected(x: Matrices, weights: Tensor2D, bias: Bias, activation: Clamp, *, output: ElementType) -> Value:
    return ops.FullyConnected(clamp=activation, output=output)(reshape(x, (-1, weights.shape[1])), weights, bias)


@operation(Op.BATCH_MATMUL, (*FLOAT, *INT32, OperandCode.TENSOR_QUANT8_ASYMM_SIGNED))
def batch_matmul(a: Matrices, b: Matrices, adj_x: Bool = False, adj_y: Bool = False, *, output: ElementType) -> Value:
    return batch_matmul_ex(a, b, adj_x, adj_y, output=output)


@operation(Ex.BATCH_MATMUL_EX, NUMBER)
def batch_matmul_ex(a: Tensor, b: Tensor, adj_x: Bool, adj_y: Bool, *, output: ElementType) -> Value:
    return ops.MatMul(output=output)(adjoint(a) if adj_x else a, adjoint(b) if adj_y else b)
