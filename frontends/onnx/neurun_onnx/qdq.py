"""QDQ models: an operator between DequantizeLinear and QuantizeLinear runs on the integers themselves."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from neurun import ElementType, Quantization, Value, ops
from neurun.plugin import Array, Results, Shape
from neurun.recipes.basic import convert, reinterpret, reshape, stored
from neurun_onnx.nodes import OnnxNode
from neurun_onnx.scopes import Origin, Tensor
from neurun_onnx.tensors import NATIVE, WORKING, Kind

Lower = Callable[..., Value]
Bind = Callable[[OnnxNode], Callable[..., Any]]

_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
# Their lowerings take the element type to requantize to.
_REQUANTIZING = ("Add", "Sub", "Mul", "Concat", "Sigmoid", "Tanh", "HardSwish", "AveragePool", "GlobalAveragePool")
# They choose among the elements of their first input.
_SELECTING = (
    "DepthToSpace", "Flatten", "Gather", "GlobalMaxPool", "MaxPool", "Relu", "Reshape", "Slice", "SpaceToDepth",
    "Squeeze", "Transpose", "Unsqueeze",
)  # fmt: skip


class Integers(NamedTuple):
    """Plain integers, and the quantized type that they stand for. `shape` is empty unless they are weights."""

    value: Value
    element: ElementType
    shape: Shape = ()


def integer_form(origin: Origin, bind: Bind) -> tuple[Callable[..., Results], list[Value | None]] | None:
    """A lowering and its inputs, for a QuantizeLinear or a product that can work on what was dequantized for it."""
    if origin.node.op_type in _PRODUCTS and (factors := _factors(origin)):
        bias = [tensor and tensor.value for tensor in origin.inputs[2:]]
        scaled = partial(_scaled_sums, bind(origin.node), origin.node.op_type, [x.element for x in factors])
        return scaled, [*(x.value for x in factors), *bias]
    if origin.node.op_type != "QuantizeLinear" or not origin.inputs[0] or not origin.inputs[0].origin:
        return None
    zero_point = origin.inputs[2] if len(origin.inputs) > 2 else None
    output = _element(origin, zero_point.kind if zero_point else origin.node.get("output_dtype") or TensorProto.UINT8)
    if not output or not _is_per_tensor_byte(output):
        return None
    inner, bounds = _before_clamp(origin.inputs[0].origin)
    if len(inner.node.outputs) > 1 or not (operands := _operands(inner)):
        return None
    lower = bind(inner.node)
    if inner.node.op_type not in _SELECTING:
        lower = partial(lower, output=output)
    others = [tensor and tensor.value for tensor in inner.inputs[len(operands) :]]
    lower = partial(_requantized, lower, [x.element for x in operands], output, bounds)
    return lower, [*(x.value for x in operands), *others]


def _requantized(
    lower: Lower, elements: Sequence[ElementType], output: ElementType, bounds: tuple[float, float] | None, *xs: Value
) -> Value:
    result = convert(lower(*map(reinterpret, xs, elements), *xs[len(elements) :]), output)
    return stored(ops.Clamp(bounds=bounds)(result) if bounds else result)


def _scaled_sums(
    lower: Lower, op_type: str, elements: Sequence[ElementType], x: Value, w: Value, bias: Value | None = None
) -> Value:
    sums = lower(*map(reinterpret, (x, w), elements), output=ElementType("float32"))
    shape = (-1,) + (1,) * (sums.rank - 2 if op_type.startswith("Conv") else 0)
    scales = _sum_scales(*elements)
    result = sums * (scales.reshape(shape) if scales.size > 1 else scales[0])
    if bias is None:
        return result
    return result + (reshape(bias, shape) if op_type.startswith("Conv") else bias)


def _sum_scales(x: ElementType, w: ElementType) -> Array:
    assert w.quantization is not None
    return np.multiply(w.quantization.scales, x.scale, dtype=np.float32)


def _before_clamp(origin: Origin) -> tuple[Origin, tuple[float, float] | None]:
    """The operator behind a Relu or a constant Clip, and the bounds; or the operator itself."""
    node, (source, *limits) = origin
    if node.op_type not in ("Relu", "Clip") or not source or not source.origin or _integers(source):
        return origin, None
    bounds = [0, np.inf] if node.op_type == "Relu" else [node.get("min", -np.inf), node.get("max", np.inf)]
    for side, limit in enumerate(limits):
        if limit and limit.value.data is None:
            return origin, None
        bounds[side] = limit.value.known().item() if limit else bounds[side]
    return (source.origin, (bounds[0], bounds[1])) if bounds[0] <= bounds[1] else (origin, None)


def _operands(origin: Origin) -> list[Integers] | None:
    """The leading inputs as integers, if the operator has an integer kernel for them."""
    op_type = origin.node.op_type
    if op_type in _PRODUCTS:
        factors = _factors(origin)
        if not factors or len(origin.inputs) < 3:
            return factors
        bias = _integers(origin.inputs[2])
        channels = factors[1].shape[_channel_axis(origin.node) :][:1]
        fits = bias and channels and bias.shape == channels and _is_bias(bias, *factors)
        return [*factors, Integers(bias.value, ElementType("int32"))] if bias and fits else None
    if op_type not in _REQUANTIZING and op_type not in _SELECTING:
        return None
    found = [_integers(tensor) for tensor in (origin.inputs[:1] if op_type in _SELECTING else origin.inputs)]
    usable = [x for x in found if x and _is_per_tensor_byte(x.element)]
    return usable if len(usable) == len(found) else None


def _factors(origin: Origin) -> list[Integers] | None:
    node, x, w = origin.node, _integers(origin.inputs[0]), _integers(origin.inputs[1])
    if not x or not w or not _is_per_tensor_byte(x.element) or w.element.dtype.itemsize != 1:
        return None
    axis = w.element.quantization and w.element.quantization.axis
    if axis is not None and (axis != _channel_axis(node) or (node.op_type == "MatMul" and len(w.shape) != 2)):
        return None
    # Volumes and grouped transposed convolutions take several kernels, whose results are joined in floating point.
    several = node.op_type.startswith("Conv") and len(w.shape) not in (3, 4)
    several |= node.op_type == "ConvTranspose" and node.get("group", 1) != 1
    return None if several or (node.get("alpha", 1), node.get("beta", 1)) != (1, 1) else [x, w]


def _channel_axis(product: OnnxNode) -> int:
    """The axis of the weights along which the output's channels lie."""
    return 0 if product.op_type == "Conv" or product.get("transB") else 1


