"""Operators that count what occurs in a tensor."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from neurun import Value, constant, ops
from neurun.errors import Invalid
from neurun.plugin import Results
from neurun.recipes import selection, shapes
from neurun.recipes.basic import binary, convert, reshape, transpose, unary
from neurun_onnx.operators.table import operator


def _ascending(keys: Value) -> Value:
    """The positions of a vector's elements from the least up. Ties keep their order."""
    keys = convert(keys, "uint8") if keys.dtype == bool else keys
    return ops.TopK(k=keys.shape[0]).apply(unary("neg" if keys.dtype.kind == "f" else "not", keys))[1]


def _inverse(permutation: Value) -> Value:
    return ops.ScatterND()(permutation, shapes.expand_dims(permutation, 1), shapes.arange(permutation.shape[0]))


@operator("Unique")
def unique(x: Value, *, axis: int | None = None, sorted: int = 1) -> Results:
    """The distinct slices, where each first appears, which of them each slice is, and how often each appears."""
    x, axis = (reshape(x, (x.type.size,)), 0) if axis is None else (x, x.type.axis(axis))
    size, others, take = x.shape[axis], [other for other in range(x.rank) if other != axis], ops.Gather()
    if not size:
        return x, *[shapes.arange(0)] * 3
    rows = reshape(transpose(x, (axis, *others)), (size, math.prod(x.shape[other] for other in others)))
    order = shapes.arange(size)
    for column in reversed(shapes.unstack(rows, 1)):
        order = take(order, _ascending(take(column, order)))
    earlier, later = (shapes.slice_axes(take(rows, order), {0: cut}) for cut in (slice(-1), slice(1, None)))
    changes = ops.Reduce(function="any", axes=(1,))(binary("not_equal", earlier, later))
    starts = shapes.concat([constant([True]), changes], 0)
    leaders, count = selection.true_positions(starts)
    firsts, groups = take(order, leaders), take(ops.CumSum()(convert(starts, "int32")) - 1, _inverse(order))
    if not sorted:
        # The places beyond `count` are not in use, and stay last.
        by_appearance = _ascending(ops.Select()(binary("less", shapes.arange(size), count), firsts, firsts.like(size)))
        firsts, groups = take(firsts, by_appearance), take(_inverse(by_appearance), groups)
    zeros = shapes.full((size,), groups.like(0))
    counts = ops.ScatterND(combine="add")(zeros, shapes.expand_dims(groups, 1), zeros + 1)
    distinct = ops.Gather(axis=axis)(x, firsts)
    return shapes.trim(distinct, count, axis), shapes.trim(firsts, count), groups, shapes.trim(counts, count)


@operator("TfIdfVectorizer")
def tf_idf(
    x: Value,
    *,
    mode: Literal["TF", "IDF", "TFIDF"],
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int],
    weights: Sequence[float] = (),
) -> Value:
    """How often each n-gram of the pool occurs in each row. `ngram_counts` tells where those of each length start."""
    if x.rank not in (1, 2):
        raise Invalid(f"expected a row of tokens or a batch of them, got {x.type}")
    rows, counts = convert(reshape(x, (math.prod(x.shape[:-1]), x.shape[-1])), "int64"), []
    for length, (start, end) in enumerate(itertools.pairwise([*ngram_counts, len(pool_int64s)]), 1):
        grams = np.array(pool_int64s[start:end], np.int64).reshape(-1, length)
        count = shapes.full((rows.shape[0], len(grams)), constant(0.0))
        gaps = range(1, min(max_skip_count + 1 if length > 1 else 1, x.shape[-1]) + 1)
        for gap in gaps if min_gram_length <= length <= max_gram_length else ():
            found = binary("equal", shapes.expand_dims(shapes.windows(rows, 1, length, dilation=gap), 2), grams)
            is_whole = convert(ops.Reduce(function="all", axes=(3,))(found), "float32")
            count = count + ops.Reduce(function="sum", axes=(1,))(is_whole)
        counts.append(count)
    width, places = max(ngram_indexes) + 1, np.array(ngram_indexes, np.int64)[:, None]
    empty = shapes.full((width, rows.shape[0]), constant(0.0))
    result = transpose(ops.ScatterND(combine="add")(empty, places, transpose(shapes.concat(counts, 1), (1, 0))), (1, 0))
    result = binary("min", result, 1) if mode == "IDF" else result
    return reshape(result * weights if weights and mode != "TF" else result, (*x.shape[:-1], width))
