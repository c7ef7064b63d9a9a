"""Each case runs several times, so that it shows whether the state carries over."""

import itertools
from dataclasses import replace

import numpy as np

from tests.tflite.building import Tensor, const, options
from tests.tflite.cases.case import Case, bias, noise, quantize, weights, x
from tests.tflite.oracle import OPTIMIZED

BATCH, TIME, INPUTS, UNITS, PROJECTED = 2, 3, 5, 4, 3
FORMS = ("float32", "hybrid/tensor")
RUNS = 4


def state(*shape):
    return Tensor(shape=shape, variable=True)


def sequence(time_major, salt=0):
    return x(*((TIME, BATCH) if time_major else (BATCH, TIME)), INPUTS, salt=salt)


def rnn_operands(salt=0):
    return [weights(UNITS, INPUTS, salt=salt), weights(UNITS, UNITS, salt=salt), bias(UNITS, salt), state(BATCH, UNITS)]


def lstm_weights(coupled=False, peephole=False, projection=False, salt=0):
    outputs = PROJECTED if projection else UNITS
    gates = [None if coupled else salt, salt + 1, salt + 2, salt + 3]

    def each(make):
        return [None if gate is None else make(gate) for gate in gates]

    peepholes = each(lambda gate: weights(UNITS, salt=gate) if peephole else None)
    return [
        *each(lambda gate: weights(UNITS, INPUTS, salt=gate)),
        *each(lambda gate: weights(UNITS, outputs, salt=gate)),
        *(peepholes[gate] for gate in (0, 1, 3)),
        *each(lambda gate: bias(UNITS, gate)),
        *([weights(outputs, UNITS), bias(outputs)] if projection else [None, None]),
    ]


def lstm_operands(coupled, peephole, projection, normalized):
    norms = [
        const(noise(UNITS, low=0.5, salt=gate)) if normalized and (gate or not coupled) else None for gate in range(4)
    ]
    states = [state(BATCH, PROJECTED if projection else UNITS), state(BATCH, UNITS)]
    return [*lstm_weights(coupled, peephole, projection), *states, *norms]


def cases():
    for case in itertools.chain(simple(), lstms(), bidirectional(), integer()):
        yield replace(case, runs=RUNS)


