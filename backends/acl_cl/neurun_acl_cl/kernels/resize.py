"""Resampling, from the core's tables of positions and weights."""

from __future__ import annotations

import numpy as np

from neurun import ops
from neurun.formulas.evaluate import evaluate
from neurun.plugin import Array, Node
from neurun_acl_cl.codegen.code import Code, Lanes
from neurun_acl_cl.codegen.index import Index, ravel
from neurun_acl_cl.codegen.traits import Traits
from neurun_acl_cl.kernels.head import Head, heads


@heads.register
def resize(op: ops.Resize, node: Node, traits: Traits) -> Head:
    (x,), (y,) = node.inputs, node.outputs

    def compute(code: Code, index: Index, width: int) -> Lanes:
        image, row, column, channel = index.unravel(y.shape)

        def read(i: Index, j: Index) -> Lanes:
            return code.read(x, ravel([image, i, j, channel], x.shape), width)

        def sampled(axis: int, part: str) -> Lanes:
            formula = getattr(op.sampling(axis), part)

            def make(extent: int, size: int) -> Array:
                return evaluate(formula, np.arange(size, dtype=np.int64), *np.array([extent, size], np.int64))

            dtype = "float32" if part == "weight" else "int32"
            table = code.sized_table(formula, dtype, (x.shape[1 + axis], y.shape[1 + axis]), make)
            return code.read(table, (row, column)[axis])

        def pixel(part: str) -> list[Index]:
            return [Index.of(sampled(axis, part)[0], 0, x.shape[1 + axis] - 1) for axis in (0, 1)]

        top, left = pixel("first")
        if op.mode == "nearest":
            return read(top, left)
        enter, blend, finish = op.interpolation(x.type)
        (bottom, right), down, across = pixel("second"), sampled(0, "weight"), sampled(1, "weight")
        sides = [
            code.apply(blend, code.apply(enter, read(top, j)), code.apply(enter, read(bottom, j)), down)
            for j in (left, right)
        ]
        return code.apply(finish, code.apply(blend, *sides, across))

    return Head(compute, reads=1 if op.mode == "nearest" else 4)
