"""Look-ups by key, and locality-sensitive hashing."""

from __future__ import annotations

from typing import Literal

import numpy as np

from neurun import ops
from neurun.errors import Invalid
from neurun.ir.types import ElementType
from neurun.ir.value import Value, constant
from neurun.recipes.basic import binary, convert, reinterpret, reshape
from neurun.recipes.shapes import concat


def hashtable_lookup(lookups: Value, keys: Value, values: Value) -> tuple[Value, Value]:
    """The row of `values` for each of `lookups`, with stored zeros where no key matches, and the bool hits.

    The keys are in ascending order, and are searched by halving.
    """
    (count,), (rows,) = lookups.type.require_axes("N"), keys.type.require_axes("K")
    if not rows or values.shape[:1] != (rows,):
        raise Invalid(f"expected one or more keys and as many rows of values, got {keys.type} and {values.type}")
    places = ops.Broadcast(shape=(count,))(constant(0, "int32"))
    for bit in reversed(range((rows - 1).bit_length())):
        further = binary("min", places + (1 << bit), rows - 1)
        places = ops.Select()(binary("less_equal", ops.Gather()(keys, further), lookups), further, places)
    found, hits = ops.Gather()(values, places), binary("equal", ops.Gather()(keys, places), lookups)
    return ops.Select()(reshape(hits, (count, *[1] * (values.rank - 1))), found, constant(0, values.element)), hits


def lsh_projection(
    seeds: Value, x: Value, weights: Value | None, kind: Literal["dense", "sparse", "sparse_overlapping"]
) -> Value:
    """For each of `seeds` [functions, bits], the sign of the weighted sum of its hashes with the rows of x.

    A dense projection lists the bits. A sparse one packs those of each function into a number, and unless it is
    overlapping, gives each function a range of its own.
    """
    functions, bits = seeds.type.require_axes("FB")
    rows = x.shape[x.type.axis(0)]
    if not (rows and seeds.type.size) or bits > 32:
        raise Invalid(f"expected a non-empty input and from 1 to 32 bits, got {x.type} and {bits} bits")
    if weights is not None and weights.shape != (rows,):
        raise Invalid(f"the weights must have shape [{rows}], got {weights.type}")
    parts = [reshape(_bytes(convert(seeds, "float32")), (-1, 1, 4)), reshape(_bytes(x), (rows, -1))]
    keys = concat([ops.Broadcast(shape=(functions * bits, rows, part.shape[-1]))(part) for part in parts], 2)
    hashes = convert(ops.Fingerprint()(keys), "float64")
    add_up = ops.Reduce(function="sum", axes=(1,))
    scores = add_up(hashes if weights is None else hashes * convert(weights, "float64"))
    signs = convert(binary("greater", scores, 0), "int32")
    if kind == "dense":
        return signs
    packed = add_up(reshape(signs, (functions, bits)) * (1 << np.arange(bits)[::-1]).astype(np.int32))
    return packed + (np.arange(functions) << bits).astype(np.int32) if kind == "sparse" else packed


def _bytes(x: Value) -> Value:
    return reinterpret(x, ElementType("uint8"))
