"""From a partition to a program: an instruction for each node, and scratch memory for the values between them."""

from __future__ import annotations

import dataclasses

import numpy as np
from numpy.typing import ArrayLike

from neurun import Graph, Value, ops
from neurun.plugin import Node, plan_memory
from neurun_npu import chip
from neurun_npu.memory import planar_shape, to_planes

Bounds = tuple[float, float]

# Where each axis of [batch, row, column, channel] lies in the planes.
_PLANAR_AXES = (0, 2, 3, 1)


def compile_partition(partition: Graph) -> chip.Program:
    steps: dict[Value, tuple[chip.Instruction, tuple[Value, ...]]] = {}
    for node in partition.nodes:
        source, (target,) = node.inputs[0], node.outputs
        if isinstance(node.op, ops.Clamp) and source in steps and _may_clamp_in_place(partition, source, target):
            instruction, operands = steps[source]
            if isinstance(instruction, chip.Convolve | chip.Add):
                del steps[source]
                steps[target] = _clamped(instruction, target, node.op.bounds), operands
                continue
        steps[target] = _instruction(node), node.inputs[:1] if isinstance(node.op, ops.Product) else node.inputs

    borders = [*partition.inputs, *partition.outputs]
    constants = list({x: None for _, operands in steps.values() for x in operands if x.data is not None})
    sizes = {value: value.type.nbytes for value in steps if value not in borders}
    scratch = plan_memory([(*operands, target) for target, (_, operands) in steps.items()], sizes)
    numbers = {value: number for number, value in enumerate((*borders, *constants, *sizes))}
    return chip.Program(
        constants=[to_planes(value.known()) for value in constants],
        scratch=[(scratch.offsets[value], planar_shape(value.shape)) for value in sizes],
        scratch_bytes=scratch.size,
        code=[(what, [numbers[x] for x in operands], numbers[target]) for target, (what, operands) in steps.items()],
    )


def _may_clamp_in_place(partition: Graph, source: Value, target: Value) -> bool:
    """Nothing else may need the value as it was before the clamp."""
    readers = sum(source in node.inputs for node in partition.nodes)
    return readers == 1 and source not in partition.outputs and source.element == target.element


def _clamped(instruction: chip.Convolve | chip.Add, y: Value, bounds: Bounds) -> chip.Instruction:
    output = instruction.output
    low, high = np.clip((output.low, output.high), *_stored_bounds(y, bounds)).tolist()
    return dataclasses.replace(instruction, output=dataclasses.replace(output, low=low, high=high))


def _instruction(node: Node) -> chip.Instruction:
    op, x, (y,) = node.op, node.inputs[0], node.outputs
    match op:
        case ops.Product():
            return _convolve(op, y, *node.inputs)
        case ops.MaxPool2D() | ops.AvgPool2D():
            return _pool(_window(op, op.kernel), x, y, op.clamp, greatest=isinstance(op, ops.MaxPool2D))
        case ops.Reduce():
            return _pool(chip.Window((x.shape[1], x.shape[2])), x, y, None, greatest=False)
        case ops.Clamp():
            return _pool(chip.Window(), x, y, op.bounds, greatest=True)
        case ops.Binary():
            return _binary(op, y, *node.inputs)
        case ops.Concat():
            return chip.Join(_PLANAR_AXES[op.axis + 4 - x.rank])
    return chip.Join()


def _convolve(op: ops.Product, y: Value, x: Value, weights: Value, bias: Value | None = None) -> chip.Convolve:
    assert weights.quantization
    # A fully connected layer is a convolution with a kernel of one pixel.
    filters = weights.known() if weights.rank == 4 else weights.known()[:, None, None]
    count, rows, columns, channels = filters.shape
    depthwise = isinstance(op, ops.DepthwiseConv2D)
    taps = filters.reshape(count, rows * columns, channels).transpose((1, 2, 0) if depthwise else (1, 0, 2))
    multipliers = x.element.scale * np.array(weights.quantization.scales) / y.element.scale
    return chip.Convolve(
        window=_window(op, (rows, columns)) if isinstance(op, ops.Windowed) else chip.Window(),
        weights=np.ascontiguousarray(taps),
        weight_zero_points=np.array(weights.quantization.zero_points),
        bias=bias.known() if bias else np.zeros(1, np.int32),
        depthwise=depthwise,
        zero_point=x.element.zero_point,
        output=_output_stage(multipliers.reshape(-1, 1, 1), y, op.clamp),
    )


def _pool(window: chip.Window, x: Value, y: Value, clamp: Bounds | None, greatest: bool) -> chip.Pool:
    # Padding never counts in an average, so the divisor is smaller along the edges.
    counts = 1 if greatest else np.maximum(sum(window.taps(np.ones((1, 1, *x.shape[1:3])))), 1)
    multipliers = x.element.scale / y.element.scale / counts / (1 << chip.POOL_HEADROOM)
    return chip.Pool(window, greatest, x.element.zero_point, _output_stage(multipliers, y, clamp))


def _binary(op: ops.Binary, y: Value, a: Value, b: Value) -> chip.Instruction:
    zero_points = a.element.zero_point, b.element.zero_point
    if op.function == "mul":
        multiplier = a.element.scale * b.element.scale / y.element.scale
        return chip.Multiply(zero_points, _output_stage(multiplier, y, op.clamp))
    common = 2 * max(a.element.scale, b.element.scale)
    output = _output_stage(common / y.element.scale / (1 << chip.ADD_HEADROOM), y, op.clamp)
    return chip.Add(zero_points, (_scaler(a.element.scale / common), _scaler(b.element.scale / common)), output)


def _window(op: ops.Windowed, kernel: chip.Pair) -> chip.Window:
    left, right, top, bottom = op.padding.value
    return chip.Window(kernel, op.stride, op.dilation, (top, bottom), (left, right))


def _scaler(multipliers: ArrayLike) -> chip.Scaler:
    """A multiplier beyond the exponent's range already gives 0 for every sum, or saturates for all but 0."""
    fractions, exponents = np.frexp(np.clip(multipliers, 0, 2.0**30))
    mantissas = np.minimum(np.floor(fractions * 2.0**31 + 0.5), 2**31 - 1).astype(np.int64)
    return chip.Scaler(np.where(exponents < -31, 0, mantissas), np.maximum(exponents, -31).astype(np.int64))


def _output_stage(multipliers: ArrayLike, y: Value, clamp: Bounds | None) -> chip.OutputStage:
    return chip.OutputStage(_scaler(multipliers), y.element.zero_point, *_stored_bounds(y, clamp))


def _stored_bounds(y: Value, clamp: Bounds | None) -> tuple[int, int]:
    steps = np.rint(np.divide(clamp or (-np.inf, np.inf), y.element.scale))
    low, high = np.clip(steps + y.element.zero_point, -128, 127)
    return int(low), int(high)
