"""One plain case for each element type that an operation accepts but models seldom bring."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import product

from neurun import ops
from neurun.conformance.case import Case, family
from neurun.conformance.cases.layers import INTEGERS, MOVABLE, binary, conv, dense, depthwise, transpose_conv, unary
from neurun.conformance.data import Draw, given
from neurun.ir.operation import Results
from neurun.ir.types import ElementType
from neurun.ir.value import Value

Build = Callable[[Draw, Value], Results]

_SHAPE = (2, 3, 4, 5)
_SELDOM = tuple(kind for kind in (*INTEGERS, "quint16", "qint32") if kind not in MOVABLE)

_MOVING: tuple[Build, ...] = (
    lambda draw, x: ops.Reshape(shape=(6, 20))(x),
    lambda draw, x: ops.Transpose(permutation=(0, 3, 1, 2))(x),
    lambda draw, x: ops.Slice(start=(0, 1, 3, 1), size=(2, 2, 2, 3), step=(1, 1, -2, 1))(x),
    lambda draw, x: ops.Broadcast(shape=(2, *_SHAPE))(x),
    lambda draw, x: ops.Concat()(x, draw.input(_SHAPE, x.element)),
    lambda draw, x: ops.Pad(amounts=((0, 0), (1, 0), (0, 2), (1, 1)))(x),
    lambda draw, x: ops.Gather(axis=2)(x, given([3, 0], "int32")),
    lambda draw, x: ops.GatherND()(x, given([[1, 2], [0, 1]], "int32")),
    lambda draw, x: ops.ScatterND()(x, given([1, 2], "int32"), draw.input((4, 5), x.element)),
    lambda draw, x: ops.UpdateSlice()(x, draw.input((1, 2, 2, 3), x.element), given([1, 0, 1, 2], "int32")),
    lambda draw, x: ops.Select()(draw.input(_SHAPE, "bool"), x, draw.input(_SHAPE, x.element)),
)
_ORDERING: tuple[Build, ...] = (
    lambda draw, x: ops.ArgReduce(function="max")(x),
    lambda draw, x: ops.TopK(k=3).apply(x),
)
_ON_NUMBERS: tuple[Build, ...] = (
    lambda draw, x: ops.Reduce(function="sum", axes=(1, 3))(x),
    lambda draw, x: ops.Clamp(bounds=ops.RELU6)(x),
    lambda draw, x: conv(draw, x, 6, (2, 2)),
    lambda draw, x: depthwise(draw, x),
    lambda draw, x: transpose_conv(draw, x, 6, (2, 2)),
    lambda draw, x: dense(draw, x, 6),
    lambda draw, x: ops.MatMul(output=draw.output(x))(x, draw.weights(x, (5, 6), 1, terms=5)),
    lambda draw, x: unary(draw, "square", x),
)
_ON_REALS: tuple[Build, ...] = (
    lambda draw, x: binary(draw, "sub", x, draw.input(_SHAPE, "quint16")),
    lambda draw, x: ops.MaxPool2D(kernel=(2, 2))(x),
    lambda draw, x: ops.AvgPool2D(kernel=(2, 2))(x),
    lambda draw, x: ops.Softmax(output=draw.output(x, 1))(x),
)
_ON_ANYTHING: tuple[Build, ...] = (
    lambda draw, x: ops.Reinterpret(output=ElementType("uint8"))(x),
    lambda draw, x: ops.Resize(size=(5, 3), mode="nearest")(x),
)


@family
def seldom(draw: Draw) -> Iterator[Case]:
    for kind, build in (
        *product((*_SELDOM, "complex64"), _MOVING),
        *product(_SELDOM, _ORDERING),
        *product(INTEGERS, (*_ON_NUMBERS, lambda draw, x: ops.CumSum()(x))),
        *product(["quint16"], (*_ON_NUMBERS, *_ON_REALS)),
        *product((*MOVABLE, *_SELDOM, "complex64"), _ON_ANYTHING),
        ("quint8", lambda draw, x: ops.Fingerprint()(x)),
        ("int16", lambda draw, x: ops.FixedPointActivation(function="tanh", integer_bits=6)(x)),
    ):
        yield Case("", build(draw, draw.input(_SHAPE, kind)))
