"""ONNX Runtime's kinds of exception, which it keeps in `onnxruntime.capi.onnxruntime_pybind11_state`."""

from neurun.errors import NeurunError


class Fail(NeurunError):
    """The model is invalid, or a run failed."""


class InvalidArgument(NeurunError):
    """The inputs or the names of outputs do not fit the model."""


class NoSuchFile(NeurunError):
    """The model's file cannot be read."""


class InvalidProtobuf(NeurunError):
    """The file is not an ONNX model."""


class NotImplemented(NeurunError):
    """The model needs something that neurun does not support."""


class InvalidGraph(NeurunError):
    """Never raised. Like the next ones, it is here for programs that name it in an `except`."""


class NoModel(NeurunError):
    """Never raised."""


class ModelLoaded(NeurunError):
    """Never raised."""


class EngineError(NeurunError):
    """Never raised."""


class RuntimeException(NeurunError):
    """Never raised."""


class EPFail(NeurunError):
    """Never raised."""
