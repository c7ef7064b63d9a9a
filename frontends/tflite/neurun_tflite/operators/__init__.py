"""The meaning of each .tflite operator in core operations. Importing a module registers its operators."""

from neurun_tflite.operators import convolutions, elementwise, indexing, products, reductions, shapes, signal
from neurun_tflite.operators.lowering import BUILTINS, CUSTOM, Lowering

__all__ = [
    "BUILTINS", "CUSTOM", "Lowering", "convolutions", "elementwise", "indexing", "products", "reductions", "shapes",
    "signal",
]  # fmt: skip
