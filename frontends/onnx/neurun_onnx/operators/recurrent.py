"""RNN, GRU and LSTM, unrolled over time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from neurun import Value, constant, ops
from neurun.errors import Invalid, Unsupported
from neurun.plugin import Results
from neurun.recipes import recurrent, shapes
from neurun.recipes.basic import binary, transpose, unary
from neurun.recipes.recurrent import Activation, States
from neurun_onnx.operators import functions
from neurun_onnx.operators.table import operator

Direction = Literal["forward", "reverse", "bidirectional"]

# Each with the defaults of the parameters that it takes: alpha, then beta.
_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[float, ...]]] = {
    "relu": (functions.relu, ()),
    "tanh": (recurrent.tanh, ()),
    "sigmoid": (recurrent.sigmoid, ()),
    "softplus": (partial(unary, "softplus"), ()),
    "softsign": (lambda x: x / (unary("abs", x) + 1), ()),
    "elu": (functions.elu, (1.0,)),
    "leakyrelu": (functions.leaky_relu, (0.01,)),
    "thresholdedrelu": (lambda x, alpha: ops.Select()(binary("greater", x, alpha), x, x.like(0)), (1.0,)),
    "affine": (lambda x, alpha, beta: x * alpha + beta, (1.0, 0.0)),
    "hardsigmoid": (functions.hard_sigmoid, (0.2, 0.5)),
    "scaledtanh": (lambda x, alpha, beta: recurrent.tanh(x * beta) * alpha, (1.0, 1.0)),
}


class Pass(NamedTuple):
    """One direction of a layer, which is number `direction`. `clipped` are the activations, after the layer's clip."""

    direction: int
    x: Value
    weights: Value
    recurrent_weights: Value
    bias: Value
    recurrent_bias: Value
    states: States
    peepholes: Value | None
    activations: Sequence[Activation]
    clipped: Sequence[Activation]
    reverse: bool
    lengths: Value | None
    linear_before_reset: int


class Cell(NamedTuple):
    run: Callable[[Pass], States]
    gates: int
    states: int
    activations: tuple[str, ...]


def _rnn(p: Pass) -> States:
    bias, (state,), (activation,) = p.bias + p.recurrent_bias, p.states, p.clipped
    return recurrent.rnn(
        p.x, p.weights, p.recurrent_weights, bias, state, activation, reverse=p.reverse, lengths=p.lengths
    )


def _gru(p: Pass) -> States:
    weights = p.weights, p.recurrent_weights, p.bias, p.recurrent_bias
    layer = recurrent.Gru(*weights, bool(p.linear_before_reset), gate_activation=p.clipped[0], activation=p.clipped[1])
    return recurrent.gru(layer, p.x, *p.states, reverse=p.reverse, lengths=p.lengths)


def _lstm(p: Pass) -> States:
    parts = [shapes.split(x, 4, 0) for x in (p.weights, p.recurrent_weights, p.bias + p.recurrent_bias)]
    peepholes = [*shapes.split(p.peepholes, 3, 0), None] if p.peepholes else [None] * 4
    admit, emit, forget, cell = map(recurrent.Gate, *parts, peepholes)
    gates = recurrent.Lstm(
        admit, forget, cell, emit,
        gate_activation=p.clipped[0], cell_activation=p.clipped[1], output_activation=p.activations[2],
    )  # fmt: skip
    return recurrent.lstm(gates, p.x, *p.states, reverse=p.reverse, lengths=p.lengths)


def named_activations(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[Activation]:
    """Only the activations that take an alpha or a beta use one up."""
    supplies = {"alpha": iter(alphas), "beta": iter(betas)}
    made: list[Activation] = []
    for name in names:
        if name.lower() not in _ACTIVATIONS:
            raise Unsupported(f"the activation {name!r} is not supported")
        function, defaults = _ACTIVATIONS[name.lower()]
        given = {key: next(supplies[key], default) for key, default in zip(supplies, defaults, strict=False)}
        made.append(partial(function, **given))
    return made


def _clipping(activation: Activation, clip: float | None) -> Activation:
    return activation if clip is None else lambda x: activation(ops.Clamp(bounds=(-clip, clip))(x))


def layer(
    cell: Cell,
    x: Value,
    weights: Value,
    recurrent_weights: Value,
    biases: Value | None = None,
    lengths: Value | None = None,
    initial_output: Value | None = None,
    initial_cell: Value | None = None,
    peepholes: Value | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    input_forget: Literal[0] = 0,
    layout: Literal[0, 1] = 0,
    linear_before_reset: int = 0,
) -> Results:
    def time_major(value: Value) -> Value:
        return transpose(value, (1, 0, 2)) if layout else value

    x, count = time_major(x), 2 if direction == "bidirectional" else 1
    units = recurrent_weights.type.require_axes("DGH")[2]
    if recurrent_weights.shape[:2] != (count, cell.gates * units) or hidden_size not in (None, units):
        raise Invalid(f"the recurrent weights {recurrent_weights.type} do not fit the direction and the hidden size")
    zeros = ops.Broadcast(shape=(count, x.type.require_axes("TBF")[1], units))(x.like(0))
    initial = [time_major(state) if state else zeros for state in (initial_output, initial_cell)[: cell.states]]
    biases = biases or constant(np.zeros((count, 2 * cell.gates * units), x.dtype))
    made = named_activations(activations or cell.activations * count, activation_alpha, activation_beta)
    passes = []
    for index in range(count):
        w, r, b, *states = (shapes.unstack(value, 0)[index] for value in (weights, recurrent_weights, biases, *initial))
        own = made[index * len(cell.activations) : (index + 1) * len(cell.activations)]
        bias, recurrent_bias = shapes.split(b, 2, 0)
        one = Pass(
            direction=index,
            x=x,
            weights=w,
            recurrent_weights=r,
            bias=bias,
            recurrent_bias=recurrent_bias,
            states=tuple(states),
            peepholes=peepholes and shapes.unstack(peepholes, 0)[index],
            activations=own,
            clipped=[_clipping(activation, clip) for activation in own],
            reverse=direction == "reverse" or index == 1,
            lengths=lengths,
            linear_before_reset=linear_before_reset,
        )
        passes.append(cell.run(one))
    sequences, *finals = zip(*passes, strict=True)
    sequence = shapes.stack(sequences, 1)
    return [
        transpose(sequence, (2, 0, 1, 3)) if layout else sequence,
        *(shapes.stack(final, layout) for final in finals),
    ]


operator("RNN")(partial(layer, Cell(_rnn, 1, 1, ("Tanh",))))
operator("GRU")(partial(layer, Cell(_gru, 3, 1, ("Sigmoid", "Tanh"))))
operator("LSTM")(partial(layer, Cell(_lstm, 4, 2, ("Sigmoid", "Tanh", "Tanh"))))
