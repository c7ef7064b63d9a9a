from neurun import ops
from neurun.formulas.evaluate import evaluate
from neurun.plugin import Array, Node
from neurun_cpu.staging import kernel


@kernel
def elementwise(op: ops.Elementwise, node: Node, *arrays: Array) -> Array:
    return evaluate(op.formula(*(value.type for value in node.inputs)), *arrays)
