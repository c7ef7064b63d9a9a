"""Sharing plans between sequence lengths. A new length is padded to its bucket's, and needs no plan of its own."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from neurun.compiler.masking import Masked, mask_padding, shortened
from neurun.compiler.pipeline import Compiler
from neurun.compiler.plan import Plan
from neurun.compiler.positions import Axes, Unsafe
from neurun.compiler.specializing import Specialized
from neurun.errors import NeurunError, Unsupported
from neurun.ir.types import Array, Shape
from neurun.runtime.cache import Cache
from neurun.runtime.forking import COMPILING
from neurun.runtime.interface import TensorInfo
from neurun.runtime.program import LoopClock, Toolchain, Variant

# A length of 1 broadcasts, so it is unlike all others.
_SHORTEST = 2
# About what an exact plan costs. A length that has wasted this much on its padding gets one.
_PLANNING_SECONDS = 0.1
# What the masks cost, even with no padding.
_MASKING_SHARE = 0.03
# A rough weight of the Python objects that a family keeps, for its cache.
_BYTES_PER_STEP = 16384


def _bucket_length(length: int) -> int:
    step = 8 if length <= 64 else max(16, 1 << (length.bit_length() - 4))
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
        self._wasted_share, self._wasted_seconds = 1 + _MASKING_SHARE - length / valid.type.size, 0.0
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


class _Family:
    """The masked and optimized graphs of inputs that differ in their length alone.

    Specializing and optimizing are most of a plan's cost, so they are done for one long length and then shortened.
    """

    def __init__(self, specialize: Callable[[int], Specialized], compiler: Compiler) -> None:
        self._specialize, self._compiler = specialize, compiler
        try:
            self._short = specialize(_SHORTEST)
        except NeurunError:
            raise Unsafe from None
        self._fixed_sizes = {
            n for node, results in self._short.steps for x in (*node.inputs, *results) for n in x.shape
        }
        self.nbytes = _BYTES_PER_STEP * len(self._short.steps)
        self._templates: dict[int, Masked | None] = {}

    def masked(self, length: int) -> Masked:
        """Raises Unsafe where no length can be padded, and a NeurunError where this one cannot."""
        # One less than a power of two is seldom the size of another axis, and fits the usual position tables.
        longer = (1 << max(length.bit_length(), 8)) - 1
        if longer not in self._templates:
            self._templates[longer] = self._template(longer)
        if template := self._templates[longer]:
            with suppress(Unsafe):
                return Masked(shortened(template.graph, longer, length), template.output_axes)
        try:
            return self._masked_anew(length)
        except Unsafe:
            raise Unsupported(f"the length {length} is unlike shorter ones") from None

    def _template(self, length: int) -> Masked | None:
        if length in self._fixed_sizes:
            return None
        try:
            return self._masked_anew(length)
        except NeurunError:
            return None

    def _masked_anew(self, length: int) -> Masked:
        graph, output_axes = mask_padding(self._short, self._specialize(length), (_SHORTEST, length))
        return Masked(self._compiler.optimize(graph), output_axes)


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
        self._families: Cache[_Family] = Cache()
        self._unfit: set[tuple[Axes, ...]] = set()
        self._is_first = True

    def route(self, shapes: Sequence[Shape]) -> PaddedRun | None:
        """None where an exact plan is better, or padding might change the results."""
        # Many programs only ever use one shape.
        is_first, self._is_first = self._is_first, False
        if is_first or len(shapes) != len(self._free):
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
        except Unsafe:
            self._unfit.add(axes)
            return None
        except NeurunError:  # The padded length may pass a limit of the model's, or the session's.
            return None
        return PaddedRun(bucket, length, lambda: Variant(self._specialize(shapes), self._toolchain))

    def _make(self, shapes: Sequence[Shape], axes: Sequence[Axes], longest: int) -> _Bucket:
        # A family that referred back to `self` would keep the plans alive after their session is closed.
        at_shapes = self._specialize

        def specialize(length: int) -> Specialized:
            return at_shapes(_resized(shapes, axes, length))

        key = (axes, _resized(shapes, axes, _SHORTEST))
        family = self._families.get(key, lambda: _Family(specialize, self._toolchain.compiler))
        graph, output_axes = family.masked(longest)
        return _Bucket(Variant(Specialized(graph), self._toolchain, rewrite=False), output_axes)
