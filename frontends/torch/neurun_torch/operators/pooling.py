"""Pooling. Each operator also takes a tensor without a batch axis."""

from __future__ import annotations

import math
from collections.abc import Callable

from neurun import ElementType, Value, ops
from neurun.plugin import Results, sizes
from neurun.recipes import pooling, shapes
from neurun.recipes.basic import binary, convert, reshape
from neurun.recipes.windows import Window
from neurun_torch.operators.table import Sizes, operator, per_axis


def _windows(count: int, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes | int = 1) -> list[Window]:
    taps, strides, pads, dilations = (per_axis(given, count) for given in (kernel, stride or kernel, padding, dilation))
    return list(map(Window, taps, strides, dilations, pads, pads))


def _batched(x: Value, count: int) -> tuple[Value, Callable[[Value], Value]]:
    """With a batch axis, and the function that takes it away again."""
    if x.rank == count + 2:
        return x, lambda result: result
    return shapes.expand_dims(x, 0), lambda result: shapes.squeeze(result, [0])


def _register(count: int) -> None:
    def is_float(x: Value, *others: object) -> bool:
        return bool(x.dtype.is_floating_point)  # type: ignore[attr-defined]

    @operator(f"max_pool{count}d", is_float)
    def max_pool(x: Value, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, ceil_mode: bool) -> Value:
        x, restore = _batched(x, count)
        windows = pooling.overhanging(x, _windows(count, kernel, stride, padding, dilation), ceil_mode)
        return restore(pooling.pool(ops.MaxPool2D, x, windows))

    @operator(f"max_pool{count}d_with_indices", is_float)
    def with_indices(
        x: Value, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, ceil_mode: bool
    ) -> Results:
        x, restore = _batched(x, count)
        windows = pooling.overhanging(x, _windows(count, kernel, stride, padding, dilation), ceil_mode)
        greatest = pooling.pool(ops.MaxPool2D, x, windows)
        places = binary("floor_mod", pooling.positions_of(greatest, x, windows, False), math.prod(x.shape[2:]))
        return restore(greatest), restore(places)

    @operator(f"avg_pool{count}d", is_float)
    def avg_pool(
        x: Value,
        kernel: Sizes,
        stride: Sizes,
        padding: Sizes,
        ceil_mode: bool,
        counts_padding: bool,
        divisor: int | None = None,
        *,
        output: ElementType | None = None,
    ) -> Value:
        (x, restore), windows = _batched(x, count), _windows(count, kernel, stride, padding)
        extended = pooling.overhanging(x, windows, ceil_mode)
        if divisor:
            mean = pooling.mean_with_padding(convert(x, "float32") if x.quantization else x, extended, False)
            return restore(mean * (math.prod(window.taps for window in windows) / divisor))
        if counts_padding and any(window.before for window in windows):
            return restore(pooling.mean_with_padding(x, windows, ceil_mode, output))
        return restore(pooling.pool(ops.AvgPool2D, x, extended, output))


for _count in (1, 2, 3):
    _register(_count)


@operator("adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d")
def adaptive_avg_pool(x: Value, extents: Sizes, *, output: ElementType | None = None) -> Value:
    axes = tuple(range(x.rank - len(extents), x.rank))
    if all(sizes.same(extent, 1) for extent in extents):
        return ops.Reduce(function="mean", axes=axes, keep_dims=True, output=output)(x)
    x = convert(x, "float32") if x.quantization else x
    for axis, count in zip(axes, extents, strict=True):
        x = _adaptive_mean(x, axis, count)
    return x


def _adaptive_mean(x: Value, axis: int, count: int) -> Value:
    """Window i reaches from floor(i * extent / count) up to ceil((i + 1) * extent / count)."""
    extent, before, after = x.shape[axis], x.shape[:axis], x.shape[axis + 1 :]
    if whole := sizes.exact_quotient(extent, count):
        mean = ops.Reduce(function="mean", axes=(axis + 1,))
        return x if sizes.same(whole, 1) else mean(reshape(x, (*before, count, whole, *after)))
    index, trailing = reshape(shapes.arange(count, "int64"), (count, 1)), (1,) * len(after)
    start, end = index * extent / count, (index * extent + (extent + count - 1)) / count
    places = start + shapes.arange(extent // count + 2, "int64")
    inside = reshape(binary("less", places, end), (*places.shape, *trailing))
    taps = ops.Select()(inside, ops.Gather(axis=axis)(x, binary("min", places, extent - 1)), x.like(0))
    return ops.Reduce(function="sum", axes=(axis + 1,))(taps) / reshape(
        convert(end - start, x.dtype), (count, *trailing)
    )
