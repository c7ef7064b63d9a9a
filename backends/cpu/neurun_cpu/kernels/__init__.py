"""One module for each family of operations. Importing a module registers its kernels."""

import importlib
import pkgutil

from neurun_cpu.staging import stages

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

__all__ = ["stages"]
