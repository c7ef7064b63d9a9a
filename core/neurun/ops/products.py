"""Sums of products: what convolutions and matrix products share, and the matrix products."""

from __future__ import annotations

import numpy as np

from neurun.errors import Invalid
from neurun.formulas import numbers
from neurun.formulas.expression import Formula, operand
from neurun.ir.operation import Operation
from neurun.ir.types import Array, DType, ElementType, TensorType, broadcast_shapes
from neurun.ops.checks import Bounds, is_narrow_quantized, output_element, require_real, require_same_elements


class Product(Operation):
    """Each output is `finish(bias + sum of x * w)`, within `clamp`.

    Quantized factors are taken less their zero points and summed exactly; the bias is an integer in units of
    the two scales' product. An `output` of plain int32 gives those sums as they are.
    """

    clamp: Bounds | None = None
    output: ElementType | None = None

    def result_element(
        self, x: TensorType, w: TensorType, bias: TensorType | None, channels: int, channel_axis: int
    ) -> ElementType:
        if bias is not None and bias.shape != (channels,):
            raise Invalid(f"the bias must have shape [{channels}], got {bias}")
        if not x.quantization:
            if x.dtype.kind not in "fiu":
                raise Invalid(f"cannot multiply {x.element}")
            require_same_elements(x, w, *([bias] if bias else []))
            return output_element(x, self.output)
        require_real(x)
        if w.quantization is None or not is_narrow_quantized(w.element):
            raise Invalid(f"quantized input needs quantized 8- or 16-bit weights, got {w.element}")
        if w.quantization.axis not in (None, channel_axis):
            raise Invalid(f"weights must be quantized along axis {channel_axis}, not {w.quantization.axis}")
        if bias is not None and bias.dtype not in ("int32", self.sum_dtype(x, w)):
            raise Invalid(f"the bias must be {self.sum_dtype(x, w)}, got {bias.element}")
        return self.output if self.output == _PLAIN_SUMS else output_element(x, self.output)

    @staticmethod
    def sum_dtype(x: TensorType, w: TensorType) -> DType:
        """What sums are held in. Integer sums wrap."""
        if x.quantization:
            return np.dtype("int32" if x.dtype.itemsize == w.dtype.itemsize == 1 else "int64")
        return np.dtype("float32") if x.dtype == "float16" else x.dtype

    def finish(self, x: TensorType, w: TensorType, y: TensorType) -> Formula:
        """Operand 0 is the sum, bias included. For quantized output, operand 1 is the channel's multiplier."""
        total = operand(0, self.sum_dtype(x, w))
        if y.quantization:
            return Formula.of(numbers.requantize(total.cast("float32") * operand(1, "float32"), y.element, self.clamp))
        return Formula.of(numbers.store(total, y.element, self.clamp))

    @staticmethod
    def multipliers(x: TensorType, w: TensorType, y: TensorType) -> Array:
        """One float32 for each index of the output's last axis."""
        scales = np.array(w.quantization.scales if w.quantization else (1.0,))
        with np.errstate(over="ignore"):
            return np.broadcast_to(x.element.scale * scales / y.element.scale, y.shape[-1:]).astype(np.float32)


_PLAIN_SUMS = ElementType("int32")


class FullyConnected(Product):
    """x [..., K], weights [N, K] and an optional bias [N] give [..., N]."""

    def infer(self, x: TensorType, weights: TensorType, bias: TensorType | None = None) -> TensorType:
        units, depth = weights.require_axes("NK")
        if x.shape[-1:] != (depth,):
            raise Invalid(f"the input's last dimension must be {depth}, as in the weights")
        return TensorType(self.result_element(x, weights, bias, units, 0), (*x.shape[:-1], units))


class MatMul(Product):
    """a [..., M, K] times b [..., K, N]; the leading dimensions broadcast."""

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        if a.rank < 2 or b.rank < 2 or a.shape[-1] != b.shape[-2]:
            raise Invalid("expected shapes [..., M, K] and [..., K, N]")
        shape = (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
        return TensorType(self.result_element(a, b, None, shape[-1], b.rank - 1), shape)
