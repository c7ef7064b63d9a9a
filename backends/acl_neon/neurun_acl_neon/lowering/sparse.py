"""Pruned float weights: when skipping their zeros pays, and the job that does."""

from __future__ import annotations

from functools import cache

import numpy as np

from neurun.plugin import Array, derive
from neurun_acl_neon.jobs import Invocation, Job
from neurun_acl_neon.kernels.sparse import TEAM, SparseProduct
from neurun_acl_neon.lowering.factors import Filters
from neurun_acl_neon.lowering.maps import formula_cycles
from neurun_acl_neon.lowering.tails import Ending, Walk
from neurun_acl_neon.targets import Target
from neurun_acl_neon.views import View, grain

# For a vector of pixels.
_CYCLES_PER_WEIGHT = 0.75
_CYCLES_PER_TRANSPOSED_CHANNEL = 2.5
_SAMPLED_CHANNELS = 64
# The transposed inputs lie on the stack, and should stay in the first-level cache.
_INPUT_BYTES = 32 << 10
_MOST_DEPTH = 1024


def sparse_job(target: Target, x: View, filters: Filters, ending: Ending, dense_cycles: float) -> Job | None:
    """None where the dense product, at `dense_cycles` for each pixel, is quicker."""
    lanes, depth, channels = target.lanes, x.shape[-1], ending.shape[-1]
    if min(depth, channels) < lanes or depth > _MOST_DEPTH:
        return None
    weights, walk = filters.centered.reshape(channels, depth), Walk(ending, [x])
    sample, grid = weights[:: -(-channels // _SAMPLED_CHANNELS)], walk.grid
    kept = weights.size * np.count_nonzero(sample) / sample.size
    per_vector = kept * _CYCLES_PER_WEIGHT + (depth + channels) * _CYCLES_PER_TRANSPOSED_CHANNEL
    run = grid.extents[-1]
    cycles = -(-run // lanes) * per_vector / run + channels / lanes * formula_cycles(ending.formula)
    if cycles > 0.85 * dense_cycles:
        return None
    packed = View.of(derive(("sparse", lanes), filters.sources, lambda: _pack(weights, filters.bias, lanes)))
    vectors = max(2, min(_INPUT_BYTES // (depth * target.vector_bytes), (target.registers - 4) // TEAM, 4))
    kernel = cache(lambda pixels: SparseProduct(pixels, depth, grid.steps[-1], walk.tail))

    def call(at: int, pixels: int, tiles: int) -> Invocation:
        inputs = x.ref(grid.offsets(at)[-1], (pixels * tiles, depth), (grid.steps[-1], 4))
        return Invocation(kernel(pixels), (tiles, packed.ref(), inputs, *walk.refs(at, pixels * tiles)))

    def calls(start: int, stop: int) -> list[Invocation]:
        result = []
        for at, count in grid.runs(start, stop):
            tiles, rest = divmod(count, vectors * lanes)
            result += [call(at, vectors * lanes, tiles)] if tiles else []
            result += [call(at + count - rest, rest, 1)] if rest else []
        return result

    reads = [x.buffer, packed.buffer, *ending.reads]
    return Job(grid.size, calls, reads, ending.writes, grid.size * cycles, grain(ending.shape), by_pixel=True)


def _pack(weights: Array, bias: Array, lanes: int) -> Array:
    """Channels with about as many weights form a team; the shorter ones are filled up with their zeros."""
    channels, size = len(weights), 4 * lanes
    inputs = np.argsort(weights == 0, axis=1, kind="stable")
    pairs = np.stack([(inputs * size).astype(np.int32), np.take_along_axis(weights, inputs, 1).view(np.int32)], axis=-1)
    counts, bias_bits = np.count_nonzero(weights, axis=1), bias.astype(np.float32).view(np.int32)
    records: list[Array] = []
    for first in np.minimum(np.arange(0, channels, lanes), channels - lanes):
        for places in np.argsort(counts[first : first + lanes]).reshape(-1, TEAM):
            members = first + places
            steps = max(counts[members].max(), 1)
            records += [
                np.array(steps),
                np.stack([places * size, bias_bits[members]], axis=-1),
                pairs[members, :steps].swapaxes(0, 1),
            ]
    return np.concatenate([np.ravel(record) for record in records]).astype(np.int32)
