"""Results worked out without any backend. Each is aimed at a mistake that runtimes have made."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from neurun import ops
from neurun.conformance.case import Case, family
from neurun.conformance.cases.layers import SAME
from neurun.conformance.data import Draw, given
from neurun.ir.padding import Padding
from neurun.ir.types import Array, ElementType, quantized
from neurun.ir.value import Value, constant

NAN, INF = float("nan"), float("inf")


def _image(rows: ArrayLike) -> Array:
    return np.asarray(rows)[None, :, :, None]


def _kernel(rows: ArrayLike) -> Value:
    return constant(_image(rows), "float32")


@family
def worked_convolution(draw: Draw) -> Iterator[Case]:
    square = given(_image([[1, 2], [3, 4]]))
    y = ops.Conv2D(padding=Padding.explicit(bottom=1))(square, _kernel([[-1], [-2]]))
    yield Case("negative_sums_stay", y, [_image([[-7, -10], [-3, -4]])])
    y = ops.Conv2D(padding=Padding.explicit(left=1, bottom=2))(square, _kernel([[1]]))
    yield Case("sides_of_padding", y, [_image([[0, 1, 2], [0, 3, 4], [0, 0, 0], [0, 0, 0]])])
    y = ops.Conv2D(padding=SAME)(square, _kernel([[1, 10], [100, 1000]]))
    yield Case("same_pads_the_end", y, [_image([[4321, 402], [43, 4]])])
    y = ops.Conv2D(clamp=ops.RELU6)(square, _kernel([[4]]), constant([-6.0]))
    yield Case("bias_before_clamp", y, [_image([[0, 2], [6, 6]])])

    # Real values 1 and 2 times 1 and -1, where padding must stand for 0, not for the stored 0.
    x, weights = given(_image([[102, 104]]), quantized("uint8", 0.5, 100)), _image([[11, 3]])
    op = ops.Conv2D(padding=Padding.explicit(left=1, right=1), output=quantized("uint8", 0.1, 50))
    y = op(x, constant(weights, quantized("uint8", 0.25, 7)))
    yield Case("padding_is_the_zero_point", y, [_image([[40, 40, 70]])])

    ramp = given(np.arange(128).reshape(1, 8, 8, 2))
    y = ops.DepthwiseConv2D(stride=(2, 2), padding=SAME)(ramp, constant(np.ones((1, 3, 1, 2)), "float32"))
    first_row = np.array([[48, 51], [60, 63], [72, 75], [84, 87]])
    last_row = [[208, 210], [216, 218], [224, 226], [232, 234]]
    yield Case("tall_kernel", y, [np.array([[first_row, first_row + 96, first_row + 192, last_row]])])
    y = ops.DepthwiseConv2D()(given([[[[1, 10]]]]), constant([[[[1.0, 2.0, 3.0, 4.0]]]]))
    yield Case("order_of_multiplied_channels", y, [[[[[1, 2, 30, 40]]]]])


@family
def worked_transpose_conv(draw: Draw) -> Iterator[Case]:
    op, square = ops.TransposeConv(stride=(2, 2), padding=SAME), given(_image([[1, 2], [3, 4]]))
    y = op(given(_image([[1, 2, 3]])), _kernel([[1, 10, 100]]))
    yield Case("padding_from_the_output", y, [_image([[1, 10, 102, 20, 203, 30], [0] * 6])])
    rows = [[2, 5, 8, 6], [6, 17, 20, 14], [16, 42, 52, 34], [18, 41, 48, 28]]
    yield Case("each_axis_padded_alone", op(square, _kernel(np.arange(1, 13).reshape(3, 4))), [_image(rows)])
    rows = [[1, 0, 2, 0], [0, 0, 0, 0], [3, 0, 4, 0], [0, 0, 0, 0]]
    yield Case("kernel_below_stride", op(square, _kernel([[1]])), [_image(rows)])


@family
def worked_pooling(draw: Draw) -> Iterator[Case]:
    y = ops.MaxPool2D(kernel=(2, 2), padding=SAME)(given(_image([[-4, -3], [-1, -2]])))
    yield Case("padding_is_not_zero", y, [_image([[-1, -2], [-1, -2]])])
    y = ops.MaxPool2D(kernel=(1, 2))(given(_image([[NAN, 1, 2, NAN]])))
    yield Case("nan_wins", y, [_image([[NAN, 2, NAN]])])
    y = ops.AvgPool2D(kernel=(2, 2), padding=SAME)(given(_image([[1, 2], [3, 6]])))
    yield Case("padding_not_counted", y, [_image([[3.0, 4.0], [4.5, 6.0]])])
    y = ops.AvgPool2D(kernel=(1, 2), padding=SAME)(given(_image([[-9, -5, 21]]), quantized("int8", 0.3, 4)))
    yield Case("padding_not_counted", y, [_image([[-7, 8, 21]])])
    y = ops.L2Pool2D(kernel=(1, 2), padding=Padding.explicit(left=1))(given(_image([[-1, 7, 17]])))
    yield Case("padding_not_counted", y, [_image([[1, 5, 13]])])
    y = ops.L2Pool2D(kernel=(1, 2))(given(_image([[99, 107, 117]]), quantized("uint8", 0.5, 100)))
    yield Case("about_the_zero_point", y, [_image([[105, 113]])])


@family
def worked_products(draw: Draw) -> Iterator[Case]:
    unit, sums = quantized("int8", 1), ElementType("int32")
    y = ops.FullyConnected(output=sums)(given([[255] * 4], quantized("uint8", 1)), constant([[127] * 4], unit))
    yield Case("no_saturation", y, [[[129540]]])
    y = ops.FullyConnected()(given(np.arange(12).reshape(2, 3, 2), unit), constant([[1, 1]], unit))
    yield Case("leading_dimensions_kept", y, [np.reshape([1, 5, 9, 13, 17, 21], (2, 3, 1))])
    yield Case("rows_by_columns", given([[1, 2], [3, 4]]) @ given([[1, 10], [100, 1000]]), [[[201, 2010], [403, 4030]]])
    yield Case("no_rows", given(np.zeros((0, 2))) @ given([[1], [2]]), [np.zeros((0, 1))])


@family
def worked_elementwise(draw: Draw) -> Iterator[Case]:
    y = given(np.reshape([1, 2, 3, 4], (2, 2, 1))) * given(np.reshape([1, 2, 3, 4], (1, 2, 2, 1)))
    yield Case("ranks_differ", y, [_image([[1, 4], [9, 16]])])
    a, b = given([7, -7, 7, -7, 5, -(2**31)], "int32"), given([2, 2, -2, -2, 0, -1], "int32")
    yield Case("div", a / b, [[3, -3, -3, 3, 0, -(2**31)]])
    yield Case("floor_div", ops.Binary(function="floor_div")(a, b), [[3, -4, -4, 3, 0, -(2**31)]])
    yield Case("floor_mod", ops.Binary(function="floor_mod")(a, b), [[1, 1, -1, -1, 0, 0]])
    yield Case("trunc_mod", ops.Binary(function="trunc_mod")(a, b), [[1, -1, 1, -1, 0, 0]])
    y = ops.Binary(function="max")(given([NAN, 1, -INF]), given([1, NAN, 2]))
    yield Case("max_keeps_nan", y, [[NAN, NAN, 2]])
    yield Case("clamp_keeps_nan", ops.Clamp(bounds=ops.RELU6)(given([NAN, -INF, 2, INF])), [[NAN, 0, 2, 6]])
    yield Case("round", ops.Unary(function="round")(given([-1.5, 0.5, 1.5, 2.5, 2.6])), [[-2, 0, 2, 2, 3]])
    a, b = given([0, 10, 255], quantized("uint8", 0.5, 10)), given([-128, 3, 127], quantized("int8", 0.25, -1))
    y = ops.Binary(function="add", output=quantized("uint8", 0.25, 200))(a, b)
    yield Case("three_quantizations", y, [[53, 204, 255]])
    y = ops.Convert(output=quantized("int8", 0.5, 3))(given([-INF, -0.75, 0.25, 0.75, 1e10, NAN]))
    yield Case("quantize", y, [[-128, 1, 3, 5, 127, -128]])
    y = ops.Convert(output=ElementType("int8"))(given([-1.9, 1.9, 300, -INF, NAN]))
    yield Case("truncate_and_saturate", y, [[-1, 1, 127, -128, 0]])
    y = ops.Select()(given([True, False], "bool"), given([1, NAN]), given([INF, 2]))
    yield Case("unchosen_is_ignored", y, [[1, 2]])


@family
def worked_movement(draw: Draw) -> Iterator[Case]:
    row, grid = given([1, 2, 3]), given([[1, 2, 3], [4, 5, 6]])
    yield Case("empty_part", ops.Concat()(given([]), given([1, 2])), [[1, 2]])
    yield Case("reflect", ops.Pad(amounts=((2, 1),), mode="reflect")(row), [[3, 2, 1, 2, 3, 2]])
    yield Case("symmetric", ops.Pad(amounts=((2, 1),), mode="symmetric")(row), [[2, 1, 1, 2, 3, 3]])
    yield Case("zero_point", ops.Pad(amounts=((1, 0),))(given([5], quantized("uint8", 1, 9))), [[9, 5]])
    y = ops.Transpose(permutation=(1, 2, 0))(given(np.arange(6).reshape(2, 1, 3)))
    yield Case("not_the_inverse", y, [[[[0, 3], [1, 4], [2, 5]]]])
    yield Case("backwards", ops.Slice(start=(1, 2), size=(2, 2), step=(-1, -2))(grid), [[[6, 4], [3, 1]]])
    yield Case("row_major", ops.Reshape(shape=(3, 2))(grid), [[[1, 2], [3, 4], [5, 6]]])
    yield Case("rows", ops.Broadcast(shape=(2, 3))(row), [[[1, 2, 3], [1, 2, 3]]])
    yield Case("bits_of_one", ops.Reinterpret(output=ElementType("int32"))(given([1.0])), [[0x3F800000]])
    yield Case("per_row", ops.Gather(axis=1, batch_dims=1)(grid, given([[2], [0]], "int32")), [[[3], [4]]])
    yield Case("row_then_column", ops.GatherND()(grid, given([[1, 0], [0, 2]], "int32")), [[4, 3]])
    y = ops.ScatterND(combine="add")(row, given([[0], [0]], "int32"), given([10, 100]))
    yield Case("repeats_accumulate", y, [[111, 2, 3]])
    yield Case("clamped", ops.UpdateSlice()(row, given([8, 9]), given([2], "int32")), [[1, 8, 9]])


@family
def worked_axes(draw: Draw) -> Iterator[Case]:
    ties = given([1, 7, 0, 7, 0])
    yield Case("first_of_equals", ops.ArgReduce(function="max")(ties), [1])
    yield Case("ties_in_order", ops.TopK(k=4).apply(ties), [[7, 7, 1, 0], [1, 3, 0, 2]])
    yield Case("from_the_end", ops.CumSum(exclusive=True, reverse=True)(ties), [[14, 7, 7, 0, 0]])
    y = ops.Reduce(function="sum", axes=(0,))(given([11, 12, 13], quantized("uint8", 0.5, 10)))
    yield Case("one_zero_point", y, [16])
    y = ops.Softmax(output=quantized("uint8", 1 / 256))(given([5, 4, 4, -128], quantized("int8", np.log(2))))
    yield Case("powers_of_two", y, [[128, 64, 64, 0]])


@family
def worked_resize(draw: Draw) -> Iterator[Case]:
    y = ops.Resize(size=(10, 10), mode="bilinear", coordinates="half_pixel")(given(_image([[5, 1], [1, 5]])))
    first_row = np.array([5, 5, 5, 4.2, 3.4, 2.6, 1.8, 1, 1, 1])
    # The image is 3 + 2 * f(row) * f(column), where f runs from 1 to -1.
    yield Case("half_pixel", y, [_image(3 + np.outer(first_row - 3, first_row - 3) / 2)])
    row = given(_image([[0, 6]]))
    y = ops.Resize(size=(1, 4), mode="bilinear", coordinates="align_corners")(row)
    yield Case("align_corners", y, [_image([[0, 2, 4, 6]])])
    yield Case("asymmetric", ops.Resize(size=(1, 4), mode="bilinear")(row), [_image([[0, 3, 6, 6]])])
    yield Case("nearest", ops.Resize(size=(1, 5), mode="nearest")(row), [_image([[0, 0, 0, 6, 6]])])
