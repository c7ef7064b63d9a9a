"""How near a result must be. Every tolerance of the suite stands here."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from neurun import ops
from neurun.ir.graph import Graph, Node
from neurun.ir.types import Array, DType
from neurun.ir.value import Value


@dataclass(frozen=True)
class Tolerance:
    """|got - wanted| may reach absolute + relative * |wanted| + of_peak * the greatest finite |wanted|.

    `share` is the most of the elements that may differ at all.
    """

    absolute: float = 0
    relative: float = 0
    of_peak: float = 0
    share: float = 1

    def mismatch(self, got: Array, wanted: Array) -> str | None:
        """A description of the worst element, or None if all are near enough. NaN matches NaN alone."""
        if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
            return f"got {got.dtype}{list(got.shape)}, wanted {wanted.dtype}{list(wanted.shape)}"
        with np.errstate(all="ignore"):
            actual, ideal = (x.astype(np.result_type(x, np.float64)) for x in (got, wanted))
            size = np.where(np.isfinite(ideal), np.abs(ideal), 0)
            allowed = self.absolute + self.relative * size + self.of_peak * size.max(initial=0)
            error = np.nan_to_num(np.abs(actual - ideal), nan=np.inf, posinf=np.inf)
        same = (got == wanted) | (np.isnan(actual) & np.isnan(ideal))
        # Large integers can differ by less than float64 resolves, so an error of 0 is not enough.
        beyond = ~same & (error >= allowed) & ((error > allowed) | (allowed == 0))
        if not beyond.any():
            if np.sum(~same) > self.share * got.size:
                return f"{np.mean(~same):.1%} of the elements differ a little, and at most {self.share:.0%} may"
            return None
        worst = np.unravel_index(np.argmax(np.where(beyond, error - allowed, -1)), got.shape)
        return (
            f"{beyond.sum()} of {got.size} elements differ; the worst is at {[int(i) for i in worst]}: "
            f"got {got[worst]!s}, wanted {wanted[worst]!s} (tolerance {allowed[worst]:.2g})"
        )


EXACT = Tolerance()

# Built-in backends are held to bit-exact integers; any other may round each quantized operation another way.
STEPS_PER_QUANTIZED_NODE = 1

# For cases made to have no ties and small multipliers, where all sound ways to round agree on nearly every element.
# gemmlowp's two roundings change 2% of the elements at most, and a multiplier of 8 bits about 25%.
PRECISE = Tolerance(absolute=1, share=0.05)

# The mean error of one quantized node, in steps. Another rule for ties gives up to 0.25, and truncation gives 0.5.
MOST_BIAS = 0.3
# Chance may add this much, divided by the square root of the number of distinct results.
BIAS_BY_CHANCE = 1.5

# For measuring rounding noise: the share of a quantized node's results that is moved by one step, the most trials,
# and how many times as far as the worst trial a backend may stray.
NOISY_SHARE = 0.25
NOISE_TRIALS = 8
NOISE_MARGIN = 3

ELEMENTWISE = {
    "float16": Tolerance(absolute=1e-4, relative=2e-3),
    "float32": Tolerance(absolute=1e-6, relative=1e-5),
    "float64": Tolerance(absolute=1e-12, relative=1e-10),
}

# The order of a sum is free, and cancellation leaves an error in proportion to the terms, not to the result.
SUMS = {
    "float16": Tolerance(of_peak=2e-3),
    "float32": Tolerance(absolute=1e-6, of_peak=5e-5),
    "float64": Tolerance(absolute=1e-12, of_peak=1e-10),
}

_ELEMENTWISE_OPERATIONS = (ops.Unary, ops.Binary, ops.Clamp, ops.Convert)
_MOVING_OPERATIONS = (
    ops.Broadcast, ops.Concat, ops.Gather, ops.GatherND, ops.Pad, ops.Reinterpret, ops.Reshape, ops.Select,
    ops.Slice, ops.TopK, ops.Transpose, ops.UpdateSlice,
)  # fmt: skip


def computes(node: Node) -> bool:
    """Whether it may round, unlike a node that only moves elements."""
    return not isinstance(node.op, _MOVING_OPERATIONS)


def least_tolerance(dtype: DType, quantized: bool) -> Tolerance:
    """That of the last node alone, for a result of many."""
    return Tolerance(absolute=STEPS_PER_QUANTIZED_NODE) if quantized else SUMS.get(dtype.name, EXACT)


def tolerance_for(graph: Graph, output: Value) -> Tolerance:
    computing = [node.op for node in graph.nodes if computes(node)]
    if output.quantization:
        return Tolerance(absolute=STEPS_PER_QUANTIZED_NODE * len(computing))
    if output.dtype.kind != "f" or not computing:
        return EXACT
    lone_elementwise = len(computing) == 1 and isinstance(computing[0], _ELEMENTWISE_OPERATIONS)
    return (ELEMENTWISE if lone_elementwise else SUMS)[output.dtype.name]


def rounding_bias(got: Array, wanted: Array, zero_point: int) -> str | None:
    """Describes errors that lean one way. They add up over a network's layers, where others cancel.

    Each distinct result counts once, so that a flat background cannot decide the mean. The least and the greatest are
    left out, since a clamp makes them exact. The two signs are judged apart, since rounding towards zero balances them.
    """
    levels, positions, counts = np.unique(wanted, return_inverse=True, return_counts=True)
    errors = np.bincount(positions.ravel(), (got.astype(np.float64) - wanted).ravel(), len(levels)) / counts
    for sign, chosen in (("positive", levels > zero_point), ("negative", levels < zero_point)):
        means = errors[1:-1][chosen[1:-1]]
        if means.size and abs(means.mean()) > MOST_BIAS + BIAS_BY_CHANCE / np.sqrt(means.size):
            return f"rounding is biased: {sign} results are off by {means.mean():+.2f} steps on average"
    return None
