"""Inside a partition, 8-bit tensors take the sign that the dot instruction wants, and float16 becomes float32."""

from __future__ import annotations

import numpy as np

from neurun import ElementType, constant, ops
from neurun.plugin import Graph, IfRegion, Node, Operation, Value, WhileRegion
from neurun_acl_neon.codegen.builder import kind_of
from neurun_acl_neon.lowering.quantized_arithmetic import Recenter, other_sign
from neurun_acl_neon.targets import Target

_FLOAT32 = ElementType("float32")


class _Retyper:
    def __init__(self, sign: str | None) -> None:
        self._sign = sign
        self._forms: dict[Value, dict[ElementType, Value]] = {}

    def inside(self, element: ElementType) -> ElementType:
        if element.dtype == "float16":
            return _FLOAT32
        per_tensor = element.quantization and element.quantization.axis is None
        if self._sign and per_tensor and element.dtype.itemsize == 1 and kind_of(element.dtype) != self._sign:
            return other_sign(element)
        return element

    def form(self, value: Value, element: ElementType, name: str | None = None) -> Value:
        """The partition's `value`, stored as `element`."""
        forms = self._forms.setdefault(value, {value.element: value})
        if element not in forms:
            source = next(iter(forms.values()))
            if source.data is not None:
                data = (
                    source.data.view(element.dtype) ^ np.array(128).astype(element.dtype)
                    if element.quantization
                    else source.data
                )
                forms[element] = constant(data, element)
            else:
                forms[element] = (Recenter if element.quantization else ops.Convert)(output=element)(source, name=name)
        return forms[element]

    def copy(self, node: Node) -> None:
        op, elements = node.op, [self.inside(value.element) for value in node.inputs]
        # The bits of a Reinterpret, and the rounding of a Convert, are the point of them. A region is retyped alone.
        if isinstance(op, ops.Reinterpret | IfRegion | WhileRegion):
            elements = [value.element for value in node.inputs]
        elif not (isinstance(op, ops.Convert) and op.output.dtype == "float16"):
            op = self._adapted(op, node)
        if isinstance(op, ops.Product) and node.inputs[1].quantization:
            elements[1] = node.inputs[1].element
        inputs = [self.form(value, element, node.name) for value, element in zip(node.inputs, elements, strict=True)]
        if isinstance(op, ops.Convert) and inputs[0].element == op.output:
            results = tuple(inputs)
        else:
            results = op.apply(*inputs, name=node.name)
        self._forms.update({old: {new.element: new} for old, new in zip(node.outputs, results, strict=True)})

    def _adapted(self, op: Operation, node: Node) -> Operation:
        before = node.outputs[0].element
        after = self.inside(before)
        if after == before:
            return op
        if isinstance(op, ops.Pad) and op.value is not None:
            return op.replace(value=op.fill(node.inputs[0].type).item() + after.zero_point - before.zero_point)
        return op.model_copy(update={"output": after}) if getattr(op, "output", None) else op


def retyped(partition: Graph, target: Target) -> Graph:
    multiplies = any(isinstance(node.op, ops.Product) and node.inputs[0].quantization for node in partition.nodes)
    retyper = _Retyper(target.byte_dot.activation if target.byte_dot and multiplies else None)
    if all(retyper.inside(value.element) is value.element for value in partition.read_counts):
        return partition
    for node in partition.nodes:
        retyper.copy(node)
    outputs = [
        retyper.form(value, value.element, value.producer.name if value.producer else None)
        for value in partition.outputs
    ]
    return Graph(partition.inputs, outputs)
