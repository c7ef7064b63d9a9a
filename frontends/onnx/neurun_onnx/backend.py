"""neurun as an `onnx.backend`, so that ONNX's own tests can run against any of its backends."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto
from onnx.backend.base import Backend, BackendRep, namedtupledict
from onnx.backend.test.runner import BackendIsNotSupposedToImplementIt

from neurun import Session
from neurun.errors import Unsupported


class PreparedModel(BackendRep):
    def __init__(self, session: Session) -> None:
        self.session = session

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        if not isinstance(inputs, Mapping | np.ndarray):
            inputs = [np.asarray(x) for x in inputs]
        try:
            results = self.session.run(inputs)
        except Unsupported as error:
            raise BackendIsNotSupposedToImplementIt(str(error)) from error
        return namedtupledict("Outputs", list(results))(*results.values())


class NeurunBackend(Backend):
    """Subclass it to choose `backends`. ONNX's runner skips the models that neurun refuses as unsupported."""

    backends: Sequence[str] | None = None

    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        try:
            return PreparedModel(Session(model.SerializeToString(), backends=cls.backends))
        except Unsupported as error:
            raise BackendIsNotSupposedToImplementIt(str(error)) from error

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Arrays are passed in host memory, whatever device a backend computes on."""
        return device == "CPU"
