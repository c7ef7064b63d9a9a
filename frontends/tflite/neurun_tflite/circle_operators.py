"""The operators that .circle files have and .tflite files lack. Quantized tensors are computed on as real numbers."""

from __future__ import annotations

from neurun import Value, ops
from neurun.errors import Invalid, Unsupported
from neurun.recipes import recurrent, shapes
from neurun.recipes.basic import reshape, unary
from neurun_tflite.operators import Lowering
from neurun_tflite.operators.operands import choice, fused_clamp, real
from neurun_tflite.records import Use


def _instance_norm(use: Use, x: Value, scale: Value, shift: Value) -> Value:
    x.type.require_axes("NHWC")
    average = ops.Reduce(function="mean", axes=(1, 2), keep_dims=True)
    x = real(x)
    centred = x - average(x)
    result = centred * unary("rsqrt", average(unary("square", centred)) + use.options["Epsilon"])
    result, bounds = result * real(scale) + real(shift), fused_clamp(use)
    return ops.Clamp(bounds=bounds)(result) if bounds else result


def _rms_norm(use: Use, x: Value, scale: Value, shift: Value | None = None) -> Value:
    """Early files have a shift."""
    x = real(x)
    mean_square = ops.Reduce(function="mean", axes=(-1,), keep_dims=True)(unary("square", x))
    result = x * unary("rsqrt", mean_square + use.options["Epsilon"]) * real(scale)
    return result + real(shift) if shift else result


def _rope(use: Use, x: Value, sines: Value, cosines: Value) -> Value:
    """Each feature of the first half is turned together with its partner in the second."""
    choice(use, "Mode", {0: "GPT_NEOX"})
    x = real(x)
    first, second = shapes.split(x, 2, -1)
    return x * real(cosines) + shapes.concat([-second, first], -1) * real(sines)


def _gru(
    use: Use, x: Value, weights: Value, bias: Value | None, own_weights: Value, own_bias: Value | None, state: Value
) -> Value:
    """The last state, as ONE's interpreter computes it: time is the first axis, and the gates are Keras's."""
    choice(use, "FusedActivationFunction", {0: "NONE", 4: "TANH"})
    if use.options["ReturnSequences"] or x.type.require_axes("TBF")[1] != 1:
        raise Unsupported("a GRU must take one sequence, and give only its last state")
    own_weights, own_bias = real(own_weights), own_bias and real(own_bias)

    def step(projected: Value, state: Value) -> recurrent.States:
        given, recalled = (
            shapes.split(part, 3, 1) for part in (projected, recurrent.linear(state, own_weights, own_bias))
        )
        update, reset = (recurrent.sigmoid(given[gate] + recalled[gate]) for gate in (0, 1))
        return (update * state + (1 - update) * recurrent.tanh(given[2] + reset * recalled[2]),)

    projected = recurrent.linear(real(x), real(weights), bias and real(bias))
    _, last = recurrent.unroll(step, projected, (reshape(real(state), (1, state.type.size)),))
    return reshape(last, (1, 1, state.type.size))


def _gru_of(use: Use, *inputs: Value | None) -> Value:
    """Early files have no biases."""
    if len(inputs) == 4:
        inputs = (*inputs[:2], None, inputs[2], None, inputs[3])
    match inputs:
        case Value() as x, Value() as weights, bias, Value() as own_weights, own_bias, Value() as state:
            return _gru(use, x, weights, bias, own_weights, own_bias, state)
    raise Invalid("a GRU takes a sequence, two matrices that may each have a bias, and a state")


CIRCLE_OPERATORS = {
    "GRU": Lowering(_gru_of, required=2, accepted=6),
    "INSTANCE_NORM": Lowering(_instance_norm, required=3, accepted=3),
    "RMS_NORM": Lowering(_rms_norm, required=2, accepted=3),
    "ROPE": Lowering(_rope, required=3, accepted=3),
}
