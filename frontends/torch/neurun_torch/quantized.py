"""Programs quantized with PT2E: an operator between dequantize and quantize runs on the integers themselves."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from neurun import Value, ops
from neurun.recipes.basic import convert, stored
from neurun_torch.calls import Call, Emitter, leaves, mapped
from neurun_torch.operators.quantization import as_quantized, clamped_to, per_tensor_element

# Their lowerings take the element type to requantize to.
_PRODUCTS = frozenset({"linear", "convolution", "mm", "addmm", "matmul", "bmm"})
_REQUANTIZING = frozenset({"add", "sub", "mul", "cat", "mean", "adaptive_avg_pool2d", "avg_pool2d"})
# They choose among the elements of their first input.
_TRANSPOSING = frozenset({"t", "permute", "transpose"})
_SELECTING = _TRANSPOSING | {"view", "reshape", "_unsafe_view", "clone", "slice", "select", "max_pool2d"}


def integer_form(call: Call, origins: Mapping[Value, Call], emitter: Emitter) -> Call:
    """The call itself, unless it can work on what was dequantized for it."""
    finder = _Finder(origins, emitter)
    if call.label in _PRODUCTS:
        return finder.on_integers(call) or call
    if call.label != "quantize_per_tensor" or not (element := per_tensor_element(*call.arguments[1:])):
        return call
    source, bounds = call.arguments[0], None
    inner = origins.get(source)
    if inner and inner.label in ("relu", "hardtanh"):
        source, bounds = inner.arguments[0], tuple(inner.arguments[1:]) or ops.RELU
        inner = origins.get(source)
    if inner and inner.label in _PRODUCTS | _REQUANTIZING and (integral := finder.on_integers(inner)):
        found: Value | None = emitter.emit(integral._replace(keywords=integral.keywords | {"output": element}))[0]
    else:
        found = finder.integers(source)

    def requantize(x: Value) -> Value:
        x = convert(x, element)
        return clamped_to(stored(ops.Clamp(bounds=bounds)(x) if bounds else x), *call.arguments[3:5])

    return call._replace(lower=requantize, arguments=[found], keywords={}) if found else call


class _Finder:
    def __init__(self, origins: Mapping[Value, Call], emitter: Emitter) -> None:
        self._origins, self._emitter = origins, emitter

    def integers(self, value: Value, channel_axis: int | None = None) -> Value | None:
        """The value in a quantized type. It may have a scale for each index of `channel_axis`."""
        call = self._origins.get(value)
        if call is None:
            return None
        if call.label == "dequantize_per_tensor" and (element := per_tensor_element(*call.arguments[1:])):
            lower = ops.Reinterpret(output=element)
            return self._emitter.emit(Call(call.label, lower, call.arguments[:1], {}, [value.type]))[0]
        if call.label == "dequantize_per_channel":
            x, scales, zero_points, axis = call.arguments[:4]
            is_constant = all(given is None or given.data is not None for given in (scales, zero_points))
            if is_constant and axis == channel_axis and x.dtype.itemsize == 1:
                return self._emitter.emit(Call(call.label, as_quantized, call.arguments[:4], {}, [value.type]))[0]
        if call.label in _SELECTING:
            is_swap = call.label == "t" or (call.label == "permute" and call.arguments[1] == [1, 0])
            axis = 1 - channel_axis if is_swap and channel_axis is not None and value.rank == 2 else None
            if source := self.integers(call.arguments[0], axis):
                return self._emitter.emit(call.on(source))[0]
        return None

    def on_integers(self, call: Call) -> Call | None:
        if call.label in _PRODUCTS:
            return self._product(call)
        operands = call.arguments[: 2 if call.label in ("add", "sub", "mul") else 1]
        found = mapped(lambda x: self.integers(x) if isinstance(x, Value) else None, operands)
        if not all(leaves(found)) or call.keywords.get("alpha", 1) != 1:
            return None
        return call._replace(arguments=[*found, *call.arguments[len(found) :]])

    def _product(self, call: Call) -> Call | None:
        arguments: list[Any] = list(call.arguments)
        first = int(call.label == "addmm")
        x, w = arguments[first : first + 2]
        axis = 0 if call.label in ("linear", "convolution") else 1 if w.rank == 2 else None
        if call.label == "convolution":
            is_transposed, groups = arguments[6], arguments[8]
            # Volumes and grouped transposed convolutions take several kernels, whose results are joined as floats.
            if w.rank > 4 or (is_transposed and groups != 1):
                return None
            axis = int(is_transposed)
        is_plain = call.keywords.get("alpha", 1) == call.keywords.get("beta", 1) == 1
        if not is_plain or w.rank < 2 or (first and arguments[0].shape != w.shape[1:]):
            return None
        if not (x := self.integers(x)) or not (w := self.integers(w, axis)):
            return None
        arguments[first : first + 2] = x, w
        return call._replace(arguments=arguments)
