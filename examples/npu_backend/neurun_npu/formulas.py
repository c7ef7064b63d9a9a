"""The chip's arithmetic as its data sheet would state it. `neurun conformance --bit-exact` holds the backend to this.

It shares no code with the compiler or the simulator, or it could not find their faults. `cpu` gives the exact sums.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from neurun import ElementType, Graph, Session, constant, ops, placeholder, quantized
from neurun.plugin import Array, Node, Operation


def _fixed_point(multiplier: float) -> tuple[int, int]:
    fraction, exponent = math.frexp(min(multiplier, 2.0**30))
    return (min(math.floor(fraction * 2**31 + 0.5), 2**31 - 1), exponent) if exponent >= -31 else (0, 0)


def _scaled(x: Array, multipliers: ArrayLike) -> Array:
    """gemmlowp's SaturatingRoundingDoublingHighMul, then its RoundingDivideByPOT."""
    mantissa, exponent = np.vectorize(_fixed_point, otypes=[np.int64] * 2)(multipliers)
    product = np.clip(x * 2 ** np.maximum(exponent, 0), -(2**31), 2**31 - 1) * mantissa
    nudged = product + np.where(product >= 0, 2**30, 1 - 2**30)
    divisor = 2 ** np.maximum(-exponent, 0)
    quotient, remainder = np.divmod(np.sign(nudged) * (np.abs(nudged) // 2**31), divisor)
    rounded: Array = quotient + (remainder > (divisor - 1) // 2 + (quotient < 0))
    return rounded


def _requantized(x: Array, multipliers: ArrayLike, node: Node, clamp: tuple[float, float] | None) -> Array:
    y = node.outputs[0].element
    steps = np.clip(_scaled(x, multipliers), *np.rint(np.divide(clamp or (-np.inf, np.inf), y.scale)))
    stored: Array = np.clip(steps + y.zero_point, -128, 127)
    return stored


def _on_cpu(op: Operation, x: Array, element: ElementType, *constants: tuple[Array, ElementType]) -> Array:
    given = placeholder("x", x.shape, element)
    graph = Graph([given], {"y": op(given, *(constant(*pair) for pair in constants))})
    with Session(graph, ["cpu"], optimize=False) as session:
        return session.run(x)["y"].astype(np.int64)


def _centred(node: Node, *arrays: Array) -> list[Array]:
    return [array.astype(np.int64) - x.element.zero_point for x, array in zip(node.inputs, arrays, strict=True)]


def _ratio(node: Node) -> float:
    return node.inputs[0].element.scale / node.outputs[0].element.scale


def product(op: ops.Conv2D | ops.DepthwiseConv2D | ops.FullyConnected, node: Node, x: Array, *others: Array) -> Array:
    first, *elements = (value.element for value in node.inputs)
    summing = op.replace(output=ElementType("int32"), clamp=None)
    sums = _on_cpu(summing, x, first, *zip(others, elements, strict=True))
    assert elements[0].quantization
    multipliers = first.scale * np.array(elements[0].quantization.scales) / node.outputs[0].element.scale
    return _requantized(sums, multipliers, node, op.clamp)


def average_pool(op: ops.AvgPool2D, node: Node, x: Array) -> Array:
    plain = quantized("int8", 1)
    summing = ops.DepthwiseConv2D(
        stride=op.stride, dilation=op.dilation, padding=op.padding, output=ElementType("int32")
    )
    sums = _on_cpu(summing, x, node.inputs[0].element, (np.ones((1, *op.kernel, x.shape[3])), plain))
    counts = _on_cpu(summing, np.ones_like(x[:1, :, :, :1]), plain, (np.ones((1, *op.kernel, 1)), plain))
    return _requantized(sums * 256, _ratio(node) / np.maximum(counts, 1) / 256, node, op.clamp)


def mean(op: ops.Reduce, node: Node, x: Array) -> Array:
    sums = _centred(node, x)[0].sum(op.axes, keepdims=op.keep_dims)
    return _requantized(sums * 256, _ratio(node) / (x.shape[1] * x.shape[2]) / 256, node, None)


def max_pool(op: ops.MaxPool2D, node: Node, x: Array) -> Array:
    (greatest,) = _centred(node, _on_cpu(op.replace(output=None, clamp=None), x, node.inputs[0].element))
    return _requantized(greatest * 256, _ratio(node) / 256, node, op.clamp)


def clamp(op: ops.Clamp, node: Node, x: Array) -> Array:
    return _requantized(_centred(node, x)[0] * 256, _ratio(node) / 256, node, op.bounds)


def add_or_multiply(op: ops.Binary, node: Node, *arrays: Array) -> Array:
    (a, b), (sa, sb, sy) = _centred(node, *arrays), (x.element.scale for x in (*node.inputs, *node.outputs))
    if op.function == "mul":
        return _requantized(a * b, sa * sb / sy, node, op.clamp)
    common = 2 * max(sa, sb)
    total = _scaled(a * 2**20, sa / common) + _scaled(b * 2**20, sb / common)
    return _requantized(total, common / sy / 2**20, node, op.clamp)


FORMULAS = (product, average_pool, mean, max_pool, clamp, add_or_multiply)
