"""Choosing each product's arithmetic, and bringing its inputs into the form that it needs."""

from __future__ import annotations

from neurun import ElementType, Quantization, ops
from neurun.plugin import Node, Rewrite, Uses, Value, sizes
from neurun.recipes.basic import reinterpret, reshape, transpose
from neurun.recipes.shapes import Pick, picked
from neurun_acl_neon.lowering import quantized_arithmetic
from neurun_acl_neon.lowering.margins import column_margins
from neurun_acl_neon.lowering.quantized_arithmetic import AddWideBias, Filters, Staged, can_offset_totals, recentered
from neurun_acl_neon.lowering.winograd import choose_tile
from neurun_acl_neon.preparing.narrowing import narrow_arithmetic, narrowed
from neurun_acl_neon.targets import DOUBLE, Arithmetic, Target


def stage_products(target: Target) -> Rewrite:
    def stage(op: ops.Product, node: Node, uses: Uses) -> Value:
        x, weights, *bias = node.inputs
        types = x.type, weights.type, node.outputs[0].type
        sums, tile, filters = op.sum_types(node), None, None
        if sums.total != sums.products:
            plain_sums = op.replace(output=ElementType("int32"), clamp=None)(x, weights)
            return AddWideBias(product=op, types=types)(plain_sums, *bias, *op.finish_operands(*types))
        # The instructions for bytes add up in int32. Where that is too little, float64 is exact.
        too_long = sums.products.itemsize > op.sum_dtype(x.type, weights.type).itemsize
        if isinstance(op, ops.MatMul) or any(value.data is None for value in node.inputs[1:]):
            arithmetic = DOUBLE if too_long else quantized_arithmetic.unpacked_arithmetic(target, x.type, weights.type)
            x, weights = _unpacked(
                x, transpose(weights, (1, 0)) if isinstance(op, ops.FullyConnected) else weights, arithmetic
            )
        elif isinstance(op, ops.DepthwiseConv2D):
            filters = Filters(op, weights, *bias)
            arithmetic = (
                DOUBLE
                if too_long
                else quantized_arithmetic.depthwise_arithmetic(target, x.element, filters, weights.shape[1])
            )
        else:
            filters = Filters(op, weights, *bias)
            wide = DOUBLE if too_long else quantized_arithmetic.matrix_arithmetic(target, x.element, filters)
            narrow = narrow_arithmetic(target, wide, x, weights, filters)
            # Winograd's transforms need the room, and the precision, of the wider type.
            tile = choose_tile(target, op, wide, narrow, types) if isinstance(op, ops.Conv2D) else None
            arithmetic = wide if tile else narrow
            if arithmetic == target.narrow_floats:
                x = narrowed(x, arithmetic, uses)
            x = recentered(x, quantized_arithmetic.activation_element(x.element, arithmetic))
        if isinstance(op, ops.Conv2D | ops.TransposeConv):
            margins = column_margins(op, weights.shape[2], x.shape[2], types[2].shape[2], tile[1] if tile else 1)
            x = ops.Pad(amounts=((0, 0), (0, 0), margins, (0, 0)))(x) if any(margins) else x
        offsets = bool(filters and not tile and can_offset_totals(target, op, arithmetic, types, filters))
        staged = Staged(product=op, arithmetic=arithmetic, types=types, winograd_tile=tile, offsets_totals=offsets)
        return staged(x, weights, *bias)

    return stage


def _unpacked(a: Value, b: Value, arithmetic: Arithmetic) -> tuple[Value, Value]:
    """Integers lose their zero points, and the rows of `b` that one instruction takes are interleaved."""
    if not b.quantization:
        return a, b
    plain = ElementType(arithmetic.activation)
    b = reinterpret(b, ElementType(b.dtype, Quantization(1, b.quantization.zero_points[0])))
    a, b = recentered(a, plain), recentered(b, plain)
    if arithmetic.depth > 1:
        *leading, rows, columns = b.shape
        groups = sizes.ceil_div(rows, arithmetic.depth)
        if rows % arithmetic.depth:
            # As much as any number of rows needs, so that one plan serves odd and even ones.
            padded = ops.Pad(amounts=(*[(0, 0)] * len(leading), (0, arithmetic.depth - 1), (0, 0)))(b)
            b = picked(padded, [Pick(0, n) for n in (*leading, groups * arithmetic.depth, columns)])
        grouped = reshape(b, (*leading, groups, arithmetic.depth, columns))
        b = reinterpret(transpose(grouped, (*range(b.rank - 1), b.rank, b.rank - 1)), ElementType("int32"))
    return a, b
