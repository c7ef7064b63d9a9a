"""Operations that move elements without computing with them."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

from neurun import ops
from neurun.conformance.case import Case, family
from neurun.conformance.cases.layers import MOVABLE, dims
from neurun.conformance.data import Draw

_WIDTHS = ("float32", "qint8")


@family
def reshape(draw: Draw) -> Iterator[Case]:
    for kind in MOVABLE:
        yield Case("", ops.Reshape(shape=(5, -1))(draw.input((3, 5, 7), kind)))
    yield Case("to_scalar", ops.Reshape(shape=())(draw.input((1, 1))))
    yield Case("empty", ops.Reshape(shape=(0, 6))(draw.input((2, 0, 3))))


@family
def reinterpret(draw: Draw) -> Iterator[Case]:
    pairs = (
        ("float32", "int32"), ("quint8", "uint8"), ("int8", "qint8"), ("int32", "uint8"), ("int16", "int32"),
        ("bool", "uint8"), ("complex64", "float32"),
    )  # fmt: skip
    for source, target in pairs:
        yield Case(f"to_{target}", ops.Reinterpret(output=draw.element(target))(draw.input((19, 2), source)))


@family
def transpose(draw: Draw) -> Iterator[Case]:
    layouts = (
        ((2, 5, 7, 3), (0, 3, 1, 2)), ((1, 17, 4, 9), (0, 2, 3, 1)), ((16, 16), (1, 0)), ((65, 33), (1, 0)),
        ((2, 5, 3, 16), (0, 2, 1, 3)), ((2, 3, 2, 2, 3, 2), (5, 1, 3, 0, 4, 2)), ((3, 4), (0, 1)), ((), ()),
        ((2, 0, 3), (2, 0, 1)),
    )  # fmt: skip
    for kind, (shape, permutation) in (*product(MOVABLE, layouts[:1]), *product(_WIDTHS, layouts[1:])):
        label = f"{dims(*shape)}_by_{''.join(map(str, permutation))}"
        yield Case(label, ops.Transpose(permutation=permutation)(draw.input(shape, kind)))


@family
def slices(draw: Draw) -> Iterator[Case]:
    cuts = {
        "inner": ops.Slice(start=(1, 2, 3), size=(2, 3, 17), step=(1, 1, 1)),
        "whole_rows": ops.Slice(start=(2, 0, 0), size=(2, 7, 35), step=(1, 1, 1)),
        "last_element": ops.Slice(start=(3, 6, 34), size=(1, 1, 1), step=(1, 1, 1)),
        "strided": ops.Slice(start=(0, 0, 0), size=(2, 3, 18), step=(3, 3, 2)),
        "backwards": ops.Slice(start=(3, 5, 34), size=(4, 3, 35), step=(-1, -2, -1)),
        "empty": ops.Slice(start=(0, 0, 0), size=(4, 0, 35), step=(1, 1, 1)),
    }
    for kind, label in (*product(MOVABLE, ["inner"]), *product(_WIDTHS, list(cuts)[1:])):
        yield Case(label, cuts[label](draw.input((4, 7, 35), kind)))


@family
def broadcast(draw: Draw) -> Iterator[Case]:
    shapes = (((3, 1, 5), (2, 3, 4, 5)), ((), (3, 7)), ((5, 1), (5, 33)), ((1, 3), (0, 3)))
    for kind, (before, after) in (*product(MOVABLE, shapes[:1]), *product(_WIDTHS, shapes[1:])):
        yield Case(f"{dims(*before)}_to_{dims(*after)}", ops.Broadcast(shape=after)(draw.input(before, kind)))


@family
def concat(draw: Draw) -> Iterator[Case]:
    joins = ((-1, (3, 17, 1)), (-1, (16, 64)), (0, (1, 2)), (1, (2, 0, 3)), (2, (4,)), (-1, (1,) * 20))
    for kind, (axis, sizes) in (*product(MOVABLE, joins[:1]), *product(_WIDTHS, joins[1:])):
        element = draw.element(kind)
        parts = [draw.input(tuple(n if i == axis % 3 else 2 + i for i in range(3)), element) for n in sizes]
        yield Case(f"{len(sizes)}_parts_on_axis_{axis % 3}", ops.Concat(axis=axis)(*parts))
    x = draw.input((2, 5))
    yield Case("repeated_and_constant", ops.Concat(axis=1)(x, draw.constant((2, 3)), x))


@family
def pad(draw: Draw) -> Iterator[Case]:
    for kind in MOVABLE:
        yield Case("image", ops.Pad(amounts=((0, 0), (1, 2), (3, 0), (0, 0)))(draw.input((2, 4, 5, 17), kind)))
    for kind in _WIDTHS:
        x = draw.input((3, 4, 19), kind)
        yield Case("channels", ops.Pad(amounts=((0, 0), (0, 0), (0, 13)))(x))
        yield Case("value", ops.Pad(amounts=((1, 0), (0, 2), (2, 3)), value=-7)(x))
        yield Case("nothing", ops.Pad(amounts=((0, 0),) * 3)(x))
        yield Case("empty_input", ops.Pad(amounts=((1, 1), (0, 1)))(draw.input((0, 3), kind)))
        for mode in ("reflect", "symmetric", "edge"):
            yield Case(mode, ops.Pad(amounts=((2, 0), (1, 3), (2, 18)), mode=mode)(x))
    yield Case("minus_infinity", ops.Pad(amounts=((1, 1),), value=float("-inf"))(draw.input((5,))))
