"""Hashes and pseudo-random numbers, bit for bit those of TensorFlow and Android."""

from __future__ import annotations

from neurun.errors import Invalid
from neurun.ir.operation import Operation
from neurun.ir.types import TensorType
from neurun.ops.checks import Count


class Fingerprint(Operation):
    """FarmHash's Fingerprint64 of the bytes along the last axis, as int64."""

    def infer(self, x: TensorType) -> TensorType:
        if x.dtype != "uint8" or not x.rank:
            raise Invalid(f"expected rows of bytes, got {x}")
        return TensorType("int64", x.shape[:-1])

    def unranked_types(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return (TensorType("int64", None),)


class RandomWords(Operation):
    """`count` uint32 of Philox 4x32. The int64 state [3] is the key, then the counter's low and high halves.

    With a second input, a state of zeros stands for a new key in each run. That input's contents do not matter;
    being computed in the run, it keeps the result from becoming a constant.
    """

    count: Count

    def infer(self, state: TensorType, trigger: TensorType | None = None) -> TensorType:
        if state != TensorType("int64", (3,)):
            raise Invalid(f"the state must be int64[3], got {state}")
        return TensorType("uint32", (self.count,))

    def unranked_types(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return (TensorType("uint32", (self.count,)),)
