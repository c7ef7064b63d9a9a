"""Sharing plans between sequence lengths. A new length is padded to its bucket's, and needs no plan of its own."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from neurun.compiler.masking import Axes, mask_padding
from neurun.compiler.plan import Plan
from neurun.compiler.specializing import Specialized
from neurun.errors import NeurunError
from neurun.ir.types import Array, Shape
from neurun.runtime.cache import Cache
from neurun.runtime.forking import COMPILING
from neurun.runtime.interface import TensorInfo
from neurun.runtime.program import LoopClock, Toolchain, Variant

# Most programs use a shape or two, and those get exact plans.
_EXACT_SHAPES = 2
# A length of 1 broadcasts, so it is unlike all others.
_SHORTEST = 2
# About what an exact plan costs. A length that has wasted this much on its padding gets one.
_PLANNING_SECONDS = 0.1


def _bucket_length(length: int) -> int:
    step = max(8, 1 << max(length.bit_length() - 4, 0))
    return -(-length // step) * step


def _resized(shapes: Sequence[Shape], axes: Sequence[Axes], length: int) -> tuple[Shape, ...]:
    pairs = zip(shapes, axes, strict=True)
    return tuple(tuple(length if axis in own else n for axis, n in enumerate(shape)) for shape, own in pairs)


class _Bucket:
    def __init__(self, variant: Variant, output_axes: Sequence[Axes]) -> None:
        self.variant, self.output_axes, self.nbytes = variant, output_axes, variant.nbytes


class PaddedRun:
    """Runs inputs of one length on their bucket's plan, for as long as that is cheaper than making their own."""

    tail = None

    def __init__(self, bucket: _Bucket, length: int, plan_exactly: Callable[[], Variant]) -> None:
        self._variant, self.nbytes, self._plan_exactly = bucket.variant, bucket.nbytes, plan_exactly
        shapes, dtypes = zip(*bucket.variant.results, strict=True)
        self.results = list(zip(_resized(shapes, bucket.output_axes, length), dtypes, strict=True))
        *self._inputs, valid = bucket.variant.plan.graph.inputs
        self._valid = np.arange(valid.type.size) < length
        self._wasted_share, self._wasted_seconds = 1 - length / valid.type.size, 0.0
        self._exact: Variant | None = None

    def execute(self, arrays: tuple[Array, ...]) -> None:
        if self._exact is None and self._wasted_seconds > _PLANNING_SECONDS:
            with COMPILING:
                self._exact = self._exact or self._plan_exactly()
        if self._exact:
            self._exact.execute(arrays)
            return
        start = time.perf_counter()
        inputs = [np.zeros(value.shape, value.dtype) for value in self._inputs]
        outputs = [np.empty(shape, dtype) for shape, dtype in self._variant.results]
        for padded, array in zip(inputs, arrays, strict=False):
            padded[tuple(map(slice, array.shape))] = array
        self._variant.execute((*inputs, self._valid, *outputs))
        for padded, array in zip(outputs, arrays[len(inputs) :], strict=True):
            array[...] = padded[tuple(map(slice, array.shape))]
        self._wasted_seconds += (time.perf_counter() - start) * self._wasted_share

    def compute(self, inputs: Sequence[Array], clock: LoopClock) -> list[Array]:
        outputs = [np.empty(shape, dtype) for shape, dtype in self.results]
        self.execute((*inputs, *outputs))
        return outputs

    def plans(self) -> list[Plan]:
        return (self._exact or self._variant).plans()


class _Unfit(Exception):
    pass


class Buckets:
    """The length is the last free dimension of the first input that has one, other than its batch."""

    def __init__(
        self,
        inputs: Sequence[TensorInfo],
        specialize: Callable[[Sequence[Shape]], Specialized],
        toolchain: Toolchain,
    ) -> None:
        self._specialize, self._toolchain = specialize, toolchain
        self._free = [[axis for axis, n in enumerate(info.signature or ()) if axis and n is None] for info in inputs]
        self._buckets: Cache[_Bucket] = Cache()
        self._shortest: tuple[Sequence[Shape], Specialized] | None = None
        self._unfit: set[tuple[Axes, ...]] = set()
        self._routed = 0

    def route(self, shapes: Sequence[Shape]) -> PaddedRun | None:
        """None where an exact plan is better, or padding might change the results."""
        self._routed += 1
        if self._routed <= _EXACT_SHAPES or len(shapes) != len(self._free):
            return None
        pairs = list(zip(shapes, self._free, strict=True))
        length = next((shape[free[-1]] for shape, free in pairs if free), 0)
        axes = tuple(tuple(axis for axis in free if shape[axis] == length) for shape, free in pairs)
        if length < _SHORTEST or axes in self._unfit:
            return None
        longest = _bucket_length(length)
        key = (axes, _resized(shapes, axes, longest))
        try:
            bucket = self._buckets.get(key, partial(self._make, shapes, axes, longest))
        except _Unfit:
            self._unfit.add(axes)
            return None
        except NeurunError:  # The padded length may pass a limit of the model's, or the session's.
            return None
        return PaddedRun(bucket, length, lambda: Variant(self._specialize(shapes), self._toolchain))

    def _make(self, shapes: Sequence[Shape], axes: Sequence[Axes], longest: int) -> _Bucket:
        least = _resized(shapes, axes, _SHORTEST)
        if self._shortest is None or self._shortest[0] != least:
            try:
                self._shortest = least, self._specialize(least)
            except NeurunError:
                raise _Unfit from None
        masked = mask_padding(
            self._shortest[1], self._specialize(_resized(shapes, axes, longest)), (_SHORTEST, longest)
        )
        if masked is None:
            raise _Unfit
        return _Bucket(Variant(Specialized(masked.graph), self._toolchain), masked.output_axes)