def _is_bias(bias: Integers, x: Integers, w: Integers) -> bool:
    """Whether it is in the units of the sums."""
    given = bias.element.quantization
    if not given or bias.element.dtype != "int32" or any(given.zero_points):
        return False
    return bool(np.allclose(given.scales, _sum_scales(x.element, w.element), rtol=1e-5, atol=0))


def _is_per_tensor_byte(element: ElementType) -> bool:
    return element.dtype.itemsize == 1 and element.quantization is not None and element.quantization.axis is None


def _integers(tensor: Tensor | None) -> Integers | None:
    """What a DequantizeLinear with constant parameters was given."""
    if not tensor or not tensor.origin or tensor.origin.node.op_type != "DequantizeLinear":
        return None
    source = tensor.origin.inputs[0]
    element = source and _element(tensor.origin, source.kind)
    return Integers(source.value, element, _weight_shape(source)) if source and element else None


def _weight_shape(tensor: Tensor) -> Shape:
    """Quantization-aware training leaves the weights as floats, before a QuantizeLinear."""
    if tensor.origin and tensor.origin.node.op_type == "QuantizeLinear":
        tensor = tensor.origin.inputs[0] or tensor
    return tensor.value.shape if tensor.value.data is not None else ()


def _element(origin: Origin, kind: Kind) -> ElementType | None:
    """The quantized type that a QuantizeLinear or DequantizeLinear states, if it is a constant one."""
    node, (source, *parameters) = origin
    given = [tensor.value for tensor in parameters if tensor]
    if any(value.data is None for value in given) or node.get("block_size") or WORKING[kind].kind == "f":
        return None
    if node.get("precision") == TensorProto.DOUBLE:
        return None
    scale, *zero_point = (value.known() for value in given)
    axis = node.get("axis", 1)
    if axis < 0 and source:
        axis += len(_weight_shape(source))
    if not (np.isfinite(scale) & (scale > 0)).all() or (node.op_type == "QuantizeLinear" and kind not in NATIVE):
        return None
    return ElementType(WORKING[kind], Quantization(scale, next(iter(zero_point), 0), axis))
