"""How a product's integers meet the multiply-add instructions without losing a bit."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from neurun import ElementType, Quantization, ops
from neurun.formulas.expression import Expr
from neurun.formulas.litert import ANY_SPAN, Span
from neurun.formulas.numbers import requantize
from neurun.plugin import Array, Declined, Group, Node, Operation, TensorType, Value, derive, integer_range
from neurun_acl_neon.codegen import offset_totals
from neurun_acl_neon.codegen.builder import kind_of
from neurun_acl_neon.lowering.epilogues import EpilogueBuilder
from neurun_acl_neon.targets import DOUBLE, FLOAT, INT32, Arithmetic, Target
from neurun_acl_neon.views import View

_EXACT_IN_FLOAT = 1 << 24
_MOST_UNROLLED_ROWS = 16
# In longer sums, a quicker end does not pay for the pass over the weights that shows it to be safe.
_SHORT_SUM, _WELL_WITHIN_INT16 = 1024, 32000
# With weights that the run computes, each tap of each group is a node.
_MOST_UNFOLDED = 1024


class Staged(Operation):
    """A product whose inputs are already in the form that `arithmetic` multiplies.

    `types` are the input, the weights and the output as the product had them.
    """

    product: ops.Product
    arithmetic: Arithmetic
    types: tuple[TensorType, TensorType, TensorType]
    winograd_tile: tuple[int, int] | None = None
    offsets_totals: bool = False

    def infer(self, *inputs: TensorType) -> TensorType:
        return self.types[2]

    def original(self, node: Node) -> Node:
        """The node as the backend accepted it."""
        inputs = (Value(self.types[0]), *node.inputs[1:])
        return Node(node.name, self.product, inputs, node.outputs)

    def finish(self, builder: EpilogueBuilder, total: Expr | None = None) -> Expr:
        x, w, y = self.types
        total, product, span = total or builder.total, self.product, ANY_SPAN
        if not y.quantization:
            return product.finish(x, w, y)(total if y.dtype.kind == "f" else total.cast(product.sum_dtype(x, w)))
        if self.arithmetic == FLOAT and x.quantization:
            builder.bound_total(_EXACT_IN_FLOAT)
        if self.offsets_totals:
            multipliers = product.multipliers(x, w, y)
            addends = builder.view(View.of(multipliers * np.float32(-offset_totals.OFFSET)))
            steps = offset_totals.scaled(total, builder.constant(multipliers), addends)
            return requantize(steps, y.element, product.clamp)
        if product.litert:
            if total.dtype == "float32":
                total = Expr("round_into", (total,), np.dtype("int32"), (-_EXACT_IN_FLOAT, _EXACT_IN_FLOAT))
            total = total.cast("int64" if total.dtype == "float64" else product.sum_dtype(x, w))
            is_packed = total.dtype == product.sum_dtype(x, w) and not isinstance(product, ops.MatMul)
            if is_packed and (constants := builder.constants_of_head()):
                span = Filters(product, *constants).span(x.element)
        operands = map(builder.constant, product.finish_operands(x, w, y, span))
        return product.finish(x, w, y, span)(total, *operands)


class AddWideBias(ops.Elementwise):
    """The end of a product whose bias could make int32 sums wrap: from its plain sums, bias and multipliers."""

    product: ops.Product
    types: tuple[TensorType, TensorType, TensorType]

    def infer(self, *inputs: TensorType) -> TensorType:
        return self.types[2]

    def expression(self, output: ElementType, *inputs: tuple[Expr, ElementType]) -> Expr:
        sums, bias, *operands = (number for number, _ in inputs)
        return self.product.finish(*self.types)(sums.cast("int64") + bias.cast("int64"), *operands)


def refusal(node: Node) -> Declined | None:
    x = node.inputs[0]
    if not x.quantization and x.dtype not in ("float32", "float16"):
        return Declined(f"products of {x.dtype} are not implemented", remedy="use float32 or quantize")
    if any(value.data is None for value in node.inputs[1:]) and (why := _needs_constants(node)):
        return Declined(f"{why} must be constants, to be packed ahead of the run")
    if x.dtype.itemsize > 1 and x.quantization and node.outputs[0].element == ElementType("int32"):
        return Declined("plain sums of 16-bit factors are not implemented")
    return None


def _needs_constants(node: Node) -> str | None:
    op, weights = node.op, node.inputs[1]
    if weights.quantization and len(set(weights.quantization.zero_points)) > 1:
        return "weights with several zero points"
    if isinstance(op, ops.TransposeConv) or (isinstance(op, ops.DepthwiseConv2D) and weights.quantization):
        return "its weights and bias"
    groups = node.inputs[0].shape[3] // weights.shape[3] if isinstance(op, ops.Conv2D) else 1
    is_large = isinstance(op, ops.Windowed) and groups * weights.shape[1] * weights.shape[2] > _MOST_UNFOLDED
    return "the weights of so large a window" if is_large else None


def largest_step(element: ElementType) -> int:
    """Bounds both a stored integer and its distance from the zero point."""
    low, high = integer_range(element.dtype)
    zero_points = element.quantization.zero_points if element.quantization else (0,)
    return max(high, -low, high - min(zero_points), max(zero_points) - low)


class Filters:
    """Constant weights with the output channels first, less their zero points; and the bias.

    The packed bias has `offset` added.
    """

    def __init__(self, op: ops.Product, weights: Value, bias: Value | None = None, *, offset: int = 0) -> None:
        self.element, self._axis = weights.element, 3 if isinstance(op, ops.DepthwiseConv2D) else 0
        self._stored = np.moveaxis(weights.known(), self._axis, 0)
        self.sources = [value.known() for value in (weights, bias) if value]
        self.bias = bias.known() if bias else np.zeros(len(self._stored), np.int32)
        self._offset = offset
        # With the sources, this decides what is packed.
        self.key = self.element, offset

    @cached_property
    def centered(self) -> Array:
        quantization = self.element.quantization
        if quantization is None or not any(quantization.zero_points):
            return self._stored
        zero_points = np.array(quantization.zero_points, f"i{2 * self._stored.itemsize}")
        return np.asarray(self._stored - zero_points.reshape(-1, *[1] * (self._stored.ndim - 1)))

    def fits(self, kind: str) -> bool:
        low, high = integer_range(np.dtype(kind))
        return bool(np.can_cast(self.centered.dtype, kind) or low <= self.centered.min() <= self.centered.max() <= high)

    @property
    def byte_shift(self) -> int | None:
        """What to add to the centered weights so that they fit in int8, if one number does for all."""
        assert self.element.quantization is not None
        zero_points = set(self.element.quantization.zero_points)
        if self._stored.itemsize > 1 or (len(zero_points) > 1 and not self.fits("i1")):
            return None
        return 0 if self.fits("i1") else zero_points.pop() - (128 if self._stored.dtype == np.uint8 else 0)

    def largest_sum(self, x: ElementType) -> float:
        """Bounds every partial sum, even with the input's zero point folded into the bias."""

        def compute() -> Array:
            rows = np.abs(self.centered.reshape(len(self.bias), -1).astype(np.float32)).sum(1, np.float64)
            return np.array((rows * (largest_step(x) + abs(x.zero_point)) + np.abs(self.bias.astype(float))).max())

        return float(derive(("largest sum", x, self.element, self._axis), self.sources, compute))

    def span(self, x: ElementType) -> Span:
        """The least and the greatest total of each channel, bias included."""

        def compute() -> Array:
            weights = self.centered.reshape(len(self.bias), -1)
            positive, total = weights.clip(0).sum(1, np.float64), weights.sum(1, np.float64)
            ends = np.subtract(integer_range(x.dtype), x.zero_point)
            return np.asarray(np.outer(ends, positive) + np.outer(ends[::-1], total - positive) + self.bias)

        low, high = derive(("span", x, self.element, self._axis), self.sources, compute)
        return low, high

    def arranged(self, weights: Array, channels: slice, zero_point: int, shift: int) -> tuple[Array, Array]:
        """Centered `weights` of some channels, plus `shift`; and their folded bias."""
        return weights + np.int16(shift) if shift else weights, self.folded_bias(weights, zero_point, channels)

    def folded_bias(self, weights: Array, zero_point: int, channels: slice = slice(None)) -> Array:
        """For centered `weights` that multiply inputs as they are stored."""
        bias = self.bias[channels] + np.int64(self._offset) if self._offset else self.bias[channels]
        if not zero_point:
            return bias
        # An int64 bias has no room to spare. Its sums are float64, or far below 2^53.
        bias = bias.astype(np.float64) if bias.dtype == np.int64 else bias
        return np.asarray(bias - zero_point * weights.reshape(len(weights), -1).sum(1, np.int64))


