"""The meaning of each .tflite operator in core operations. Importing a module registers its operators."""

import importlib
import pkgutil

from neurun_tflite.operators.lowering import BUILTINS, CUSTOM, Lowering

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

__all__ = ["BUILTINS", "CUSTOM", "Lowering"]
