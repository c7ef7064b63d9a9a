"""The simulated chip: its arithmetic, its instructions and its programs. It knows nothing of neurun."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Planes = NDArray[np.int8]
"""A tensor in the chip's memory: [batch, channel, row, column]."""

Integers = NDArray[Any]
Pair = tuple[int, int]

ADD_HEADROOM = 20
"""An addition shifts its operands left by this many bits, so that scaling them loses nothing."""
POOL_HEADROOM = 8


def planes_at(memory: Planes, address: int, shape: Sequence[int]) -> Planes:
    return memory[address : address + math.prod(shape)].reshape(shape)


def saturate(x: Integers, bits: int) -> Integers:
    return np.clip(x, -(1 << bits - 1), (1 << bits - 1) - 1)


@dataclass(frozen=True)
class Scaler:
    """Multiplies by mantissa * 2^(exponent - 31), with gemmlowp's two roundings."""

    mantissa: Integers
    exponent: Integers

    def __call__(self, x: Integers) -> Integers:
        left, right = np.maximum(self.exponent, 0), np.maximum(-self.exponent, 0)
        high = (saturate(x << left, 32) * self.mantissa + (1 << 30)) >> 31
        half = (1 << right) >> 1
        rounded: Integers = np.sign(high) * ((np.abs(high) + half) >> right)
        return rounded


@dataclass(frozen=True)
class OutputStage:
    """The end of every arithmetic instruction: from a 32-bit accumulator to int8."""

    scaler: Scaler
    zero_point: int
    low: int
    high: int

    def __call__(self, accumulator: Integers) -> Integers:
        stored: Integers = np.clip(self.scaler(accumulator) + self.zero_point, self.low, self.high)
        return stored


@dataclass(frozen=True)
class Window:
    kernel: Pair = (1, 1)
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    rows_padding: Pair = (0, 0)
    columns_padding: Pair = (0, 0)

    def taps(self, x: Integers, fill: int = 0) -> Iterator[Integers]:
        """For each position in the kernel, what it sees at every position of the output."""
        padded = np.pad(x, ((0, 0), (0, 0), self.rows_padding, self.columns_padding), constant_values=fill)
        rows, columns = (n - (k - 1) * d for n, k, d in zip(padded.shape[2:], self.kernel, self.dilation, strict=True))
        for i, j in np.ndindex(self.kernel):
            top, left = i * self.dilation[0], j * self.dilation[1]
            yield padded[:, :, top : top + rows : self.stride[0], left : left + columns : self.stride[1]]


class Instruction(Protocol):
    def __call__(self, *operands: Integers) -> Integers: ...


@dataclass(frozen=True)
class Convolve:
    """`weights` are [tap, filter, channel], or [tap, channel, 1] if `depthwise`."""

    window: Window
    weights: Planes
    weight_zero_points: Integers
    bias: Integers
    depthwise: bool
    zero_point: int
    output: OutputStage

    def __call__(self, *operands: Integers) -> Integers:
        (x,) = operands
        # float64 holds these sums exactly, and NumPy multiplies it far faster than integers.
        centred = self.weights - self.weight_zero_points.astype(np.float64).reshape(-1, 1)
        taps = zip(centred, self.window.taps((x - self.zero_point).astype(np.float64)), strict=True)
        if self.depthwise:
            sums = sum(seen * weights[:, None] for weights, seen in taps)
        else:
            sums = sum(np.tensordot(weights, seen, (1, 1)).swapaxes(0, 1) for weights, seen in taps)
        accumulator = np.asarray(sums, np.int64) + self.bias.reshape(-1, 1, 1)
        return self.output(accumulator)


@dataclass(frozen=True)
class Pool:
    """The greatest element of each window, or the sum. An average has its divisor in the output stage."""

    window: Window
    greatest: bool
    zero_point: int
    output: OutputStage

    def __call__(self, *operands: Integers) -> Integers:
        (x,) = operands
        if self.greatest:
            pooled = np.maximum.reduce(list(self.window.taps(x, -128))) - self.zero_point
        else:
            pooled = sum(self.window.taps(x - self.zero_point))
        return self.output(pooled << POOL_HEADROOM)


@dataclass(frozen=True)
class Add:
    zero_points: Pair
    scalers: tuple[Scaler, Scaler]
    output: OutputStage

    def __call__(self, *operands: Integers) -> Integers:
        parts = zip(operands, self.zero_points, self.scalers, strict=True)
        a, b = (scaler((x - zero_point) << ADD_HEADROOM) for x, zero_point, scaler in parts)
        return self.output(a + b)


@dataclass(frozen=True)
class Multiply:
    zero_points: Pair
    output: OutputStage

    def __call__(self, *operands: Integers) -> Integers:
        a, b = (x - zero_point for x, zero_point in zip(operands, self.zero_points, strict=True))
        return self.output(a * b)


@dataclass(frozen=True)
class Join:
    """Along an axis of the planes. With one operand it is a copy."""

    axis: int = 0

    def __call__(self, *operands: Integers) -> Integers:
        return np.concatenate(operands, self.axis)


def store(result: Integers, target: Planes) -> None:
    """A result of another shape keeps the order that its elements have with channels last."""
    batch, channels, rows, columns = target.shape
    target[...] = result.transpose(0, 2, 3, 1).reshape(batch, rows, columns, channels).transpose(0, 3, 1, 2)


@dataclass(frozen=True)
class Program:
    """Tensors go by number: first those at the partition's borders, then the constants, then those in scratch memory.

    Each entry of `code` is an instruction, its operands and its target. `scratch` has addresses and shapes.
    """

    constants: list[Planes]
    scratch: list[tuple[int, tuple[int, ...]]]
    scratch_bytes: int
    code: list[tuple[Instruction, list[int], int]]

    def load(self, borders: Sequence[Planes]) -> Callable[[], None]:
        memory = np.empty(self.scratch_bytes, np.int8)
        tensors = [*borders, *self.constants, *(planes_at(memory, *place) for place in self.scratch)]

        def run() -> None:
            for instruction, operands, target in self.code:
                store(instruction(*(tensors[number].astype(np.int64) for number in operands)), tensors[target])

        return run