def staged_product(group: Group) -> tuple[Staged, Value, Filters]:
    """The operation, input and constant weights of the product that heads a group."""
    assert group.head is not None
    staged = group.head.op
    assert isinstance(staged, Staged)
    offset = offset_totals.OFFSET_BITS if staged.offsets_totals else 0
    return staged, group.head.inputs[0], Filters(staged.product, *group.head.inputs[1:], offset=offset)


def _may_end_quicker(op: ops.Product, types: Sequence[TensorType], filters: Filters) -> bool:
    """Whether it requantizes by a float multiplier, after a short sum."""
    _, w, y = types
    return bool(y.quantization) and not op.litert and w.size <= _SHORT_SUM * len(filters.bias)


def can_offset_totals(
    target: Target, op: ops.Product, arithmetic: Arithmetic, types: Sequence[TensorType], filters: Filters
) -> bool:
    """See `offset_totals`. It needs a fused multiply-add."""
    x, w, y = types
    if target.family == "any" or arithmetic.total != "i4" or not _may_end_quicker(op, types, filters):
        return False
    (least_step, _), *_ = (term.payload for term in op.finish(x, w, y).terms if term.primitive == "round_into")
    if least_step < 0 or op.multipliers(x, w, y).max() >= 1:
        return False
    low, high = filters.span(x.element)
    return bool(np.min(low) >= offset_totals.LEAST_TOTAL and np.max(high) <= offset_totals.GREATEST_TOTAL)


