"""ONNX Runtime's Python interface for inference, on top of `neurun.Session`. `neurun_onnx` exports these names."""

from types import SimpleNamespace

from neurun_onnx.inference import statuses
from neurun_onnx.inference.description import ModelMetadata, NodeArg
from neurun_onnx.inference.environment import (
    __version__,
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_build_info,
    get_device,
    get_version_string,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_seed,
)
from neurun_onnx.inference.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from neurun_onnx.inference.session import InferenceSession
from neurun_onnx.inference.standing_in import stand_in
from neurun_onnx.inference.values import IOBinding, OrtValue

capi = SimpleNamespace(onnxruntime_pybind11_state=statuses)

__all__ = [
    "ExecutionMode", "ExecutionOrder", "GraphOptimizationLevel", "IOBinding", "InferenceSession", "ModelMetadata",
    "NodeArg", "OrtValue", "RunOptions", "SessionOptions", "__version__", "capi", "disable_telemetry_events",
    "enable_telemetry_events", "get_all_providers", "get_available_providers", "get_build_info", "get_device",
    "get_version_string", "preload_dlls", "set_default_logger_severity", "set_default_logger_verbosity", "set_seed",
    "stand_in",
]  # fmt: skip
