"""Rewritten graphs give what NumPy gives, on random chains of the operations that passes move about."""

import math
import random

import numpy as np
import pytest

import neurun
from neurun import ops
from neurun.recipes.basic import binary, reshape, transpose, unary
from neurun.recipes.shapes import slice_axes


class Builder:
    """Grows a graph and, beside each value, the array that it should hold."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        shape = [self.random.choice([1, 2, 3, 4, 6]) for _ in range(self.random.randint(2, 4))]
        self.made = [(neurun.placeholder("x", shape), self.array(shape))]

    def array(self, shape):
        return self.numbers.integers(-3, 4, shape).astype(np.float32)

    def grow(self):
        x, a = self.made[-1] if self.random.random() < 0.8 else self.random.choice(self.made)
        steps = [self.transpose, self.reshape, self.arithmetic] * 3
        steps += [self.slice, self.concat, self.pad, self.reduce, self.clamp, self.gather, self.product, self.update]
        self.made.append(self.random.choice(steps)(x, a))

    def transpose(self, x, a):
        order = self.random.sample(range(a.ndim), a.ndim)
        return transpose(x, order), a.transpose(order)

    def reshape(self, x, a):
        shape, left = [], a.size
        for _ in range(self.random.randint(1, 4)):
            shape.append(self.random.choice([n for n in range(1, 13) if left % n == 0]))
            left //= shape[-1]
        shape.insert(self.random.randint(0, len(shape)), left)
        return reshape(x, shape), a.reshape(shape)

    def arithmetic(self, x, a):
        others = [pair for pair in self.made if pair[1].shape == a.shape]
        if self.random.random() < 0.5:
            b = self.array([self.random.choice([1, n]) for n in a.shape[self.random.randint(0, a.ndim) :]])
            others = [(neurun.constant(b), b)]
        (x, a), (y, b) = self.random.sample([(x, a), self.random.choice(others)], 2)
        name, function = self.random.choice(
            [("add", np.add), ("sub", np.subtract), ("mul", np.multiply), ("min", np.minimum), ("max", np.maximum)]
        )
        return binary(name, x, y), function(a, b)

    def slice(self, x, a):
        axis = self.random.randrange(a.ndim)
        start = self.random.randrange(a.shape[axis])
        cut = self.random.choice([slice(start, None), slice(start + 1), slice(start, None, 2), slice(start, None, -1)])
        return slice_axes(x, {axis: cut}), a[(slice(None),) * axis + (cut,)]

    def concat(self, x, a):
        axis = self.random.randrange(a.ndim)
        rest = np.delete(a.shape, axis).tolist()
        fitting = [p for p in self.made if p[1].ndim == a.ndim and np.delete(p[1].shape, axis).tolist() == rest]
        values, arrays = zip((x, a), *self.random.choices(fitting, k=self.random.randint(0, 2)), strict=True)
        return ops.Concat(axis=axis)(*values), np.concatenate(arrays, axis)

    def pad(self, x, a):
        amounts = tuple((self.random.randint(0, 1), 0) for _ in a.shape)
        return ops.Pad(amounts=amounts)(x), np.pad(a, amounts)

    def reduce(self, x, a):
        axis, keep = self.random.randrange(a.ndim), a.ndim == 1 or self.random.random() < 0.5
        return ops.Reduce(function="max", axes=(axis,), keep_dims=keep)(x), a.max(axis, keepdims=keep)

    def clamp(self, x, a):
        bounds = self.random.choice([(0, math.inf), (-2, 1), (2, 9)])
        return (ops.Clamp(bounds=bounds)(x), a.clip(*bounds)) if bounds[0] else (unary("abs", x), abs(a))

    def gather(self, x, a):
        axis = self.random.randrange(a.ndim)
        indices = self.numbers.integers(-a.shape[axis], a.shape[axis], self.random.randint(1, 3))
        return ops.Gather(axis=axis, wrap=True)(x, indices), a.take(indices, axis)

    def product(self, x, a):
        weights = self.array((self.random.choice([1, 4, 6]), a.shape[-1]))
        return ops.FullyConnected()(x, weights), a @ weights.T

    def update(self, x, a):
        row, result = self.random.randrange(len(a)), a.copy()
        result[row] = -a[0]
        start = np.array([row] + [0] * (a.ndim - 1), np.int32)
        return ops.UpdateSlice()(x, unary("neg", slice_axes(x, {0: slice(1)})), start), result


@pytest.mark.parametrize("first_seed", range(0, 1500, 100))
def test_random_graphs_keep_their_results(first_seed):
    for seed in range(first_seed, first_seed + 100):
        builder = Builder(seed)
        for _ in range(14):
            builder.grow()
        (x, fed), kept = builder.made[0], [builder.made[-1], builder.random.choice(builder.made)]
        session = neurun.Session(neurun.Graph([x], [value for value, _ in kept]), backends=["cpu"])
        for got, (_, wanted) in zip(session.run(fed).values(), kept, strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-5, strict=True, err_msg=f"seed {seed}")
