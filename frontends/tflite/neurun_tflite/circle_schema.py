"""Where Samsung ONE's .circle format departs from .tflite. Its own operators and types have negative numbers."""

from __future__ import annotations

from neurun_tflite import schema

CIRCLE = schema.Dialect(
    extension=".circle",
    versions=(0, 3),
    operators=schema.OPERATORS | {
        -2: "INSTANCE_NORM", -3: "BCQ_FULLY_CONNECTED", -4: "BCQ_GATHER", -5: "GRU", -6: "RMS_NORM", -7: "ROPE",
        -8: "RUN_MODEL", -9: "ATTENTION",
    },
    types=schema.TYPES | {
        -1: "CIRCLE_UINT4",  # Read, unlike .tflite's UINT4.
        -2: "GGML_Q4_0", -3: "GGML_Q4_1", -4: "GGML_Q8_0", -5: "GGML_Q8_1", -6: "MXFP4", -7: "MXINT8",
    },
    options=schema.OPTIONS | {
        249: "Mode:i32",  # RoPE
        250: "Epsilon:f32",  # RmsNorm
        251: "FusedActivationFunction:i8 ReturnSequences:bool TimeMajor:bool",  # GRU
        254: "Epsilon:f32 FusedActivationFunction:i8",  # InstanceNorm
    },
    quantization_details={1: "custom quantization", 2: "microscaling", 3: "blockwise quantization"},
    subgraph=f"{schema.SUBGRAPH} - IsChannelsFirst:i8",
    tensor=schema.TENSOR.replace("StoredApart:u32", "StoredApart:i8"),
    stored_apart="compression",
)  # fmt: skip