def simple():
    for activation in (0, 1, 3, 4):
        fused = {"fusedActivationFunction": activation}
        yield Case("RNN", [x(BATCH, INPUTS), *rnn_operands()], options("RNN", **fused), forms=FORMS)
        major = activation > 1
        table = options("SequenceRNN", timeMajor=major, **fused)
        yield Case("UNIDIRECTIONAL_SEQUENCE_RNN", [sequence(major), *rnn_operands()], table, forms=FORMS)
        rank = 1 + activation % 2
        inputs = [x(BATCH, INPUTS), weights(6, INPUTS), weights(6, 3), bias(6 // rank) if activation else None]
        yield Case("SVDF", [*inputs, state(BATCH, 18)], options("SVDF", rank=rank, **fused), forms=FORMS)


def lstms():
    for number, features in enumerate([(0, 0, 0, 0), (1, 0, 0, 0), (0, 1, 1, 0), (0, 0, 0, 1), (1, 1, 1, 1)]):
        odd = bool(number % 2)
        fields = {
            "fusedActivationFunction": 1 if number == 3 else 4,
            "cellClip": 0.6 * odd,
            "projClip": 1.0 * (not odd),
        }
        yield Case("LSTM", [x(BATCH, INPUTS), *lstm_operands(*features)], options("LSTM", **fields), forms=FORMS)
        table = options("UnidirectionalSequenceLSTM", timeMajor=odd, **fields)
        yield Case("UNIDIRECTIONAL_SEQUENCE_LSTM", [sequence(odd), *lstm_operands(*features)], table, forms=FORMS)
    yield Case("LSTM", [x(BATCH, INPUTS), *lstm_operands(0, 0, 0, 0)[:19]], options("LSTM", **fields))
    yield Case("LSTM", [x(BATCH, INPUTS), *wide_lstm_operands(192)], options("LSTM", **fields), forms=FORMS[1:])
    # Only in float32: on hybrid diagonals LiteRT gives NaN.
    diagonal = lstm_operands(0, 0, 0, 0)
    diagonal[4:8] = (weights(UNITS, salt=gate) for gate in range(4))
    table = options("UnidirectionalSequenceLSTM", diagonalRecurrentTensors=True, **fields)
    yield Case("UNIDIRECTIONAL_SEQUENCE_LSTM", [sequence(False), *diagonal], table)


def wide_lstm_operands(units):
    """Hybrid recurrent weights of this size are multiplied as integers."""
    recurrent = [weights(units, units, salt=gate) for gate in range(4)]
    return [
        *(weights(units, INPUTS, salt=gate) for gate in range(4)),
        *(replace(tensor, data=tensor.data / 2 ** (gate + 1)) for gate, tensor in enumerate(recurrent)),
        *[None] * 3,
        *(bias(units, gate) for gate in range(4)),
        *[None] * 2,
        state(BATCH, units),
        state(BATCH, units),
    ]


def bidirectional():
    for major, merged, link in [(True, False, None), (False, False, None), (True, True, "cross"), (True, True, "own")]:
        fields = {"timeMajor": major, "mergeOutputs": merged, "fusedActivationFunction": 4}
        outputs = ["float32"] * (1 if merged else 2)
        auxiliary = sequence(major, salt=1) if link else None
        extra = [weights(UNITS, INPUTS, salt=20 + salt) if link == "cross" else None for salt in range(8)]
        inputs = [sequence(major), *rnn_operands(), *rnn_operands(1), auxiliary, *extra[:2]]
        yield Case("BIDIRECTIONAL_SEQUENCE_RNN", inputs, options("BidirectionalSequenceRNN", **fields), outputs)
        layers = [*lstm_weights(peephole=merged), *lstm_weights(peephole=merged, salt=9)]
        inputs = [sequence(major), *layers, *(state(BATCH, UNITS) for _ in range(4)), auxiliary, *extra]
        yield Case("BIDIRECTIONAL_SEQUENCE_LSTM", inputs, options("BidirectionalSequenceLSTM", **fields), outputs)


def integer():
    scale, step = 2 / 127, 0.5 / 127
    inputs = [
        quantize(x(BATCH, INPUTS), "int8", scale, 5),
        quantize(weights(6, INPUTS), "int8", step),
        quantize(weights(6, 3), "int16", 2**-10),
        quantize(bias(3), "int32", 2**-20),
        quantize(state(BATCH, 18), "int16", 2**-10),
    ]
    table = options("SVDF", rank=2, fusedActivationFunction=1)
    yield Case("SVDF", inputs, table, [Tensor("int8", scale=0.04, zero_point=-7)])

    for coupled, projection in [(False, False), (True, False), (False, True)]:
        output = Tensor("int8", scale=1 / 40 if projection else 1 / 128, zero_point=3)
        hidden = Tensor("int8", (0,), scale=1 / 128, zero_point=0 if projection else 3)
        operands = lstm_weights(coupled, projection=projection)
        units = [*[step] * 11, *[scale * step] * 4, step, hidden.scale * step]
        narrow = [
            t and quantize(t, "int32" if np.ndim(t.data) == 1 else "int8", unit)
            for t, unit in zip(operands, units, strict=True)
        ]
        narrow += [
            replace(output, shape=(BATCH, PROJECTED if projection else UNITS), variable=True),
            quantize(state(BATCH, UNITS), "int16", 2**-11),
            *[None] * 4,
        ]
        intermediates = (*(Tensor("int16", (0,), scale=2**-12) for _ in range(4)), hidden)
        for name, kind, signal in [
            ("LSTM", "LSTM", x(BATCH, INPUTS)),
            ("UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTM", sequence(False)),
        ]:
            inputs, table = [quantize(signal, "int8", scale, 5), *narrow], options(kind, fusedActivationFunction=4)
            yield Case(name, inputs, table, [output], intermediates=intermediates, kernels=OPTIMIZED)
