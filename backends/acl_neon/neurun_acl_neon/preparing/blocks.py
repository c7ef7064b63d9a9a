"""Quantizing the input of a product with weights in blocks, where the model allows it and the target gains."""

from __future__ import annotations

from neurun.plugin import Node, Rewrite, Uses, Value
from neurun.recipes.block_weights import BlockProduct
from neurun_acl_neon.lowering.block_products import QuantizedBlockProduct, QuantizedInput, blocks_of, quantizes_input
from neurun_acl_neon.targets import Target


def quantize_inputs(target: Target) -> Rewrite:
    def quantize(op: BlockProduct, node: Node, uses: Uses) -> Value | None:
        blocks, (x, *weights) = blocks_of(op, node.inputs), node.inputs
        if not quantizes_input(op, blocks, target):
            return None
        return QuantizedBlockProduct(bits=op.bits)(QuantizedInput(blocks=blocks)(x), *weights)

    return quantize
