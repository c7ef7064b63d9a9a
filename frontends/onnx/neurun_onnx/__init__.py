"""The ONNX frontend: a loader for `neurun.Session`, and ONNX Runtime's interface: `import neurun_onnx as ort`."""

from __future__ import annotations

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from neurun_onnx.inference import *  # noqa: F403


def __getattr__(name: str) -> Any:
    # The plugin is imported at every start, and must not bring the `onnx` package with it.
    if name in ("__all__", "__version__") or not (name.startswith("_") or find_spec(f"{__name__}.{name}")):
        return getattr(import_module("neurun_onnx.inference"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
