"""How near a result must be. Every tolerance of the suite stands here."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from neurun import ops
from neurun.ir.graph import Graph
from neurun.ir.types import Array
from neurun.ir.value import Value


@dataclass(frozen=True)
class Tolerance:
    """|got - wanted| may reach absolute + relative * |wanted| + of_peak * the greatest finite |wanted|."""

    absolute: float = 0
    relative: float = 0
    of_peak: float = 0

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
            return None
        worst = np.unravel_index(np.argmax(np.where(beyond, error - allowed, -1)), got.shape)
        return (
            f"{beyond.sum()} of {got.size} elements differ; the worst is at {[int(i) for i in worst]}: "
            f"got {got[worst]!s}, wanted {wanted[worst]!s} (tolerance {allowed[worst]:.2g})"
        )


EXACT = Tolerance()

# Built-in backends are held to bit-exact integers; any other may round each quantized operation another way.
STEPS_PER_QUANTIZED_NODE = 1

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


def tolerance_for(graph: Graph, output: Value) -> Tolerance:
    computing = [node.op for node in graph.nodes if not isinstance(node.op, _MOVING_OPERATIONS)]
    if output.quantization:
        return Tolerance(absolute=STEPS_PER_QUANTIZED_NODE * len(computing))
    if output.dtype.kind != "f" or not computing:
        return EXACT
    lone_elementwise = len(computing) == 1 and isinstance(computing[0], _ELEMENTWISE_OPERATIONS)
    return (ELEMENTWISE if lone_elementwise else SUMS)[output.dtype.name]
