"""Recurrent layers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

import numpy as np

from neurun import ElementType, Value, constant, ops, quantized
from neurun.errors import Invalid
from neurun.recipes import recurrent
from neurun.recipes.basic import convert, reshape
from neurun.recipes.recurrent import ACTIVATIONS, Activation, Gate, Lstm, States, time_first
from neurun.recipes.shapes import concat, expand_dims, slice_axes, split
from neurun_nnapi.codes import OperandCode
from neurun_nnapi.codes import OperationCode as Op
from neurun_nnapi.operations.kinds import (
    FLOAT,
    INT,
    INT32,
    QUANT8_SYMM,
    QUANT16_SYMM,
    SAME,
    Bool,
    Float,
    Int,
    Tensor2D,
    Tensor3D,
    choice,
    float_scalar,
    optional,
    scalars,
    several,
    tensor,
)
from neurun_nnapi.operations.signature import Codes, Slot
from neurun_nnapi.operations.table import operation


def _gates(codes: Codes | None, rank: int, *, all_optional: bool = False) -> Slot:
    """An operand for each of the input, forget, cell and output gates."""
    return several(tensor(codes, rank, optional=True), *[tensor(codes, rank, optional=all_optional)] * 3)


def _layer(matrices: Codes | None = None, peepholes: Codes | None = None, biases: Codes | None = None) -> Slot:
    return several(
        _gates(matrices, 2),
        _gates(matrices, 2),
        *[tensor(peepholes, 1, optional=True)] * 3,
        _gates(biases, 1),
        tensor(matrices, 2, optional=True),
        tensor(biases, 1, optional=True),
    )


def _outputs(*counts: int) -> list[Slot]:
    return [several(*[SAME] * count) for count in counts]


Operands = Sequence[Value | None]
Nonlinearity = Annotated[Activation, optional(scalars(INT, read=choice(ACTIVATIONS, "an activation")), ACTIVATIONS[0])]
Layer = Annotated[Operands, _layer()]
Norms = Annotated[Operands, _gates(None, 1, all_optional=True)]
LstmState = Annotated[Sequence[Value], several(tensor(rank=2), tensor(rank=2))]
Clips = Annotated[tuple[float, float], scalars(float_scalar, 2, lambda *clips: clips)]
RnnLayer = Annotated[Sequence[Value], several(tensor(rank=2), tensor(rank=2), tensor(rank=1), tensor(rank=2))]
OptionalSequence = Annotated[Value | None, tensor(rank=3, optional=True)]
OptionalMatrix = Annotated[Value | None, tensor(rank=2, optional=True)]


def _lstm(weights: Operands, norms: Operands, activation: Activation, clips: tuple[float, float]) -> Lstm:
    layer = Lstm.from_operands(weights, norms).with_activation(activation)
    return replace(layer, cell_clip=clips[0], projection_clip=clips[1])


@operation(Op.RNN, FLOAT, *_outputs(2))
def rnn(x: Tensor2D, layer: RnnLayer, activation: Nonlinearity) -> Sequence[Value]:
    _, state = _run_rnn(expand_dims(x, 0), layer, activation)
    return state, state


def _run_rnn(x: Value, layer: Sequence[Value], activation: Activation, reverse: bool = False) -> States:
    weights, recurrent_weights, bias, state = layer
    return recurrent.rnn(x, weights, recurrent_weights, bias, state, activation, reverse=reverse)


@operation(Op.UNIDIRECTIONAL_SEQUENCE_RNN, FLOAT, *_outputs(1, 2))
def sequence_rnn(
    x: Tensor3D,
    layer: RnnLayer,
    activation: Nonlinearity,
    time_major: Annotated[bool, scalars(INT, read=choice({0: False, 1: True}, "a truth value"))],
    *,
    outputs: Sequence[ElementType],
) -> Sequence[Value]:
    sequence, state = _run_rnn(time_first(x, time_major), layer, activation)
    return [time_first(sequence, time_major), state][: len(outputs)]


@operation(Op.BIDIRECTIONAL_SEQUENCE_RNN, FLOAT, *_outputs(1, 2, 3, 4))
def bidirectional_rnn(
    x: Tensor3D, forward: RnnLayer, backward: RnnLayer, auxiliary: OptionalSequence,
    forward_auxiliary: OptionalMatrix, backward_auxiliary: OptionalMatrix, activation: Nonlinearity,
    time_major: Bool, merge: Bool, *, outputs: Sequence[ElementType],
) -> Sequence[Value]:  # fmt: skip
    def run(x: Value, reverse: bool) -> States:
        (weights, *rest), extra = (backward, backward_auxiliary) if reverse else (forward, forward_auxiliary)
        return _run_rnn(x, [concat([weights, extra], 1) if extra else weights, *rest], activation, reverse)

    linked = bool(forward_auxiliary or backward_auxiliary)
    results = recurrent.both_ways(run, x, auxiliary, cross_linked=linked, time_major=time_major, merge=merge)
    return results if len(outputs) > 2 else results[: 1 if merge else 2]


@operation(Op.LSTM, FLOAT, *_outputs(4))
def lstm(
    x: Tensor2D, weights: Layer, state: LstmState, activation: Nonlinearity, clips: Clips, norms: Norms = (None,) * 4
) -> Sequence[Value]:
    layer = _lstm(weights, norms, activation, clips)
    _, output, cell = recurrent.lstm(layer, expand_dims(x, 0), *state)
    scratch = constant(np.zeros((cell.shape[0], cell.shape[1] * len(layer.gates)), cell.dtype))
    return scratch, output, cell, output


@operation(Op.UNIDIRECTIONAL_SEQUENCE_LSTM, FLOAT, *_outputs(1, 3))
def sequence_lstm(
    x: Tensor3D, weights: Layer, state: LstmState, activation: Nonlinearity, clips: Clips, time_major: Bool,
    norms: Norms, *, outputs: Sequence[ElementType],
) -> Sequence[Value]:  # fmt: skip
    sequence, *last = recurrent.lstm(_lstm(weights, norms, activation, clips), time_first(x, time_major), *state)
    return [time_first(sequence, time_major), *last][: len(outputs)]


AuxiliaryWeights = Annotated[Operands, _gates(None, 2, all_optional=True)]


@operation(Op.BIDIRECTIONAL_SEQUENCE_LSTM, FLOAT, *_outputs(1, 2, 5, 6))
def bidirectional_lstm(
    x: Tensor3D, forward: Layer, backward: Layer, forward_state: LstmState, backward_state: LstmState,
    auxiliary: OptionalSequence, forward_auxiliary: AuxiliaryWeights, backward_auxiliary: AuxiliaryWeights,
    activation: Nonlinearity, clips: Clips, merge: Bool, time_major: Bool, forward_norms: Norms,
    backward_norms: Norms, *, outputs: Sequence[ElementType],
) -> Sequence[Value]:  # fmt: skip
    linked = any([*forward_auxiliary, *backward_auxiliary])
    directions = [
        (forward, forward_norms, forward_auxiliary, forward_state),
        (backward, backward_norms, backward_auxiliary, backward_state),
    ]

    def run(x: Value, reverse: bool) -> States:
        weights, norms, extra, state = directions[reverse]
        layer = _lstm(weights, norms, activation, clips)
        return recurrent.lstm(layer.with_auxiliary(extra) if linked else layer, x, *state, reverse=reverse)

    results = recurrent.both_ways(run, x, auxiliary, cross_linked=linked, time_major=time_major, merge=merge)
    return results if len(outputs) > 2 else results[: 1 if merge else 2]


_CELL = tensor(QUANT16_SYMM, 2)
CellState = Annotated[Value, _CELL]
Clip = Annotated[float, optional(scalars(float_scalar), 0.0)]


@operation(Op.QUANTIZED_LSTM, [OperandCode.TENSOR_QUANT8_ASYMM_SIGNED], several(SAME, _CELL, SAME))
def quantized_lstm(
    x: Tensor2D,
    weights: Annotated[Operands, _layer(QUANT8_SYMM, QUANT16_SYMM, INT32)],
    output_state: Tensor2D,
    cell_state: CellState,
    norms: Annotated[Operands, _gates(QUANT16_SYMM, 1, all_optional=True)],
    cell_clip: Clip,
    projection_clip: Clip,
    gate_scales: Annotated[Sequence[float], scalars(float_scalar, 4, lambda *scales: scales)],
    hidden_zero_point: Int,
    hidden_scale: Float,
) -> Sequence[Value]:
    hidden = quantized("int8", hidden_scale, hidden_zero_point)
    layer = Lstm.from_operands(weights, norms, gate_scales)
    layer = replace(layer, cell_clip=cell_clip, projection_clip=projection_clip, hidden=hidden)
    _, output, cell = recurrent.lstm(layer, expand_dims(x, 0), output_state, cell_state)
    return output, cell, output


FourMatrices = Annotated[Sequence[Value], several(*[tensor(rank=2)] * 4)]


@operation(Op.QUANTIZED_16BIT_LSTM, [OperandCode.TENSOR_QUANT8_ASYMM], several(_CELL, SAME))
def quantized_16bit_lstm(
    x: Tensor2D,
    weights: FourMatrices,
    recurrent_weights: FourMatrices,
    biases: Annotated[Sequence[Value], several(*[tensor(INT32, 1)] * 4)],
    cell_state: CellState,
    output_state: Tensor2D,
) -> Sequence[Value]:
    def gate(weights: Value, recurrent_weights: Value, bias: Value) -> Gate:
        # Android multiplies [input, previous output] by [recurrent weights, input weights], and its tests require it.
        first, second = split(concat([recurrent_weights, weights], 1), [x.shape[1], -1], 1)
        return Gate(first, second, bias)

    input, forget, cell, output = map(gate, weights, recurrent_weights, biases)
    layer = Lstm(input, forget, cell, output)
    _, last_output, last_cell = recurrent.lstm(layer, expand_dims(x, 0), convert(output_state, x.element), cell_state)
    return last_cell, last_output


@operation(Op.SVDF, FLOAT, *_outputs(2))
def svdf(
    x: Tensor2D,
    feature_weights: Tensor2D,
    time_weights: Tensor2D,
    bias: Annotated[Value | None, tensor(rank=1, optional=True)],
    state: Tensor2D,
    rank: Int,
    activation: Nonlinearity,
) -> Sequence[Value]:
    """The specification's state holds each filter's past alone. Android's has a spare entry after it. Both work."""
    filters, memory = time_weights.shape
    slots = reshape(state, (x.shape[0], filters, -1))
    spare = slots.shape[2] - (memory - 1)
    if spare not in (0, 1):
        raise Invalid(f"input 4 (state) must have {memory - 1} or {memory} entries for each of {filters} filters")
    output, window = recurrent.svdf(
        x, feature_weights, time_weights, bias, slice_axes(slots, {2: slice(memory - 1)}), rank
    )
    shifted = ops.Pad(amounts=((0, 0), (0, 0), (0, spare)))(slice_axes(window, {2: slice(1, None)}))
    return reshape(shifted, state.shape), activation(output)
