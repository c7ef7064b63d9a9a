"""ONNX Runtime's operators on quantized weights, with inputs and results in floating point."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Literal

from neurun import Value, constant, ops
from neurun.errors import Invalid, Unsupported
from neurun.plugin import Results
from neurun.recipes import recurrent, shapes
from neurun.recipes.basic import adjoint, binary, convert, reshape
from neurun.recipes.block_weights import BlockProduct, unpacked
from neurun.recipes.recurrent import States
from neurun_onnx.operators.fused import plus
from neurun_onnx.operators.quantization import dequantize, matmul_integer, quantize_dynamically
from neurun_onnx.operators.recurrent import Cell, Direction, Pass, layer
from neurun_onnx.operators.table import contrib
from neurun_onnx.tensors import KINDS, Kind

Bits = Literal[2, 4, 8]


@contrib("MatMulIntegerToFloat", like=2)
def scaled_matmul(
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    return plus(convert(matmul_integer(a, b, a_zero, b_zero), a_scale.element) * (a_scale * b_scale), bias)


@contrib("DynamicQuantizeMatMul")
def dynamic_matmul(a: Value, b: Value, b_scale: Value, b_zero: Value | None = None, bias: Value | None = None) -> Value:
    steps, scale, zero = quantize_dynamically(a)
    return scaled_matmul(steps, b, scale, b_scale, zero, b_zero, bias)


def _dynamic_lstm(parameters: Sequence[Value], p: Pass) -> States:
    """The whole sequence is quantized at once, and the output anew at each step."""
    w_scale, w_zero, r_scale, r_zero = (constant(value.known()[p.direction]) for value in parameters)
    recurrent_weights, (gate, cell_activation, _) = adjoint(p.recurrent_weights), p.clipped
    peepholes = shapes.split(p.peepholes, 3, 0) if p.peepholes else None

    def step(projected: Value, output: Value, cell: Value) -> States:
        *gates, candidate = shapes.split(dynamic_matmul(output, recurrent_weights, r_scale, r_zero) + projected, 4, 1)

        def opened(index: int, seen: Value) -> Value:
            """The gates are those of the input, the output and forgetting."""
            return gate(gates[index] + peepholes[index] * seen if peepholes else gates[index])

        cell = opened(2, cell) * cell + opened(0, cell) * cell_activation(candidate)
        return opened(1, cell) * p.activations[2](cell), cell

    projected = dynamic_matmul(p.x, adjoint(p.weights), w_scale, w_zero, p.bias + p.recurrent_bias)
    return recurrent.unroll(step, projected, p.states, p.reverse, p.lengths)


@contrib("DynamicQuantizeLSTM", outputs=3)
def dynamic_lstm(
    x: Value,
    weights: Value,
    recurrent_weights: Value,
    biases: Value | None,
    lengths: Value | None,
    initial_output: Value | None,
    initial_cell: Value | None,
    peepholes: Value | None,
    w_scale: Value,
    w_zero: Value,
    r_scale: Value,
    r_zero: Value,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    input_forget: Literal[0] = 0,
) -> Results:
    cell = Cell(partial(_dynamic_lstm, (w_scale, w_zero, r_scale, r_zero)), 4, 2, ("Sigmoid", "Tanh", "Tanh"))
    return layer(
        cell, x, adjoint(weights), adjoint(recurrent_weights), biases, lengths, initial_output, initial_cell, peepholes,
        activation_alpha=activation_alpha, activation_beta=activation_beta, activations=activations, clip=clip,
        direction=direction, hidden_size=hidden_size,
    )  # fmt: skip


@contrib("MatMulNBits")
def matmul_n_bits(
    a: Value,
    packed: Value,
    scales: Value,
    zeros: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: Bits = 4,
    accuracy_level: int = 0,
    weight_prepacked: Literal[0] = 0,
) -> Value:
    """An `accuracy_level` of 4 lets the input be quantized. The others get floating point, which is finer."""
    if groups:
        raise Unsupported("the input g_idx is not supported")
    if a.shape[-1:] != (K,) or block_size <= 0:
        raise Invalid(f"the input's last dimension must be K, which is {K}, and the block size above 0")
    blocks = -(-K // block_size)
    if zeros and zeros.dtype == "uint8":
        zeros = shapes.slice_axes(unpacked(reshape(zeros, (N, -1)), bits), {1: slice(blocks)})
    numbers = [reshape(convert(x, a.element), (N, blocks)) for x in (scales, zeros) if x]
    whole = shapes.pad_axes(a, {a.rank - 1: (0, -K % block_size)}) if K % block_size else a
    product = BlockProduct(bits=bits, may_quantize_input=accuracy_level == 4)
    return plus(product(whole, reshape(packed, (N, blocks, block_size * bits // 8)), *numbers), bias)


@contrib("GatherBlockQuantized", like=2)
def gather_block_quantized(
    table: Value,
    indices: Value,
    scales: Value,
    zeros: Value | None = None,
    *,
    given: Sequence[Kind | None],
    bits: Bits = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    """Only the rows that are picked are dequantized, so the table stays small."""
    gather_axis, quantize_axis = table.type.axis(gather_axis), table.type.axis(quantize_axis)
    is_packed, rows = given[0] == KINDS["UINT8"], table.shape[gather_axis]
    if gather_axis == quantize_axis or block_size <= 0 or (is_packed and gather_axis == table.rank - 1):
        raise Unsupported("only blocks of a stated size, along another axis than the one gathered, are supported")
    places = ops.Select()(binary("less", indices, 0), indices + rows, indices)
    inside = ops.Clamp(bounds=(0, rows - 1))(places)
    pick = ops.Gather(axis=gather_axis)

    def picked(x: Value) -> Value:
        return unpacked(pick(x, inside), bits) if is_packed else pick(x, inside)

    steps, scales = convert(picked(table), "float32"), pick(scales, inside)
    if zeros:
        zeros = shapes.slice_axes(picked(zeros), {-1: slice(scales.shape[-1])})
    elif is_packed:
        steps = steps - (1 << (bits - 1))
    axis = quantize_axis + (indices.rank - 1 if quantize_axis > gather_axis else 0)
    real = dequantize(steps, scales, zeros, axis=axis, block_size=block_size)
    # Unlike Gather, this operator gives zeros for an index outside the table.
    found = reshape(binary("equal", inside, places), (*indices.shape, *[1] * (table.rank - gather_axis - 1)))
    return ops.Select()(found, real, real.like(0))
