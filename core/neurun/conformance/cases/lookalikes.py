"""Graphs that differ in one thing. A cache whose key leaves that thing out gives the second the first one's code."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

import numpy as np

from neurun import ops
from neurun.conformance.case import Case, all_exact, family
from neurun.conformance.cases.layers import COMMON, SAME
from neurun.conformance.data import Draw, given
from neurun.conformance.results import Wrong
from neurun.conformance.subject import Subject
from neurun.ir.padding import Padding
from neurun.ir.types import ElementType, Quantization
from neurun.ir.value import Value, constant


class Lookalike(Case):
    """Runs after its `original`, whose session is still open."""

    def __init__(self, label: str, result: Value, original: Value) -> None:
        super().__init__(label, result)
        self.original = Case("original", original)

    def _run(self, subject: Subject) -> bool | None:
        try:
            return all_exact([self.original.run(subject), super()._run(subject)])
        except Wrong as error:
            raise type(error)(f"of two graphs that differ in one thing, which a cache may confuse: {error}") from None


def _changed_at(weights: Value, position: int) -> Value:
    """One weight goes to the far end of the range."""
    data = weights.known().copy()
    flat = data.reshape(-1)
    flat[position] = flat.min() if flat[position] > flat.mean() else flat.max()
    return constant(data, weights.element)


def _requantized(value: Value, factor: float = 1, shift: int = 0) -> ElementType:
    old = value.quantization
    assert old
    return ElementType(
        value.dtype, Quantization(np.multiply(old.scales, factor), np.add(old.zero_points, shift), old.axis)
    )


@family
def lookalikes(draw: Draw) -> Iterator[Case]:
    layers = ((ops.Conv2D(padding=SAME), (40, 3, 3, 24)), (ops.FullyConnected(), (400, 24)))
    for kind, (op, shape) in product(COMMON, layers):
        x = draw.input((1, 6, 5, 24), kind)
        op, weights = op.replace(output=draw.output(x)), draw.weights(x, shape, terms=int(np.prod(shape[1:])))
        bias = draw.bias(x, weights, shape[0])
        variants = {
            "weights": op(x, draw.constant(shape, weights.element), bias),
            "one_weight": op(x, _changed_at(weights, weights.type.size // 2 + 7), bias),
            "bias": op(x, weights, draw.bias(x, weights, shape[0])),
            "clamp": op.replace(clamp=ops.RELU)(x, weights, bias),
        }
        if isinstance(op, ops.Conv2D):
            variants["padding"] = op.replace(padding=Padding.explicit(2, 0, 0, 2))(x, weights, bias)
        if x.quantization:
            original = op(x, weights, bias)
            variants["weight_scales"] = op(x, constant(weights.known(), _requantized(weights, 1.5)), bias)
            variants["input_zero_point"] = op(
                given(draw.array(x.shape, x.element), _requantized(x, 1, 40)), weights, bias
            )
            variants["output_scale"] = op.replace(output=_requantized(original, 1.5))(x, weights, bias)
        for label, variant in variants.items():
            yield Lookalike(label, variant, op(x, weights, bias))
    for kind in COMMON:
        x = draw.input((1, 6, 5, 24), kind)
        weights = draw.weights(x, (24, 1, 1, 24), terms=24)
        layer, add = ops.Conv2D(), ops.Binary(function="add", output=draw.output(x))
        y = layer(x, weights)
        yield Lookalike("wiring", add(y, y), add(layer(x, weights), x))
        yield Case("in_one_graph", add(layer(x, weights), layer(x, draw.constant(weights.shape, weights.element))))
