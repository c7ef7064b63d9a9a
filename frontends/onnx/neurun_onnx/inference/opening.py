"""From ONNX Runtime's arguments to a Session and the description of its model."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import ModelProto, numpy_helper

from neurun import Session
from neurun.errors import BackendError, InputError, LimitExceeded, ModelError, Unsupported
from neurun.plugin import Array, read_model
from neurun_onnx.inference import statuses
from neurun_onnx.inference.description import Description
from neurun_onnx.inference.environment import session_seed
from neurun_onnx.inference.options import ExecutionMode, GraphOptimizationLevel, SessionOptions
from neurun_onnx.seeding import RANDOM_STATE
from neurun_onnx.tensors import inlined

Source = str | os.PathLike[str] | bytes


def open_session(source: Source, options: SessionOptions) -> tuple[Session, Description]:
    if not isinstance(source, str | os.PathLike | bytes):
        raise TypeError(f"a model must be a path or bytes, not {type(source).__name__}")
    try:
        session, description = _open(source, options)
    except (ModelError, InputError, BackendError, LimitExceeded) as error:
        kind = statuses.NotImplemented if isinstance(error, Unsupported) else statuses.Fail
        raise kind(error.cause, error.remedy) from error
    if RANDOM_STATE in session.state:
        session.state[RANDOM_STATE] = np.array([session_seed(), 0], np.int64)
    return session, description


def _open(source: Source, options: SessionOptions) -> tuple[Session, Description]:
    model, path = _parsed(source)
    source = path or source
    if options.initializers or options.optimized_model_filepath:
        source = _self_contained(model, path, options.initializers)
    description = Description(model)
    del model
    fixed = description.fix_sizes(options.sizes_by_name, options.sizes_by_denotation)
    # ONNX Runtime takes any shape for an input that is declared as a scalar.
    shapes = {
        arg.name: tuple(size if isinstance(size, int) else None for size in arg.shape) or None
        for arg in description.inputs
        if arg.name in fixed or not arg.shape
    }
    session = Session(
        source,
        threads=options.intra_op_num_threads or None,
        shapes=shapes,
        optimize=options.graph_optimization_level != GraphOptimizationLevel.ORT_DISABLE_ALL,
        executor="dataflow" if options.execution_mode == ExecutionMode.ORT_PARALLEL else None,
    )
    if options.optimized_model_filepath and isinstance(source, bytes):
        # Programs go on to open that file. neurun keeps what it compiles in its own cache, so this is the same model.
        Path(options.optimized_model_filepath).write_bytes(source)
    return session, description


def _parsed(source: Source) -> tuple[ModelProto, Path | None]:
    try:
        data, path = read_model(source)
    except ModelError as error:
        raise statuses.NoSuchFile(error.cause, error.remedy) from error
    try:
        return ModelProto.FromString(data), path
    except DecodeError:
        where = repr(str(path)) if path else "the model"
        raise statuses.InvalidProtobuf(f"{where} is not an ONNX file, or is damaged or cut short") from None


def _self_contained(model: ModelProto, path: Path | None, replacements: Mapping[str, Array]) -> bytes:
    """The model with some initializers replaced, and with no data left in other files."""
    for tensor in model.graph.initializer:
        if (array := replacements.get(tensor.name)) is not None:
            replacement = numpy_helper.from_array(array, tensor.name)
            if (replacement.data_type, replacement.dims) != (tensor.data_type, tensor.dims):
                raise statuses.Fail(f"{array.dtype}{list(array.shape)} does not fit the initializer {tensor.name!r}")
            tensor.CopyFrom(replacement)
        elif tensor.data_location == onnx.TensorProto.EXTERNAL:
            tensor.CopyFrom(inlined(tensor, path))
    return bytes(model.SerializeToString())
