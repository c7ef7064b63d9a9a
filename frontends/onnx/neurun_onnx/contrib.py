"""The QLinear operators that ONNX Runtime's quantizer writes. Each is a standard one between conversions."""

from __future__ import annotations

from onnx import helper

from neurun.errors import Invalid, Unsupported
from neurun_onnx.nodes import OnnxNode

_DOMAIN = "com.microsoft"
_WRAPPED = ("Add", "Mul", "Sigmoid", "LeakyRelu", "AveragePool", "GlobalAveragePool", "Softmax", "Concat")

CONTRIB_OPERATORS = {
    f"{_DOMAIN}.QGemm": "Gemm",
    f"{_DOMAIN}.QuantizeLinear": "QuantizeLinear",
    f"{_DOMAIN}.DequantizeLinear": "DequantizeLinear",
    **{f"{_DOMAIN}.QLinear{op_type}": op_type for op_type in _WRAPPED},
}


def standard_nodes(node: OnnxNode) -> list[OnnxNode]:
    op_type, inputs = CONTRIB_OPERATORS[node.label], list(node.inputs)
    if op_type == node.op_type:
        return [OnnxNode(op_type, inputs, node.outputs, node.attributes, name=node.name)]
    if node.get("channels_last"):
        raise Unsupported("channels_last is not supported")
    (output,) = node.outputs
    nodes: list[OnnxNode] = []

    def add(op_type: str, inputs: list[str], **attributes: int) -> str:
        made = {name: helper.make_attribute(name, value) for name, value in attributes.items()}
        nodes.append(OnnxNode(op_type, inputs, [f"{output}/{op_type}{len(nodes)}"], made, name=node.name))
        return nodes[-1].outputs[0]

    if op_type == "Gemm":
        reals = [add("DequantizeLinear", inputs[:3])]
        reals.append(add("DequantizeLinear", inputs[3:6], **({"axis": 0} if node.get("transB") else {})))
        if any(inputs[6:7]):
            reals.append(add("DequantizeLinear", [inputs[6], add("Mul", [inputs[1], inputs[4]])], axis=0))
        target = inputs[7:]
    else:
        count = {"Add": 2, "Mul": 2, "Concat": len(inputs) // 3}.get(op_type, 1)
        first, target = (2, inputs[:2]) if op_type == "Concat" else (0, inputs[3 * count :])
        reals = [add("DequantizeLinear", inputs[first + 3 * i :][:3]) for i in range(count)]
        if len(target) != 2:
            raise Invalid("it needs the scale and the zero point of its output")
    attributes = {name: value for name, value in node.attributes.items() if name not in ("channels_last", "opset")}
    real = f"{output}/{op_type}" if target else output
    nodes.append(OnnxNode(op_type, reals, [real], attributes, name=node.name))
    return [*nodes, OnnxNode("QuantizeLinear", [real, *target], [output], name=node.name)] if target else nodes
