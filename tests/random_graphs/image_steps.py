"""Steps that slide a window along the last one or two axes of [batch, channels, ...], or resample them."""

import math

import numpy as np

from tests.random_graphs.building import require
from tests.random_graphs.drawing import step


def window(d, x, kernels=(1, 2, 3, 3, 3, 5), dilations=(1, 1, 1, 2)):
    """The attributes of a window that fits `x` in every run."""
    axes, square = range(2, x.rank), d.chance(0.7)
    drawn = [(d.pick(*kernels), d.pick(1, 1, 1, 2, 3), d.pick(*dilations)) for _ in axes]
    kernel, strides, spacing = zip(*([drawn[0]] * len(drawn) if square else drawn), strict=True)
    attributes = {"kernel_shape": kernel, "strides": strides}
    require(all(x.least(axis) for axis in axes))
    if max(spacing) == 1 and min(np.subtract(kernel, strides)) >= 0 and d.chance(0.25):
        return attributes | {"auto_pad": d.pick("SAME_UPPER", "SAME_LOWER")}
    same = d.chance(0.6)
    pads = [k // 2 if same else d.between(0, k - 1) for k in kernel * 2]
    for i, axis in enumerate(axes):
        require(x.least(axis) + pads[i] + pads[i + len(axes)] > (kernel[i] - 1) * spacing[i])
    return attributes | {"pads": pads} | ({"dilations": spacing} if max(spacing) > 1 else {})


def _convolve(d, x, filters, groups, attributes):
    shape = (filters, x.shape[1] // groups, *attributes["kernel_shape"])
    factors = d.factors(x, shape, 0, math.prod(shape[1:]), d.pick(None, filters, filters))
    return d.op("Conv", x, *factors, group=groups, **attributes)


@step(6, exact=True)
def convolution(d):
    x = d.tensor(3, 4, fixed=[1])
    groups = d.pick(1, 1, 1, math.gcd(x.shape[1], 2))
    return _convolve(d, x, groups * d.channels(), groups, window(d, x))


@step(3, exact=True)
def convolution_that_keeps_the_shape(d):
    x, taps = d.tensor(4, fixed=[1], where=lambda x: x.least(2) * x.least(3)), d.pick(1, 3, 3)
    return _convolve(d, x, x.shape[1], 1, {"kernel_shape": [taps] * 2, "pads": [taps // 2] * 4})


@step(3, exact=True)
def depthwise_convolution(d):
    x = d.tensor(3, 4, fixed=[1])
    return _convolve(d, x, x.shape[1] * d.pick(1, 1, 2), x.shape[1], window(d, x))


@step(2, exact=True)
def transposed_convolution(d):
    x, filters = d.tensor(3, 4, fixed=[1]), d.channels()
    require(all(x.least(axis) for axis in range(x.rank)))
    kernel, strides = ([d.between(1, most) for _ in range(2, x.rank)] for most in (4, 3))
    pads, extra = [d.between(0, (k - 1) // 2) for k in kernel * 2], [d.between(0, s - 1) for s in strides]
    factors = d.factors(x, (x.shape[1], filters, *kernel), 1, x.shape[1], d.pick(None, filters))
    return d.op("ConvTranspose", x, *factors, strides=strides, pads=pads, output_padding=extra)


def _pool_window(d, x):
    attributes = window(d, x, kernels=(2, 2, 3, 5), dilations=(1,))
    return attributes | {"ceil_mode": int("pads" in attributes and d.chance(0.3))}


@step(2, exact=True)
def max_pool(d):
    x = d.tensor(3, 4, fixed=[1])
    return d.op("MaxPool", x, **_pool_window(d, x))


@step(2)
def average_pool(d):
    x = d.tensor(3, 4, fixed=[1])
    return d.op("AveragePool", x, count_include_pad=d.pick(0, 1), **_pool_window(d, x))


@step()
def global_pool(d):
    x = d.tensor(3, 4, fixed=[1], where=lambda x: x.least(2) * x.least(-1))
    return d.op(d.pick("GlobalAveragePool", "GlobalMaxPool"), x)


@step()
def squeeze_and_excite(d):
    x = d.tensor(4, fixed=[1], where=lambda x: x.least(2) * x.least(3))
    gate = d.op("Conv", d.op("GlobalAveragePool", x), d.normal(x.shape[1], x.shape[1], 1, 1))
    return d.op("Mul", x, d.op(d.pick("Sigmoid", "HardSigmoid"), gate))


def _image(d):
    return d.tensor(4, fixed=[1], where=lambda x: x.least(2) * x.least(3))


def _coordinates(d):
    return {"coordinate_transformation_mode": d.pick("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners")}


@step(2, exact=True)
def nearest_resize(d):
    """Not to any size: where a position falls on the edge between two pixels, ONNX Runtime's float32 misses it."""
    x, scales = _image(d), [1, 1, *(d.pick(0.5, 0.8, 1, 1.5, 2, 2, 4) for _ in range(2))]
    require(min(x.least(axis) * scales[axis] for axis in (2, 3)) >= 1)
    # Nor does it sample an image whose size stays the same.
    require(all(int(v.shape[a] * scales[a]) != v.shape[a] or scales[a] == 1 for v in x.values for a in (2, 3)))
    coordinates, rounding = d.pick(
        ("asymmetric", "floor"), ("half_pixel", "round_prefer_floor"), ("asymmetric", "ceil")
    )
    return d.op(
        "Resize", x, None, np.float32(scales), coordinate_transformation_mode=coordinates, nearest_mode=rounding
    )


@step(2)
def linear_resize(d):
    x, other = _image(d), _image(d)
    match d.between(0, 3):
        case 0:
            return d.op("Resize", x, None, np.float32([1, 1, 2, d.pick(1, 2, 3)]), mode="linear", **_coordinates(d))
        case 1:
            size = d.op("Shape", other, start=2)
        case 2:
            size = d.op("Add", d.op("Div", d.op("Shape", x, start=2), 2), 1)
        case _:
            size = [d.between(1, 12), d.between(1, 12)]
    sizes = d.sizes(d.op("Shape", x, end=2), size)
    return d.op("Resize", x, None, None, sizes, mode="linear", **_coordinates(d))


@step(exact=True)
def depth_to_space(d):
    x = d.tensor(4, fixed=[1], where=lambda x: x.shape[1] % 4 == 0)
    return d.op("DepthToSpace", x, blocksize=2, mode=d.pick("DCR", "CRD"))


@step(2)
def channel_norm(d):
    x = d.tensor(3, 4, fixed=[1], where=lambda x: x.least(2) * x.least(-1))
    scale, bias, mean = (d.normal(x.shape[1]) for _ in range(3))
    if d.chance(0.6):
        return d.op("BatchNormalization", x, scale, bias, mean, d.random.uniform(0.5, 2, x.shape[1]))
    if d.chance(0.5):
        return d.op("InstanceNormalization", x, scale, bias, epsilon=0.01)
    # A group norm, as PyTorch exports it.
    groups = math.gcd(x.shape[1], 4)
    rows = d.op("Reshape", x, [0, groups, -1])
    return d.op(
        "Reshape", d.op("InstanceNormalization", rows, scale[:groups], bias[:groups], epsilon=0.01), d.op("Shape", x)
    )
