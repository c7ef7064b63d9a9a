"""The QLinear operators that ONNX Runtime's quantizer writes. Each is a standard one between conversions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx import TensorProto, helper

from neurun.errors import Invalid, Unsupported
from neurun_onnx.nodes import OnnxNode
from neurun_onnx.scopes import Tensor

_DOMAIN = "com.microsoft"
_WRAPPED = ("Add", "Mul", "Sigmoid", "LeakyRelu", "AveragePool", "GlobalAveragePool", "Softmax", "Concat", "Where")
# These operators mean the same whatever opset the model has. This one has their 16-bit and 4-bit types.
_OPSET = 21

CONTRIB_OPERATORS = {
    f"{_DOMAIN}.QGemm": "Gemm",
    f"{_DOMAIN}.QuantizeLinear": "QuantizeLinear",
    f"{_DOMAIN}.DequantizeLinear": "DequantizeLinear",
    **{f"{_DOMAIN}.QLinear{op_type}": op_type for op_type in _WRAPPED},
}


class _Parts:
    """The standard nodes that stand for one of ONNX Runtime's."""

    def __init__(self, node: OnnxNode) -> None:
        self._node = node
        self.nodes: list[OnnxNode] = []

    def add(self, op_type: str, inputs: Sequence[str], attributes: dict[str, Any], opset: int = _OPSET) -> str:
        made = {name: helper.make_attribute(name, value) for name, value in attributes.items()}
        output = f"{self._node.outputs[0]}/{op_type}{len(self.nodes)}"
        self.nodes.append(OnnxNode(op_type, inputs, [output], made, name=self._node.name, opset=opset))
        return output


def standard_nodes(node: OnnxNode, operands: Sequence[Tensor | None]) -> list[OnnxNode]:
    op_type, inputs = CONTRIB_OPERATORS[node.label], list(node.inputs)
    if op_type == node.op_type:
        return [OnnxNode(op_type, inputs, node.outputs, node.attributes, name=node.name, opset=_OPSET)]
    attributes = {name: node.get(name) for name in node.attributes}
    if attributes.pop("channels_last", 0):
        raise Unsupported("channels_last is not supported")
    parts, first = _Parts(node), {"Concat": 2, "Where": 1}.get(op_type, 0)
    if op_type == "Gemm":
        real, target = _gemm(parts, inputs, attributes), inputs[7:]
    else:
        count = {"Add": 2, "Mul": 2, "Where": 2, "Concat": len(inputs) // 3}.get(op_type, 1)
        target = inputs[:2] if op_type == "Concat" else inputs[first + 3 * count :]
        if not target:
            raise Invalid("it needs the scale of its output")
        reals = [parts.add("DequantizeLinear", inputs[first + 3 * i :][:3], {}) for i in range(count)]
        if op_type == "Softmax":
            # Its own attribute says which Softmax it stands for, and its default axis is the same in both.
            opset = 13 if attributes.pop("opset") >= 13 else 11
            real = parts.add(op_type, reals, {"axis": -1} | attributes, opset)
        else:
            real = parts.add(op_type, [inputs[0], *reals] if op_type == "Where" else reals, attributes)
    if target:
        # Without a zero point to give the result its type, it has that of the input.
        source = operands[first] if len(target) == 1 else None
        real = parts.add("QuantizeLinear", [real, *target], {"output_dtype": source.kind} if source else {})
    return [*parts.nodes, OnnxNode("Identity", [real], node.outputs, name=node.name, opset=_OPSET)]


def _gemm(parts: _Parts, inputs: Sequence[str], attributes: dict[str, Any]) -> str:
    """The bias is in the units of the integer sums, so `alpha` scales it too."""
    reals = [
        parts.add("DequantizeLinear", inputs[:3], {}),
        parts.add("DequantizeLinear", inputs[3:6], {"axis": 0 if attributes.get("transB") else 1}),
    ]
    if any(inputs[6:7]):
        steps = parts.add("Cast", inputs[6:7], {"to": TensorProto.FLOAT})
        reals.append(parts.add("Mul", [steps, parts.add("Mul", [inputs[1], inputs[4]], {})], {}))
    return parts.add("Gemm", reals, attributes | {"beta": attributes.get("alpha", 1.0)})
