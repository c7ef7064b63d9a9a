"""Seeded random image networks: branches, views, concatenations and odd sizes, where scheduling can go wrong."""

import numpy as np

from neurun import ElementType, Graph, Padding, Quantization, constant, ops, placeholder, quantized
from neurun.recipes.basic import convert, reshape, transpose
from neurun.recipes.shapes import concat, slice_axes, space_to_depth

CHANNELS = [1, 2, 3, 4, 5, 8, 12, 16, 17, 24, 32, 40, 70]


class Network:
    def __init__(self, seed, dtype, is_free=False):
        """If it `is_free`, no layer has a batch, a height or a width among its parameters."""
        self.rng, self.dtype, self.is_free = np.random.default_rng(seed), np.dtype(dtype), is_free
        layers = [layer for layer in LAYERS if not is_free or layer not in BOUND_TO_SIZES]
        shape = (self.pick([1, 1, 2]), self.pick([1, 5, 12, 23]), self.pick([1, 6, 16, 35]), self.pick(CHANNELS))
        source = placeholder("x", shape, self.element())
        self.input = self.sample(shape, self.dtype)
        self.values = [source]
        for _ in range(self.rng.integers(3, 12)):
            x = self.values[-1] if self.rng.random() < 0.8 else self.pick(self.values)
            y = self.pick(layers)(self, x)
            if y is not None and y is not x and 0 < y.type.size < 150_000:
                self.values.append(y)
        self.graph = Graph([source], [self.values[-1], *(v for v in self.values[1:-1] if self.rng.random() < 0.15)])

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def sample(self, shape, dtype):
        if dtype.kind == "f":
            return self.rng.standard_normal(shape).astype(dtype)
        return self.rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)

    def element(self):
        if self.dtype.kind == "f":
            return ElementType(self.dtype)
        if self.dtype == np.int16:
            return quantized(self.dtype, self.rng.uniform(3, 6) / 32768)
        return quantized(
            self.dtype, self.rng.uniform(3, 6) / 128, self.rng.integers(-30, 30) + 128 * (self.dtype.kind == "u")
        )

    def ending(self):
        return {"output": self.element(), "clamp": self.pick([None, None, ops.RELU, ops.RELU1])}

    def window(self, x, most=5):
        kernel = self.pick([(1, 1), (3, 3), (3, 3), (2, 2), (1, most), (most, 1), (most, most)])
        padding = self.pick([Padding.same(), Padding.same(), Padding.explicit(*self.rng.integers(0, 3, 4).tolist())])
        dilation = self.pick([(1, 1), (1, 1), (1, 1), (2, 2)])
        if any((k - 1) * d >= n for k, d, n in zip(kernel, dilation, x.shape[1:3], strict=True)):
            padding = Padding.same()
        return kernel, {
            "stride": self.pick([(1, 1), (1, 1), (1, 1), (2, 2), (2, 1)]),
            "dilation": dilation,
            "padding": padding,
        }

    def weights(self, shape, axis, depth):
        filters = shape[axis]
        if self.dtype.kind == "f":
            kept = self.rng.random(shape) < self.pick([1, 1, 0.1])
            return self.sample(shape, self.dtype) * kept / np.float32(depth**0.5), self.sample(filters, self.dtype)
        scale, bias = 1 / 64 / depth**0.5, self.rng.integers(-2000, 2000, filters, np.int32)
        if self.dtype == np.uint8:
            return constant(
                self.sample(shape, self.dtype), quantized("uint8", scale, self.rng.integers(100, 150))
            ), bias
        quantization = Quantization(scale * self.rng.uniform(0.5, 1, filters), 0, axis)
        return constant(self.sample(shape, np.dtype("int8")), ElementType("int8", quantization)), bias

    def conv(self, x):
        kernel, window = self.window(x)
        groups = self.pick([1, 1, 1, 2]) if x.shape[3] % 2 == 0 else 1
        shape = (self.pick(CHANNELS) * groups, *kernel, x.shape[3] // groups)
        return ops.Conv2D(**window, **self.ending())(x, *self.weights(shape, 0, np.prod(shape[1:])))

    def pointwise(self, x):
        channels = self.pick([x.shape[3], self.pick(CHANNELS)])
        return ops.Conv2D(**self.ending())(x, *self.weights((channels, 1, 1, x.shape[3]), 0, x.shape[3]))

    def depthwise(self, x):
        kernel, window = self.window(x)
        shape = (1, *kernel, x.shape[3] * self.pick([1, 1, 1, 2]))
        return ops.DepthwiseConv2D(**window, **self.ending())(x, *self.weights(shape, 3, np.prod(kernel)))

    def transposed(self, x):
        kernel, window = self.window(x, most=4)
        op = ops.TransposeConv(**{**window, "padding": self.pick([Padding.same(), Padding.valid()])}, **self.ending())
        shape = (self.pick(CHANNELS), *kernel, x.shape[3])
        return op(x, *self.weights(shape, 0, np.prod(shape[1:])))

    def pool(self, x):
        kernel, window = self.window(x, most=3)
        return self.pick([ops.MaxPool2D, ops.AvgPool2D])(kernel=kernel, **{**window, "padding": Padding.same()})(x)

    def combine(self, x):
        alike = [v for v in self.values if v.shape == x.shape]
        shape = self.pick([(1,), x.shape[3:], x.shape[3:] if self.is_free else (*x.shape[:3], 1)])
        other = self.pick([*alike, constant(self.sample(shape, self.dtype), self.element())])
        return ops.Binary(function=self.pick(["add", "add", "mul", "max"]), **self.ending())(x, other)

    def excite(self, x):
        mean = ops.Reduce(function=self.pick(["mean", "max"]), axes=self.pick([(1, 2), (3,), (2,)]), keep_dims=True)(x)
        return ops.Binary(function="mul", output=self.element())(x, self.activate(mean))

    def activate(self, x):
        return ops.Unary(function=self.pick(["sigmoid", "tanh", "hard_swish", "abs"]), output=self.element())(x)

    def softmax(self, x):
        return ops.Softmax(axis=self.pick([3, 3, 2]))(x)

    def join(self, x):
        axis = self.pick([3, 3, 3, 2, 1, 0])
        alike = [v for v in self.values if np.array_equal(np.delete(v.shape, axis), np.delete(x.shape, axis))]
        return concat([x, *(self.pick(alike) for _ in range(self.pick([1, 2])))], axis, x.element)

    def pad(self, x):
        mode = self.pick(["constant", "constant", "reflect", "edge"])
        return ops.Pad(
            amounts=((0, 0), *(self.rng.integers(0, min(n, 4), 2).tolist() for n in x.shape[1:])), mode=mode
        )(x)

    def cut(self, x):
        return slice_axes(
            x, {self.pick([1, 2, 3]): self.pick([slice(1, None), slice(None, None, -1), slice(None, None, 2)])}
        )

    def rearrange(self, x):
        n, h, w, c = x.shape
        if h % 2 == w % 2 == 0 and self.rng.random() < 0.3:
            return space_to_depth(x, 2)
        return self.pick([transpose(x, (0, 2, 1, 3)), transpose(x, (0, 3, 1, 2)), reshape(x, (n, w, h, c))])

    def resize(self, x):
        size = [max(int(n * self.pick([0.5, 1.5, 2])), 1) for n in x.shape[1:3]]
        return ops.Resize(size=size, mode=self.pick(["nearest", "bilinear"]), coordinates="half_pixel")(x)

    def attend(self, x):
        scores = ops.MatMul(output=self.element())(x, transpose(x, (0, 1, 3, 2)))
        return ops.MatMul(output=self.element())(ops.Softmax()(scores), x) if scores.type.size < 150_000 else None

    def requantize(self, x):
        return convert(x, self.element())


LAYERS = [
    *[Network.conv, Network.pointwise, Network.depthwise, Network.combine] * 3,
    *[Network.transposed, Network.pool, Network.excite, Network.activate, Network.softmax, Network.join, Network.join],
    *[Network.pad, Network.cut, Network.rearrange, Network.resize, Network.attend, Network.requantize],
]
BOUND_TO_SIZES = [Network.cut, Network.rearrange]