def steps_fit_int16(target: Target, staged: Staged, filters: Filters) -> bool:
    """For `Epilogue`. Only Arm gains by knowing it."""
    (x, w, y), product = staged.types, staged.product
    if target.family != "arm" or not _may_end_quicker(product, staged.types, filters):
        return False
    multipliers = product.multipliers(x, w, y)
    return all((np.abs(end) * multipliers).max() < _WELL_WITHIN_INT16 for end in filters.span(x.element))


def matrix_arithmetic(target: Target, x: ElementType, filters: Filters) -> Arithmetic:
    if not x.quantization:
        return FLOAT
    if x.dtype.itemsize == filters.element.dtype.itemsize == 1:
        return target.byte_dot if target.byte_dot and filters.byte_shift is not None else target.short_dot
    narrow = x.dtype != "uint16" and filters.fits("i2") and filters.largest_sum(x) < 2**31
    return target.short_dot if narrow else DOUBLE


def depthwise_arithmetic(target: Target, x: ElementType, filters: Filters, rows: int) -> Arithmetic:
    if not x.quantization:
        return FLOAT
    bytes_only = x.dtype.itemsize == filters.element.dtype.itemsize == 1
    if bytes_only and target.byte_dot and 1 < rows <= _MOST_UNROLLED_ROWS and filters.centered.max() <= 254:
        return target.byte_dot
    if bytes_only and target.family == "arm":
        return target.short_dot
    largest = filters.largest_sum(x)
    return FLOAT if largest < _EXACT_IN_FLOAT else INT32 if bytes_only or largest < 2**31 else DOUBLE


def unpacked_arithmetic(target: Target, a: TensorType, b: TensorType) -> Arithmetic:
    """For two factors that are both computed by the run."""
    if not a.quantization:
        return FLOAT
    return target.short_dot if a.dtype.itemsize == b.dtype.itemsize == 1 else DOUBLE


def activation_element(x: ElementType, arithmetic: Arithmetic) -> ElementType:
    """What the input must be stored as."""
    kind = arithmetic.activation
    if not x.quantization or kind_of(x.dtype) == kind:
        return x
    if kind[1] == "1":
        return other_sign(x)
    return ElementType(kind, Quantization(x.scale) if kind == "i2" else None)


def other_sign(x: ElementType) -> ElementType:
    dtype, shift = ("uint8", 128) if x.dtype == "int8" else ("int8", -128)
    return ElementType(dtype, Quantization(x.scale, x.zero_point + shift))


class Recenter(ops.Elementwise):
    """The same number of steps from the zero point, in another element type."""

    output: ElementType

    def infer(self, x: TensorType) -> TensorType:
        return x.with_element(self.output)

    def expression(self, output: ElementType, x: tuple[Expr, ElementType]) -> Expr:
        steps = x[0].cast("int32") + (output.zero_point - x[1].zero_point)
        return Expr("narrow", (steps,), output.dtype) if output.dtype.itemsize < 4 else steps.cast(output.dtype)


def recentered(x: Value, element: ElementType) -> Value:
    return x if x.element == element else Recenter(output=element)(x)
