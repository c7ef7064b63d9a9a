"""ONNX Runtime's module functions, and the seed that they share with sessions."""

from __future__ import annotations

import secrets

__version__ = "1.32.0"
"""That of the ONNX Runtime whose interface this is, since programs compare it with the one that they need."""

PROVIDER = "CPUExecutionProvider"

_seed: int | None = None


def set_seed(seed: int) -> None:
    """For the random operators of the sessions that are opened from now on."""
    global _seed
    _seed = seed


def session_seed() -> int:
    """Unless a seed is set, each session draws other numbers, as in ONNX Runtime."""
    return secrets.randbits(63) if _seed is None else _seed


def get_available_providers() -> list[str]:
    """One name stands for neurun's backends, since all of them take arrays in host memory."""
    return [PROVIDER]


get_all_providers = get_available_providers


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    return f"neurun, with the interface of ONNX Runtime {__version__}"


def _without_effect(*arguments: object, **keywords: object) -> None:
    """neurun sends no telemetry, needs no CUDA libraries, and logs only through Python's `logging`."""


disable_telemetry_events = enable_telemetry_events = preload_dlls = _without_effect
set_default_logger_severity = set_default_logger_verbosity = _without_effect
