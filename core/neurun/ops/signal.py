"""Fourier transforms."""

from __future__ import annotations

from neurun.errors import Invalid
from neurun.ir.operation import Operation
from neurun.ir.types import TensorType
from neurun.ops.checks import require_float


class RealFFT(Operation):
    """The discrete Fourier transform along the last axis: [..., n] gives [..., n // 2 + 1, (real, imaginary)]."""

    def infer(self, x: TensorType) -> TensorType:
        require_float(x)
        length = x.shape[x.axis(-1)]
        if not length:
            raise Invalid("cannot transform an empty signal")
        return x.with_shape(*x.shape[:-1], length // 2 + 1, 2)
