"""Reductions, normalisations and scans along axes."""

from __future__ import annotations

from typing import Any

from neurun import Value, ops
from neurun.recipes import normalization
from neurun.recipes.basic import convert
from neurun_tflite.operators.lowering import operator
from neurun_tflite.operators.operands import choice, integer, integers, real
from neurun_tflite.records import Use

_REDUCTIONS: dict[str, Any] = {
    "MEAN": "mean", "SUM": "sum", "REDUCE_PROD": "prod", "REDUCE_MAX": "max", "REDUCE_MIN": "min",
    "REDUCE_ANY": "any", "REDUCE_ALL": "all",
}  # fmt: skip
_ON_BOOLS = {"max": "any", "sum": "any", "min": "all", "prod": "all"}


@operator(*_REDUCTIONS)
def reduce(use: Use, x: Value, axes: Value) -> Value:
    x = real(x) if use.name == "REDUCE_PROD" else x
    function = _REDUCTIONS[use.name]
    return ops.Reduce(
        function=_ON_BOOLS.get(function, function) if x.dtype == bool else function,
        axes=integers(axes) if x.rank else (),
        keep_dims=use.options["KeepDims"],
        output=use.requantized if x.quantization else None,
    )(x)


@operator("ARG_MAX", "ARG_MIN")
def arg_reduce(use: Use, x: Value, axis: Value) -> Value:
    op = ops.ArgReduce(function="max" if use.name == "ARG_MAX" else "min", axis=integer(axis))
    return convert(op(convert(x, "uint8") if x.dtype == bool else x), use.output.dtype)


@operator("TOPK_V2")
def top_k(use: Use, x: Value, k: Value) -> list[Value]:
    values, positions = ops.TopK(k=integer(k)).apply(x)
    return [values, convert(positions, use.outputs[-1].dtype)]


@operator("CUMSUM")
def cumsum(use: Use, x: Value, axis: Value) -> Value:
    return ops.CumSum(axis=integer(axis), exclusive=use.options["Exclusive"], reverse=use.options["Reverse"])(real(x))


@operator("SOFTMAX")
def softmax(use: Use, x: Value) -> Value:
    if use.output.dtype.kind == "f":
        x = real(x)
    return ops.Softmax(beta=use.options["Beta"], output=use.requantized)(x)


@operator("LOG_SOFTMAX")
def log_softmax(use: Use, x: Value) -> Value:
    return normalization.log_softmax(real(x))


@operator("L2_NORMALIZATION")
def l2_normalization(use: Use, x: Value) -> Value:
    choice(use, "FusedActivationFunction", {0: "NONE"})
    return normalization.l2_normalize(real(x))


@operator("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(use: Use, x: Value) -> Value:
    radius, bias, alpha, beta = (use.options[key] for key in ("Radius", "Bias", "Alpha", "Beta"))
    return normalization.local_response(real(x), (radius, radius), bias, alpha, beta)
