"""Matrix products."""

from __future__ import annotations

from neurun import Value, ops
from neurun.errors import Invalid
from neurun.recipes.basic import convert, reshape, transpose
from neurun_tflite.operators.lowering import operator
from neurun_tflite.operators.operands import choice, factor_for, fused_clamp
from neurun_tflite.records import Use


def product_inputs(x: Value, weights: Value, bias: Value | None) -> list[Value]:
    inputs = [x, factor_for(x, weights)]
    if bias is not None and bias.type.size:
        bias = reshape(bias, [bias.type.size])
        inputs.append(convert(bias, x.element) if x.dtype.kind == "f" else bias)
    return inputs


@operator("FULLY_CONNECTED")
def fully_connected(use: Use, x: Value, weights: Value, bias: Value | None = None) -> Value:
    choice(use, "WeightsFormat", {0: "DEFAULT"})
    _, depth = weights.type.require_axes("NK")
    if not use.options["KeepNumDims"]:
        x = reshape(x, (x.type.size // max(depth, 1), depth))
    return ops.FullyConnected(clamp=fused_clamp(use), output=use.requantized)(*product_inputs(x, weights, bias))


def _adjoint(x: Value) -> Value:
    return transpose(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2))


@operator("BATCH_MATMUL")
def batch_matmul(use: Use, a: Value, b: Value) -> Value:
    if a.rank < 2 or b.rank < 2:
        raise Invalid(f"expected matrices, got {a.type} and {b.type}")
    a, b = _adjoint(a) if use.options["AdjX"] else a, factor_for(a, b)
    output = use.output if a.quantization else None
    if b.rank == 2:
        return ops.FullyConnected(output=output)(a, b if use.options["AdjY"] else _adjoint(b))
    return ops.MatMul(output=output)(a, _adjoint(b) if use.options["AdjY"] else b)
