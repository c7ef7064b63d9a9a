"""What steps draw from: the tensors so far, weights, and sizes written the ways that exporters write them."""

import math

import numpy as np

from tests.random_graphs.building import Builder, require

STEPS = []


def step(weight=1, exact=False):
    """Registers a function from a `Draw` to the name of a float32 result.

    An `exact` one rounds nowhere when its inputs and weights are quantized with scales that are powers of two.
    """

    def register(function):
        function.exact = exact
        STEPS.extend([function] * weight)
        return function

    return register


class Draw(Builder):
    def __init__(self, seed):
        super().__init__(seed)
        self.tensors = []
        self.quantized = self.chance(0.3)
        self.byte = self.pick("int8", "uint8")
        self.inputs = {}

    def tensor(self, *ranks, fixed=(), where=lambda x: True):
        """One of these ranks, whose `fixed` axes have one size in all runs. Recent ones are likelier."""
        fitting = [x for x in self.tensors if (x.rank in ranks if ranks else x.rank)]
        fitting = [x for x in fitting if all(x.shape[axis] for axis in fixed) and where(x)]
        require(fitting)
        return fitting[-min(self.random.geometric(0.65), len(fitting))]

    def like(self, x):
        """A tensor with the shape of `x` in every run: another one if there is any."""
        alike = [y for y in self.tensors if [v.shape for v in y.values] == [v.shape for v in x.values] and y is not x]
        return self.pick(*alike or [x])

    def axis(self, x, low=0):
        require(low < x.rank)
        return self.between(low, x.rank - 1) - self.pick(0, x.rank)

    def channels(self):
        return self.pick(1, 2, 3, 4, 6, 8, 12, 16, 17, 24, 32, 33)

    def normal(self, *shape, deviation=1.0):
        return self.random.normal(0, deviation, shape).astype("float32")

    def factors(self, x, shape, channel_axis, terms, bias=None):
        """Weights for sums of `terms` products with `x`, then a bias of `bias` elements, or None."""
        deviation = 1 / math.sqrt(terms)
        if not self.quantized or not x.step:
            return self.normal(*shape, deviation=deviation), self.normal(bias) if bias else None
        count = shape[channel_axis]
        scales = 2.0 ** (round(math.log2(deviation / 64)) + self.random.integers(0, 2, self.pick((), (count,))))
        dtype, zero = self.pick(("int8", 0), ("int8", 0), ("uint8", self.between(100, 150)))
        limits = np.iinfo(dtype)
        stored = self.random.integers(limits.min, limits.max + 1, shape, dtype)
        weights = self.op("DequantizeLinear", stored, scales, np.full_like(scales, zero, dtype), axis=channel_axis)
        if not bias:
            return weights, None
        require(bias == count)
        return weights, self.op(
            "DequantizeLinear", self.random.integers(-999, 999, bias, "int32"), scales * x.step, axis=0
        )

    def scalar_size(self, x, axis):
        return self.op("Gather", self.op("Shape", x), axis)

    def size(self, x, axis):
        """The size along an axis, as a vector of one element."""
        axis %= x.rank
        match self.between(0, 2):
            case 0:
                return self.op("Unsqueeze", self.scalar_size(x, axis), [0])
            case 1:
                return self.op("Slice", self.op("Shape", x), [axis], [axis + 1])
        return self.op("Shape", x, start=axis, end=axis + 1)

    def sizes(self, *parts):
        """A shape, from numbers and vectors."""
        return self.op("Concat", *([part] if isinstance(part, int) else part for part in parts), axis=0)

    def positions(self, x, axis):
        return self.op("Range", 0, self.scalar_size(x, axis), 1)
