"""Unary, Binary, Clamp, Convert and Select."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

import numpy as np

from neurun import ops
from neurun.conformance.case import Case, family
from neurun.conformance.cases.layers import COMMON, INTEGERS, MOVABLE, RARE, REALS, binary, dims, unary
from neurun.conformance.data import Draw, given
from neurun.formulas.functions import BINARY, COMPARISONS, UNARY
from neurun.formulas.numbers import every_value
from neurun.ir.types import Array, integer_range, quantized
from neurun.ir.value import Value

# Where functions change their manner: zeros, halves, the limits of exp, the end of the fractions, the non-finite.
_SIZES = (0, 1e-20, 1e-4, 0.5, 1, 1.5, 2.5, 3, 6, 10, 20, 80, 100, 1e4, 2**23 + 1, 3e9, np.inf)
_FLOAT_EDGES = np.array([*_SIZES, *np.negative(_SIZES), -0.0, np.nan])
_PAIRED_FLOATS = np.array([0, 0.5, -0.5, 1, -1, 2, -2, 3, -3, 7.25, np.inf, -np.inf, np.nan])


def _edges(dtype: str, floats: Array) -> Array:
    if dtype == "bool":
        return np.array([False, True])
    if dtype.startswith("float"):
        with np.errstate(over="ignore"):
            return floats.astype(dtype)
    low, high = integer_range(np.dtype(dtype))
    bits = 8 * np.dtype(dtype).itemsize
    near = (0, 1, -1, 2, -2, 3, 7, -7, bits - 1, bits, 64, 100, low, low + 1, high - 1, high, high // 2 + 1)
    return np.array([n for n in near if n >= low], dtype)


def _unary_input(draw: Draw, kind: str) -> Value:
    element = draw.element(kind)
    if element.quantization:
        return given(every_value(element.dtype)[:: 1 if element.dtype.itemsize == 1 else 37], element)
    return given(np.concatenate([_edges(kind, _FLOAT_EDGES), draw.array((100,), element)]), element)


def _binary_inputs(draw: Draw, kind: str) -> tuple[Value, Value]:
    """Every pair of edge values, then drawn ones."""
    a, b = draw.element(kind), draw.element(kind)
    if a.quantization:
        low, high = integer_range(a.dtype)
        left, right = (np.array([low, high, e.zero_point, e.zero_point + 1]) for e in (a, b))
    else:
        left = right = _edges(kind, _PAIRED_FLOATS)
    first, second = (
        given(np.concatenate([edges.ravel().astype(e.dtype), draw.array((130,), e)]), e)
        for edges, e in zip(np.meshgrid(left, right), (a, b), strict=True)
    )
    return first, second


def _kinds_for(draw: Draw, accepted: str) -> list[str]:
    """The usual element types of each kind, and one of the rarer."""
    kinds = ["float32", draw.choice(("quint8", "qint8")), draw.choice(("float16", "float64"))] * ("f" in accepted)
    kinds += ["int32", draw.choice(("int8", "int16", "int64"))] * ("i" in accepted)
    kinds += [draw.choice(("uint8", "uint16", "uint32", "uint64"))] * ("u" in accepted)
    return kinds + ["bool"] * ("b" in accepted)


@family
def unary_function(draw: Draw) -> Iterator[Case]:
    for name, function in UNARY.items():
        for kind in _kinds_for(draw, function.kinds) + ["qint16"] * (name in ("tanh", "sigmoid", "abs")):
            yield Case(name, unary(draw, name, _unary_input(draw, kind)))


@family
def binary_function(draw: Draw) -> Iterator[Case]:
    for name, function in BINARY.items():
        kinds = _kinds_for(draw, function.kinds)
        if name in ("add", "sub", "mul"):
            kinds = [*REALS, *(INTEGERS if name == "mul" else ("int32", "int64", "uint8"))]
        for kind in kinds:
            a, b = _binary_inputs(draw, kind)
            yield Case(name, ops.Binary(function=name)(a, b) if name in COMPARISONS else binary(draw, name, a, b))


@family
def lengths(draw: Draw) -> Iterator[Case]:
    for kind, shape in product(("float32", "qint8"), ((), (0,), (3,), (16,), (63,), (64,), (5, 13), (3, 50, 471))):
        yield Case(dims(*shape), binary(draw, "add", draw.input(shape, kind), draw.input(shape, kind)))
        yield Case(dims(*shape), unary(draw, "hard_swish", draw.input(shape, kind)))


@family
def broadcasting(draw: Draw) -> Iterator[Case]:
    shapes = (
        ((2, 5, 3, 17), (17,)), ((3,), (2, 9, 7, 3)), ((2, 5, 3, 17), (2, 1, 1, 17)), ((2, 5, 3, 17), (2, 5, 3, 1)),
        ((), (4, 9)), ((7, 1), (1, 18)), ((2, 1, 3, 1, 2, 5), (3, 1, 4, 2, 1)), ((0, 3), (1, 3)),
    )  # fmt: skip
    for kind, (left, right) in product(("float32", "quint8"), shapes):
        y = binary(draw, "sub", draw.input(left, kind), draw.input(right, kind))
        yield Case(f"{dims(*left)}_and_{dims(*right)}", y)
    for kind in COMMON:
        x = draw.input((2, 5, 19), kind)
        yield Case("constant_channels", binary(draw, "prelu", x, draw.constant((19,), kind)))
        yield Case("constant_scalar_first", binary(draw, "sub", draw.constant((), kind), x, clamp=ops.RELU))
        yield Case("same_input_twice", binary(draw, "mul", x, x, clamp=ops.RELU1))
    yield Case("clamped", binary(draw, "add", *_binary_inputs(draw, "int32"), clamp=ops.RELU6))
    yield Case("mixed_signs", binary(draw, "add", draw.input((70,), "quint8"), draw.input((70,), "qint8")))


@family
def clamp(draw: Draw) -> Iterator[Case]:
    for kind, bounds in (*product(COMMON, (ops.RELU, ops.RELU6)), *product((*RARE, "int32", "int64"), [ops.RELU1])):
        yield Case(f"to_{bounds[1]:g}", ops.Clamp(bounds=bounds)(_unary_input(draw, kind)))
    for kind in ("quint8", "qint8", "qint16"):
        x = _unary_input(draw, kind)
        yield Case("requantized", ops.Clamp(bounds=(-0.3, 1.7), output=draw.output(x, 2))(x))


@family
def convert(draw: Draw) -> Iterator[Case]:
    others = ("float16", "float64", "quint8", "qint8", "qint16", "quint16", "bool", *INTEGERS)
    pairs = (
        *product(["float32"], others), *product(others, ["float32"]),
        ("quint8", "qint8"), ("qint8", "quint8"), ("qint8", "qint8"), ("qint16", "qint8"), ("qint8", "qint16"),
        ("float16", "quint8"), ("quint8", "float16"), ("float16", "int32"), ("float64", "int64"), ("int32", "int64"),
        ("int64", "int32"), ("int32", "uint8"), ("int8", "uint32"), ("uint8", "int32"), ("int32", "bool"),
        ("bool", "int64"), ("float64", "float16"),
    )  # fmt: skip
    for source, target in pairs:
        yield Case(f"to_{target}", ops.Convert(output=draw.element(target))(_unary_input(draw, source)))
    sums = given(draw.random.integers(-40000, 40000, 70), quantized("int32", 1e-4))
    yield Case("to_qint8", ops.Convert(output=draw.element("qint8"))(sums))
    x = given(np.arange(256), quantized("uint8", 0.1, 130))
    yield Case("sign_flip", ops.Convert(output=quantized("int8", 0.1, 2))(x), [np.arange(256) - 128])


@family
def select(draw: Draw) -> Iterator[Case]:
    for kind in MOVABLE:
        a = draw.input((3, 23), kind)
        yield Case("", ops.Select()(draw.input((3, 23), "bool"), a, draw.input((3, 23), a.element)))
    yield Case("broadcast", ops.Select()(draw.input((2, 1, 1), "bool"), draw.input((5, 1)), draw.constant((9,))))
