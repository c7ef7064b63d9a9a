"""Fourier transforms and complex numbers, which are computed as a trailing pair of float32."""

from __future__ import annotations

import numpy as np

from neurun import ElementType, Value, constant, ops
from neurun.errors import Invalid, Unsupported
from neurun.formulas.functions import BinaryFunction
from neurun.recipes.basic import binary, reinterpret, transpose, unary
from neurun.recipes.shapes import slice_axes, stack, unstack
from neurun_tflite.operators.lowering import operator
from neurun_tflite.operators.operands import integers
from neurun_tflite.records import Use

_COMPLEX = ElementType("complex64")


def _as_pairs(x: Value) -> Value:
    if x.element != _COMPLEX:
        raise Invalid(f"expected complex64, got {x.element}")
    return reinterpret(x, ElementType("float32"))


def parts(x: Value) -> list[Value]:
    """The real and the imaginary part."""
    return unstack(_as_pairs(x), -1)


def from_parts(real: Value, imaginary: Value) -> Value:
    return reinterpret(stack([real, imaginary], -1), _COMPLEX)


def complex_arithmetic(function: BinaryFunction, a: Value, b: Value) -> Value:
    if function in ("add", "sub"):
        return reinterpret(binary(function, _as_pairs(a), _as_pairs(b)), _COMPLEX)
    if function != "mul":
        raise Unsupported(f"{function} is not supported on complex numbers")
    (p, q), (r, s) = parts(a), parts(b)
    return from_parts(p * r - q * s, p * s + q * r)


@operator("REAL", "IMAG")
def part(use: Use, x: Value) -> Value:
    return parts(x)[use.name == "IMAG"]


@operator("COMPLEX_ABS")
def complex_abs(use: Use, x: Value) -> Value:
    real, imaginary = parts(x)
    return unary("sqrt", real * real + imaginary * imaginary)


@operator("RFFT2D")
def rfft_2d(use: Use, x: Value, lengths: Value) -> Value:
    height, width = integers(lengths, 2)
    if min(height, width) < 1 or x.dtype != "float32":
        raise Invalid(f"cannot transform {x.type} with lengths {height} and {width}")
    x = slice_axes(x, {-2: slice(height), -1: slice(width)})
    missing = ((0, height - x.shape[-2]), (0, width - x.shape[-1]))
    spectrum = ops.RealFFT()(ops.Pad(amounts=((0, 0),) * (x.rank - 2) + missing)(x))
    return reinterpret(spectrum if height == 1 else _transform_columns(spectrum), _COMPLEX)


def _transform_columns(rows: Value) -> Value:
    """The complex transform of [..., H, W, 2] along H, from the real transforms of the two parts."""
    *batch, down, across, pair = range(rows.rank)
    height = rows.shape[down]
    halves = ops.RealFFT()(transpose(rows, (*batch, across, pair, down)))
    # The upper half of a real signal's spectrum is the mirrored conjugate of the lower.
    bins = np.arange(height)
    signs = np.where((bins > height // 2)[:, None], [1.0, -1.0], 1.0)
    whole = ops.Gather(axis=-2)(halves, constant(np.minimum(bins, height - bins))) * signs
    (p, q), (r, s) = (unstack(spectrum, -1) for spectrum in unstack(whole, -3))
    return transpose(stack([p - s, q + r], -1), (*batch, across, down, pair))
