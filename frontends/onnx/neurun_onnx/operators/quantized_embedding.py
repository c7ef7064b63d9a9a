"""What ONNX Runtime's quantizer makes of EmbedLayerNormalization."""

from __future__ import annotations

from onnx import TensorProto

from neurun import Value
from neurun.errors import Invalid
from neurun.plugin import Results
from neurun_onnx.operators.fused import embed_layer_norm
from neurun_onnx.operators.quantization import dequantize
from neurun_onnx.operators.table import contrib


@contrib("QEmbedLayerNormalization", like=8, outputs=2, fixed={1: TensorProto.INT32})
def quantized_embed_layer_norm(
    tokens: Value,
    segments: Value | None,
    token_table: Value,
    position_table: Value,
    segment_table: Value | None,
    gain: Value,
    shift: Value,
    mask: Value | None,
    token_scale: Value,
    position_scale: Value,
    segment_scale: Value | None,
    gain_scale: Value,
    shift_scale: Value,
    token_zero: Value,
    position_zero: Value,
    segment_zero: Value | None,
    gain_zero: Value,
    shift_zero: Value,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> Results:
    """The quantizer copies `mask_index_type` from the original node, where it only tells whether an output is read."""
    if segment_table and not segment_scale:
        raise Invalid("the embeddings of the segments need their scale")
    return embed_layer_norm(
        tokens,
        segments,
        dequantize(token_table, token_scale, token_zero),
        dequantize(position_table, position_scale, position_zero),
        segment_table and segment_scale and dequantize(segment_table, segment_scale, segment_zero),
        dequantize(gain, gain_scale, gain_zero),
        dequantize(shift, shift_scale, shift_zero),
        mask,
        epsilon=epsilon,
    )
