"""When the fast inner product pays, how its weights are balanced, and the job that balances its inputs."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from neurun.plugin import Array, derive
from neurun_acl_neon.jobs import Invocation, Items, Job, cycles_for
from neurun_acl_neon.kernels.fast_inner_product import TRAILER_WORDS, Balance, group_vectors, pair_count
from neurun_acl_neon.lowering.grid import Grid
from neurun_acl_neon.lowering.quantized_arithmetic import Filters
from neurun_acl_neon.targets import Target
from neurun_acl_neon.views import View, grain

# Beside the mean magnitude of its channel's balanced weights. In long sums it is less, so that about one weight of a
# channel is negligible by chance.
_NEGLIGIBLE_WEIGHT = 2.0**-7
# The share of a channel's weights that may be negligible. With more, many pixels would be computed directly.
_MOST_NEGLIGIBLE = 1 / 6
_MOST_GROUP_VECTORS = 6
# Neither these nor their inverses leave float32's range.
_LEAST_FACTOR, _LARGEST_WEIGHT = 2.0**-120, 2.0**40
_WEIGHTS_AT_ONCE = 1 << 17
_CYCLES_PER_PIXEL, _CYCLES_PER_VECTOR = 14, 2.5


def balancing_cycles(target: Target, depth: int) -> float:
    """For each pixel."""
    return _CYCLES_PER_PIXEL + _CYCLES_PER_VECTOR * -(-depth // target.lanes)


def _parts(weights: Array) -> Iterator[slice]:
    """Of the channels, so that what is computed for each weight stays in the cache."""
    count = max(_WEIGHTS_AT_ONCE // weights.shape[1], 32)
    return (slice(first, first + count) for first in range(0, len(weights), count))


def _nearest_power_of_two(magnitudes: Array) -> Array:
    """Zero stays zero."""
    powers = np.exp2(np.rint(np.log2(np.maximum(magnitudes, _LEAST_FACTOR, dtype=np.float64))))
    return np.asarray(powers * (magnitudes > 0), np.float32)


def _inverse(factors: Array) -> Array:
    return np.divide(1, factors, np.zeros_like(factors), where=factors != 0)


def _input_factors(weights: Array) -> Array:
    """For each input, how large its weights are. Last comes the most negligible weights that a channel then has."""
    depth, sums = weights.shape[1], np.zeros(weights.shape[1])
    for part in _parts(weights):
        magnitudes = np.abs(weights[part])
        if not magnitudes.max() < _LARGEST_WEIGHT:
            return np.full(depth + 1, depth, np.float32)
        # The least factor keeps a column that is not all zeros from underflowing to zero.
        shares = np.einsum("c,ci->i", 1 / np.maximum(magnitudes.sum(1), _LEAST_FACTOR), magnitudes)
        sums += np.maximum(shares, _LEAST_FACTOR * magnitudes.any(0))
    factors = _nearest_power_of_two(sums / (sums.max() or 1))
    inverse, negligible = _inverse(factors), 0
    for part in _parts(weights):
        magnitudes = np.abs(weights[part]) * inverse
        least = magnitudes.mean(1, keepdims=True) * min(_NEGLIGIBLE_WEIGHT, 1 / depth)
        negligible = max(negligible, (magnitudes < least).sum(1, np.int32).max())
    # Inputs are often all positive, and the sum of the x0 x1 would then dwarf the result. Its terms now alternate.
    factors[::4] *= -1
    # An input without any weights is balanced to 0, so it never counts.
    negligible = max(negligible - int(np.count_nonzero(factors == 0)), 0)
    return np.asarray(np.append(factors, negligible), np.float32)


class Balanced:
    """A product's weights and inputs as `FastGemm` takes them."""

    def __init__(self, filters: Filters, x: View) -> None:
        self._weights, self._bias, self._x = filters.centered.reshape(len(filters.bias), -1), filters.bias, x
        self._factors = derive("input factors", filters.sources[:1], partial(_input_factors, self._weights))

    @staticmethod
    def allocate_inputs(x: View, target: Target) -> View:
        """An odd number of vectors for each pixel keeps those of a tile out of one cache set."""
        depth = x.shape[-1]
        vectors = -(-(depth + TRAILER_WORDS) // target.lanes) | 1
        return View.allocate((*x.shape[:-1], vectors * target.lanes), "f4")

    def is_possible(self, target: Target) -> bool:
        negligible = int(self._factors[-1])
        is_few = negligible <= _MOST_NEGLIGIBLE * self._weights.shape[1]
        return is_few and group_vectors(negligible, target.lanes) <= _MOST_GROUP_VECTORS

    def arrange(self, channels: slice) -> tuple[Array, Array]:
        """The first vector of a block takes the place of a bias."""
        weights, inverse = self._weights[channels], _inverse(self._factors[:-1])
        (count, depth), pairs = weights.shape, pair_count(weights.shape[1])
        arranged, starts = np.empty((count, 2 + depth), np.float32), np.empty(count, np.float32)
        arranged[:, 1] = self._bias[channels]
        for part in _parts(weights):
            balanced, own = weights[part] * inverse, arranged[part]
            own[:, 0] = _nearest_power_of_two(np.abs(balanced).mean(1))
            balanced *= _inverse(own[:, :1])
            w0, w1 = balanced[:, : 2 * pairs : 2], balanced[:, 1 : 2 * pairs : 2]
            for first, third in enumerate((w0, w1, balanced[:, 2 * pairs : 3 * pairs]), 2):
                own[:, first : 2 + 3 * pairs : 3] = third
            own[:, 2 + 3 * pairs :] = balanced[:, 3 * pairs :]
            starts[part] = -(w0 * w1).sum(1, np.float64)
        return arranged[:, None], starts

    def balancing_job(self, inputs: View, target: Target) -> Job:
        x, factors, grid = self._x, View.of(self._factors), Grid([self._x, inputs], len(self._x.shape) - 1)
        depth, negligible = self._weights.shape[1], int(self._factors[-1])
        kernel = Balance(depth, group_vectors(negligible, target.lanes), *grid.steps)

        def run(at: int, count: int) -> Items:
            source, output = (
                view.ref(offset, (count, view.shape[-1]), (step, 4))
                for view, offset, step in zip((x, inputs), grid.offsets(at), grid.steps, strict=True)
            )
            return [Invocation(kernel, (count, negligible, source, factors.ref(), output))]

        cycles, reads = cycles_for(grid.size, balancing_cycles(target, depth)), [x.buffer, factors.buffer]
        return Job(
            grid.size, partial(grid.runs, body=run), reads, [inputs.buffer], cycles, grain(x.shape), by_pixel=True
        )
