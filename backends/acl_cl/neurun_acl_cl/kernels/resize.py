"""Resampling, from the core's tables of positions and weights."""

from __future__ import annotations

from neurun import ops
from neurun.plugin import Node
from neurun_acl_cl.codegen.code import Code, Lanes
from neurun_acl_cl.codegen.index import Index, ravel
from neurun_acl_cl.codegen.traits import Traits
from neurun_acl_cl.kernels.head import Head, heads


@heads.register
def resize(op: ops.Resize, node: Node, traits: Traits) -> Head:
    (x,), (y,) = node.inputs, node.outputs

    def compute(code: Code, index: Index, width: int) -> Lanes:
        image, row, column, channel = index.unravel(y.shape)
        rows, columns = op.samples(x.type, 0), op.samples(x.type, 1)

        def read(i: Index, j: Index) -> Lanes:
            return code.read(x, ravel([image, i, j, channel], x.shape), width)

        top, left = code.read_index(rows.first, row), code.read_index(columns.first, column)
        if op.mode == "nearest":
            return read(top, left)
        enter, blend, finish = op.interpolation(x.type)
        bottom, right = code.read_index(rows.second, row), code.read_index(columns.second, column)
        down, across = code.read(code.table(rows.weight), row), code.read(code.table(columns.weight), column)
        sides = [
            code.apply(blend, code.apply(enter, read(top, j)), code.apply(enter, read(bottom, j)), down)
            for j in (left, right)
        ]
        return code.apply(finish, code.apply(blend, *sides, across))

    return Head(compute, reads=1 if op.mode == "nearest" else 4)
