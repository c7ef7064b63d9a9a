"""Operations whose positions come from data."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

import numpy as np

from neurun import ops
from neurun.conformance.case import Case, family
from neurun.conformance.cases.layers import MOVABLE
from neurun.conformance.data import Draw, given
from neurun.errors import IndexOutOfRange
from neurun.ir.value import constant


@family
def gather(draw: Draw) -> Iterator[Case]:
    for kind in MOVABLE:
        yield Case("rows", ops.Gather()(draw.input((9, 17), kind), draw.indices((2, 3), 0, 9)))
    for kind in ("float32", "qint8"):
        x = draw.input((2, 5, 7, 3), kind)
        yield Case("last_axis", ops.Gather(axis=-1)(x, draw.indices((4,), 0, 3, "int64")))
        yield Case("scalar_index", ops.Gather(axis=1)(x, given(4, "int32")))
        yield Case("batch_dims", ops.Gather(axis=2, batch_dims=1)(x, draw.indices((2, 6), 0, 7)))
        yield Case("wrap", ops.Gather(axis=2, wrap=True)(x, given([-7, -1, 0, 6], "int64")))
        yield Case("constant_indices", ops.Gather(axis=1)(x, constant([4, 0, 0, 2], "int32")))
        yield Case("constant_table", ops.Gather()(draw.constant((30, 16), kind), draw.indices((1, 5), 0, 30)))
        yield Case("no_indices", ops.Gather(axis=1)(x, draw.indices((0,), 0, 5)))


@family
def gather_nd(draw: Draw) -> Iterator[Case]:
    for kind in MOVABLE:
        yield Case("rows", ops.GatherND()(draw.input((4, 5, 17), kind), draw.indices((3, 2, 2), 0, (4, 5))))
    x = draw.input((4, 5, 3))
    yield Case("elements", ops.GatherND()(x, draw.indices((7, 3), 0, x.shape, "int64")))
    yield Case("one_place", ops.GatherND()(x, given([3, 4], "int32")))
    yield Case("wrap", ops.GatherND(wrap=True)(x, given([[-4, -1], [3, -5]], "int32")))


@family
def scatter_nd(draw: Draw) -> Iterator[Case]:
    """Place (1, 2) is updated twice, so the order counts."""
    places = [[1, 2], [3, 0], [1, 2], [0, 4]]
    for kind, combine in (*product(MOVABLE, ["replace"]), *product(("float32", "int32"), ("add", "mul", "min", "max"))):
        x = draw.input((4, 5, 17), kind)
        op = ops.ScatterND.model_validate({"combine": combine})
        yield Case(combine, op(x, given(places, "int32"), draw.input((4, 17), x.element)))
    for combine in ("add", "mul"):
        flags, op = draw.input((4, 5, 17), "bool"), ops.ScatterND.model_validate({"combine": combine})
        yield Case(combine, op(flags, given(places, "int32"), draw.input((4, 17), "bool")))
    x = draw.input((4, 5))
    yield Case("wrap", ops.ScatterND(wrap=True)(x, given([[-1, -5], [0, 4]], "int64"), draw.input((2,))))
    yield Case("no_updates", ops.ScatterND()(x, draw.indices((0, 1), 0, 4), draw.input((0, 5))))


@family
def update_slice(draw: Draw) -> Iterator[Case]:
    for kind in MOVABLE:
        x = draw.input((3, 6, 20), kind)
        yield Case("inside", ops.UpdateSlice()(x, draw.input((2, 1, 17), x.element), given([1, 4, 2], "int32")))
    x, update = draw.input((3, 6, 20)), draw.input((2, 2, 5))
    yield Case("start_clamped", ops.UpdateSlice()(x, update, given([-9, 2**31 - 1, 16], "int32")))
    yield Case("start_above_32_bits", ops.UpdateSlice()(x, update, given([2**32, -(2**63), 2**63 - 1], "int64")))


@family
def out_of_range(draw: Draw) -> Iterator[Case]:
    """The run must raise, and touch nothing outside the tensor."""
    x, updates = draw.input((5, 4)), draw.input((2, 4))
    strays = ((5, "int32", False), (-1, "int32", False), (-6, "int32", True), (2**32 + 1, "int64", False))
    for index, dtype, wrap in strays:
        indices, label = given(np.array([[0], [index]]), dtype), f"index_{index}"
        yield Case(label, ops.Gather(wrap=wrap)(x, indices), raises=IndexOutOfRange)
        yield Case(label, ops.GatherND(wrap=wrap)(x, indices), raises=IndexOutOfRange)
        yield Case(label, ops.ScatterND(wrap=wrap)(x, indices, updates), raises=IndexOutOfRange)
    yield Case("constant_index", ops.Gather()(x, constant([1, 5], "int32")), raises=IndexOutOfRange)
    yield Case("empty_table", ops.Gather()(draw.input((0, 4)), given([0], "int32")), raises=IndexOutOfRange)
    yield Case("inner_coordinate", ops.GatherND()(x, given([[0, 4]], "int32")), raises=IndexOutOfRange)
