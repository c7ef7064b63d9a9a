"""Tensors described in the dictionaries that LiteRT's Interpreter gives."""

from __future__ import annotations

from typing import Any

import numpy as np

from neurun.plugin import Shape
from neurun_tflite.records import Scales, Sparsity, Tensor
from neurun_tflite.tensors import DTYPES

Details = dict[str, Any]

_SCALAR_TYPES = {name: dtype.type for name, dtype in DTYPES.items()} | {
    "INT4": np.int8, "BFLOAT16": np.float32, "STRING": np.bytes_, "COMPLEX128": np.complex128,
}  # fmt: skip
_NO_SCALES = Scales(np.empty(0), np.empty(0), 0)


def describe(tensor: Tensor, index: int, shape: Shape) -> Details:
    """`shape` is the present one. It also stands for the signature of a tensor without free dimensions."""
    scales, zero_points, axis = tensor.scales or _NO_SCALES
    return {
        "name": tensor.name,
        "index": index,
        "shape": np.array(shape, np.int32),
        "shape_signature": np.array(tensor.signature if -1 in tensor.signature else shape, np.int32),
        "dtype": _SCALAR_TYPES.get(tensor.type_name, np.object_),
        "quantization": (float(scales[0]), int(zero_points[0])) if scales.size == zero_points.size == 1 else (0.0, 0),
        "quantization_parameters": {
            "scales": scales.astype(np.float32),
            "zero_points": zero_points.astype(np.int32),
            "quantized_dimension": axis,
            "block_size": 0,
        },
        "sparsity_parameters": _describe_sparsity(tensor.sparsity) if tensor.sparsity else {},
    }


def _describe_sparsity(sparsity: Sparsity) -> Details:
    levels = [
        {"format": 0, "dense_size": size}
        if segments is None or indices is None
        else {"format": 1, "array_segments": segments.astype(np.int32), "array_indices": indices.astype(np.int32)}
        for size, segments, indices in sparsity.levels
    ]
    blocks = {"block_map": np.array(sparsity.block_map, np.int32)} if sparsity.block_map else {}
    return {"traversal_order": np.array(sparsity.traversal_order, np.int32), **blocks, "dim_metadata": levels}
