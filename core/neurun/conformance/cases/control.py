"""If and While. The core resolves them; a backend sees the pieces, compiled in mid-run and run many times."""

from __future__ import annotations

from collections.abc import Iterator

from neurun import ops
from neurun.conformance.case import Case, family
from neurun.conformance.data import Draw, given
from neurun.ir.graph import Graph
from neurun.ir.value import constant, placeholder


@family
def branches(draw: Draw) -> Iterator[Case]:
    x = placeholder("x", (2,))
    op = ops.If(then=Graph([x], x * 2), otherwise=Graph([x], ops.Concat()(x, x)))
    yield Case("then", op(given(True, "bool"), given([1, 2])), [[2, 4]])
    yield Case("otherwise", op(given(False, "bool"), given([1, 2])), [[1, 2, 1, 2]])


@family
def loops(draw: Draw) -> Iterator[Case]:
    x, left = placeholder("x", (None,)), placeholder("left", (), "int32")
    condition = Graph([x, left], ops.Binary(function="greater")(left, constant(0, "int32")))
    doubling = ops.While(condition=condition, body=Graph([x, left], [x + x, left - 1]))
    yield Case("five_times", doubling.apply(given([1, 3]), given(5, "int32")), [[32, 96], 0])
    yield Case("never", doubling.apply(given([1, 3]), given(-1, "int32")), [[1, 3], -1])
    growing = ops.While(condition=condition, body=Graph([x, left], [ops.Concat()(x, x * 10), left - 1]))
    yield Case("growing", growing.apply(given([1]), given(2, "int32")), [[1, 10, 10, 100], 0])
