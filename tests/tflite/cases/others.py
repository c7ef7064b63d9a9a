"""Signals, random numbers, sparse constants and MediaPipe's transposed convolution."""

import itertools
import struct

import numpy as np

from tests.tflite.building import Tensor, const, options, schema
from tests.tflite.cases.case import Case, bias, ints, noise, weights, x
from tests.tflite.oracle import XNNPACK


def sparse(dense, order, compressed, block=None):
    """`dense` stored along the axes in `order`, of which those at the levels `compressed` list only what is used.

    `block` maps axes to block sizes; the axes within a block are numbered after the tensor's own.
    """
    block = block or {}
    split = dense.reshape(
        [n for axis, size in enumerate(dense.shape) for n in (size // block.get(axis, 1), block.get(axis, 1))]
    )
    axes = [*range(0, split.ndim, 2), *(2 * axis + 1 for axis in block)]
    tiled = split.transpose([*axes, *(axis for axis in range(split.ndim) if axis not in axes)])
    parts, levels = [tiled.reshape(tiled.shape[: len(axes)]).transpose(order)], []
    for level in range(len(order)):
        kept = [[i for i, row in enumerate(part) if level not in compressed or row.any()] for part in parts]
        levels.append(_compressed_level(kept) if level in compressed else schema.DimensionMetadataT(0, len(parts[0])))
        parts = [part[i] for part, indices in zip(parts, kept, strict=True) for i in indices]
    sparsity = schema.SparsityParametersT(list(order), list(block) or None, levels)
    return const(dense, stored=np.array(parts).tobytes(), sparsity=sparsity)


def _compressed_level(kept):
    segments = schema.Int32VectorT(list(itertools.accumulate(map(len, kept), initial=0)))
    indices = schema.Uint8VectorT(list(itertools.chain(*kept)))
    kinds = schema.SparseIndexVector
    return schema.DimensionMetadataT(1, 0, kinds.Int32Vector, segments, kinds.Uint8Vector, indices)


def cases():
    for shape, lengths in [((3, 1, 16), (1, 16)), ((2, 3, 5), (4, 8)), ((9, 9), (8, 4)), ((2, 2), (2, 2))]:
        yield Case("RFFT2D", [x(*shape), ints(*lengths)], outputs=["complex64"])
    for name in ("REAL", "IMAG", "COMPLEX_ABS"):
        yield Case(name, [x(2, 5, dtype="complex64")], outputs=["float32"])

    seeds = options("Random", seed=-7, seed2=1234)
    for name in ("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL"):
        yield Case(name, [ints(3, 6)], seeds, ["float32"], runs=3)
    for dtype in ("int32", "int64"):
        yield Case("MULTINOMIAL", [x(2, 6), const(9)], seeds, [dtype], runs=3)

    for dtype in ("float32", "float16", "int8"):
        dense = (noise(6, 8, low=-9, high=9) * (noise(6, 8) > 1.4)).astype(dtype)
        for layout in [((0, 1), {1}), ((1, 0), {0, 1}), ((0, 1, 2), {1}, {1: 4}), ((0, 1, 2, 3), {1}, {0: 2, 1: 2})]:
            yield Case("DENSIFY", [sparse(dense, *layout)])
    pruned = sparse(noise(6, 8) * (noise(6, 8, salt=1) > 0), (0, 1), {1})
    yield Case("FULLY_CONNECTED", [x(3, 8), pruned, bias(6)], options("FullyConnected"))

    for padding, stride, kernel, size in [(1, (2, 2), 2, (6, 8)), (1, (2, 1), 3, (6, 4)), (2, (2, 2), 3, (7, 9))]:
        inputs, table = (
            [x(1, 3, 4, 3), weights(5, kernel, kernel, 3), bias(5)],
            struct.pack("3i", padding, *stride[::-1]),
        )
        yield Case("Convolution2DTransposeBias", inputs, table, [Tensor(shape=(1, *size, 5))], kernels=XNNPACK)
