"""Recurrent layers. Their states are variable tensors, whose new values follow the outputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from neurun import Value, ops, quantized
from neurun.errors import Invalid, Unsupported
from neurun.recipes import recurrent
from neurun.recipes.basic import reshape, transpose
from neurun.recipes.shapes import concat, expand_dims, slice_axes, squeeze
from neurun_tflite.operators.lowering import operator
from neurun_tflite.operators.operands import CLAMPS, choice, factor_for
from neurun_tflite.records import Use

Activation = Callable[[Value], Value]

_ACTIVATIONS: dict[int, Activation] = {
    **{code: ops.Clamp(bounds=bounds) if bounds else lambda x: x for code, bounds in CLAMPS.items()},
    4: recurrent.tanh,
}


def _activation(use: Use) -> Activation:
    return choice(use, "FusedActivationFunction", _ACTIVATIONS)


def _operands(x: Value, given: Sequence[Value | None], count: int) -> list[Value | None]:
    """`count` operands, with empty ones as absent, and with weights widened for a float input."""
    present = [factor_for(x, value) if value is not None and value.type.size else None for value in given]
    return [*present, *[None] * count][:count]


def _required(values: Sequence[Value | None]) -> list[Value]:
    present = [value for value in values if value is not None]
    if len(present) < len(values):
        raise Invalid("a weight or a state is missing")
    return present


def _time_major(use: Use, x: Value) -> Value:
    """Also undoes itself."""
    x.type.require_axes("TBF")
    return x if use.options["TimeMajor"] else transpose(x, (1, 0, 2))


@operator("SVDF", mutates=(4,))
def svdf(use: Use, x: Value, *given: Value | None) -> list[Value]:
    features, times, bias, state = _operands(x, given, 4)
    features, times, state = _required([features, times, state])
    window = reshape(state, (x.type.require_axes("BI")[0], *times.type.require_axes("FM")))
    history = slice_axes(window, {2: slice(1, None)})
    y, window = recurrent.svdf(x, features, times, bias, history, use.options["Rank"], use.requantized)
    # LiteRT's integer kernel applies no activation, whichever the model names.
    return [y if x.quantization else _activation(use)(y), reshape(window, state.shape)]


def _rnn(use: Use, x: Value, operands: Sequence[Value | None], reverse: bool = False) -> recurrent.States:
    weights, recurrent_weights, bias, state = _required(operands)
    return recurrent.rnn(x, weights, recurrent_weights, bias, state, _activation(use), reverse=reverse)


@operator("RNN", mutates=(4,))
def rnn(use: Use, x: Value, *given: Value | None) -> list[Value]:
    _, state = _rnn(use, expand_dims(x, 0), _operands(x, given, 4))
    return [state, state]


@operator("UNIDIRECTIONAL_SEQUENCE_RNN", mutates=(4,))
def sequence_rnn(use: Use, x: Value, *given: Value | None) -> list[Value]:
    sequence, state = _rnn(use, _time_major(use, x), _operands(x, given, 4))
    return [_time_major(use, sequence), state]


def _directions(use: Use, x: Value, auxiliary: Value | None, has_weights: bool) -> list[Value]:
    """The input of each direction. An auxiliary input joins both if it has weights, and else is the backward one."""
    if auxiliary is not None and has_weights:
        x = auxiliary = concat([x, auxiliary], 2)
    return [_time_major(use, x), _time_major(use, x if auxiliary is None else auxiliary)]


def _both_ways(use: Use, forward: recurrent.States, backward: recurrent.States) -> list[Value]:
    sequences = [_time_major(use, states[0]) for states in (forward, backward)]
    return [*([concat(sequences, 2)] if use.options["MergeOutputs"] else sequences), *forward[1:], *backward[1:]]


@operator("BIDIRECTIONAL_SEQUENCE_RNN", mutates=(4, 8))
def bidirectional_rnn(use: Use, x: Value, *given: Value | None) -> list[Value]:
    operands = _operands(x, given, 11)
    results = []
    for side, sequence in enumerate(_directions(use, x, operands[8], operands[9] is not None)):
        weights, *others = operands[4 * side : 4 * side + 4]
        if operands[9] is not None:
            weights = concat(_required([weights, operands[9 + side]]), 1)
        results.append(_rnn(use, sequence, [weights, *others], reverse=bool(side)))
    return _both_ways(use, *results)


def _lstm_layer(use: Use, x: Value, weights: Sequence[Value | None], norms: Sequence[Value | None]) -> recurrent.Lstm:
    if use.options["KernelType"] or use.options["DiagonalRecurrentTensors"]:
        raise Unsupported("an LSTM with the basic kernel or with diagonal recurrent weights is not supported")
    build = partial(recurrent.Lstm.from_operands, weights, norms)
    if not x.quantization:
        layer = build().with_activation(_activation(use))
    elif len(use.intermediates) == 5 and (hidden := use.intermediates[4]):
        scales = [float(gate.scales[0]) if gate else 2**-12 for gate in use.intermediates[:4]]
        layer = replace(build(scales), hidden=quantized(x.dtype, hidden.scales[0], hidden.zero_points[0]))
    else:
        raise Unsupported("an integer LSTM is supported only with 16-bit gates, which 5 intermediates describe")
    return replace(layer, cell_clip=use.options["CellClip"], projection_clip=use.options["ProjClip"])


def _lstm(use: Use, x: Value, given: Sequence[Value | None]) -> recurrent.States:
    operands = _operands(x, given, 23)
    output, cell = (reshape(state, (x.shape[1], -1)) for state in _required(operands[17:19]))
    sequence, *states = recurrent.lstm(_lstm_layer(use, x, operands[:17], operands[19:]), x, output, cell)
    return sequence, *(reshape(new, old.shape) for new, old in zip(states, _required(operands[17:19]), strict=True))


@operator("LSTM", mutates=(18, 19))
def lstm(use: Use, x: Value, *given: Value | None) -> list[Value]:
    sequence, *states = _lstm(use, expand_dims(x, 0), given)
    return [squeeze(sequence, [0]), *states]


@operator("UNIDIRECTIONAL_SEQUENCE_LSTM", mutates=(18, 19))
def sequence_lstm(use: Use, x: Value, *given: Value | None) -> list[Value]:
    sequence, *states = _lstm(use, _time_major(use, x), given)
    return [_time_major(use, sequence), *states]


@operator("BIDIRECTIONAL_SEQUENCE_LSTM", mutates=(35, 36, 37, 38))
def bidirectional_lstm(use: Use, x: Value, *given: Value | None) -> list[Value]:
    operands = _operands(x, given, 47)
    has_weights = operands[40] is not None
    results = []
    for side, sequence in enumerate(_directions(use, x, operands[38], has_weights)):
        layer = _lstm_layer(use, x, operands[17 * side : 17 * side + 17], [None] * 4)
        if has_weights:
            layer = layer.with_auxiliary(operands[39 + 4 * side : 43 + 4 * side])
        output, cell = _required(operands[34 + 2 * side : 36 + 2 * side])
        results.append(recurrent.lstm(layer, sequence, output, cell, reverse=bool(side)))
    return _both_ways(use, *results)
