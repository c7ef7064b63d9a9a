"""A stand-in for `ai_edge_litert.interpreter`.

It raises what LiteRT raises: ValueError for a bad file or tensor, RuntimeError when allocating or running.
The NeurunError is the `__cause__`.
"""

from __future__ import annotations

import enum
import os
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neurun import Limits, NeurunError, Session
from neurun.errors import ModelError
from neurun.plugin import Array, ModelFile, installed, loader_for, read_model
from neurun_tflite.details import Details, describe
from neurun_tflite.importer import Importer
from neurun_tflite.plugin import TfliteLoader
from neurun_tflite.reader import parse
from neurun_tflite.records import Model, Subgraph
from neurun_tflite.workspace import Workspace


class OpResolverType(enum.Enum):
    """BUILTIN_REF selects the reference backend, `cpu`. The others select the default backends."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


class DelegateError(ValueError, OSError):
    """LiteRT raises ValueError for an absent device and OSError for an absent library. Programs catch either."""


class Delegate:
    """For programs that import the name. Making one fails, as it does in LiteRT without the library or its device."""

    def __init__(self, library: str, options: dict[str, Any] | None = None) -> None:
        raise DelegateError(f"cannot load the delegate {library!r}: neurun has backends instead; pass backends=[...]")


def load_delegate(library: str, options: dict[str, Any] | None = None) -> Delegate:
    return Delegate(library, options)


class Interpreter:
    """`backends` and `limits` are as for a Session. LiteRT's other experimental options change nothing."""

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[object] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: enum.Enum = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
        experimental_compress_quantization_zero_points: bool = False,
        experimental_disable_delegate_node_fusion: bool = False,
        experimental_force_delegate_node_profiling: bool = False,
        *,
        backends: Sequence[str] | None = None,
        limits: Limits | None = None,
    ) -> None:
        source = model_path or model_content
        if not source or (model_path and model_content):
            raise ValueError("give exactly one of `model_path` and `model_content`")
        if num_threads is not None and (not isinstance(num_threads, int) or num_threads < 1):
            raise ValueError(f"num_threads must be an int of at least 1, not {num_threads!r}")
        if experimental_delegates:
            raise ValueError("neurun runs no delegates; pass backends=[...] instead")
        if not isinstance(experimental_op_resolver_type, enum.Enum):
            raise ValueError(f"{experimental_op_resolver_type!r} is not an OpResolverType")
        if backends is None and experimental_op_resolver_type.name == "BUILTIN_REF":
            backends = ["cpu"]
        limits = limits or Limits()
        try:
            self._model = model = _read(ModelFile(*read_model(source), limits=limits))
        except NeurunError as error:
            raise ValueError(str(error)) from error
        importer = partial(_importer, model, limits)
        open_session = partial(Session, backends=backends, threads=num_threads, limits=limits)
        self._workspaces = [Workspace(subgraph, importer, open_session) for subgraph in model.subgraphs]
        self._main = self._workspaces[0]
        self._preserves_all = experimental_preserve_all_tensors
        self.experimental_compress_quantization_zero_points = experimental_compress_quantization_zero_points
        # The subgraph that ran last holds its own variables; `_resting` has those of the others.
        self._active: Workspace | None = None
        self._resting: dict[str, Array] = {}
        self._views: dict[int, weakref.ref[Array]] = {}

    def allocate_tensors(self) -> None:
        """Compile for the present input shapes. Free if they have not changed."""
        if self._views:
            raise _views_are_held()
        self._allocate(self._main)

    def resize_tensor_input(self, input_index: int, tensor_size: ArrayLike, strict: bool = False) -> None:
        """With `strict`, only the dimensions that the model marks with -1 may change.

        An output or intermediate tensor may be resized too, but allocating gives it the shape that is computed.
        """
        self._resize(self._main, input_index, tensor_size, strict)

    def set_tensor(self, tensor_index: int, value: ArrayLike) -> None:
        """Copy `value`, which must have the tensor's dtype and shape."""
        try:
            self._main.write(tensor_index, value)
        except NeurunError as error:
            raise _cannot_set(error) from error

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Array:
        """A copy of any tensor, intermediate ones included, as the last `invoke` left it."""
        workspace = self._workspace(subgraph_index) if subgraph_index else self._main
        if (array := workspace.arrays.get(tensor_index)) is not None:
            return array.copy()
        try:
            return workspace.read(tensor_index).copy()
        except NeurunError as error:
            raise ValueError(str(error)) from error

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        """A function that gives a view of the tensor's memory. Drop each view before the next `invoke`."""
        return partial(self._view, tensor_index)

    def invoke(self) -> None:
        # The smallest models take no longer than a few calls of Python, so this makes as few as it can.
        if self._views or self._active is not self._main:
            self._activate(self._main)
        self._main.run()

    def reset_all_variables(self) -> None:
        """Zero the variable tensors. As in LiteRT, resource variables keep their values."""
        if self._main.is_allocated:
            self._main.reset_variable_tensors()

    def get_input_details(self) -> list[Details]:
        return [self._get_tensor_details(index, 0) for index in self._main.subgraph.inputs]

    def get_output_details(self) -> list[Details]:
        return [self._get_tensor_details(index, 0) for index in self._main.subgraph.outputs]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[Details]:
        workspace = self._workspace(subgraph_index)
        shapes = workspace.computed_shapes()
        return [describe(t, i, shapes.get(i, workspace.shape(i))) for i, t in enumerate(workspace.subgraph.tensors)]

    def num_subgraphs(self) -> int:
        return len(self._workspaces)

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {"inputs": sorted(signature.inputs), "outputs": sorted(signature.outputs)}
            for key, signature in self._model.signatures.items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        """The key may be left out if the model has exactly one signature."""
        keys = list(self._model.signatures)
        if signature_key is None and len(keys) != 1:
            raise ValueError(f"the model has {len(keys)} signatures, {keys}, so one must be named")
        return SignatureRunner(self, keys[0] if signature_key is None else signature_key)

    # These two are private in LiteRT, but tools that list a model's layers call them.

    def _get_tensor_details(self, tensor_index: int, subgraph_index: int = 0) -> Details:
        workspace = self._workspace(subgraph_index)
        return describe(workspace.tensor(tensor_index), int(tensor_index), workspace.shape(tensor_index))

    def _get_ops_details(self) -> list[Details]:
        def dtypes(indices: Sequence[int | None]) -> list[type]:
            return [self._get_tensor_details(index)["dtype"] for index in indices if index is not None]

        return [
            {
                "index": position,
                "op_name": op.name,
                "inputs": np.array([-1 if index is None else index for index in op.inputs], np.int32),
                "outputs": np.array(op.outputs, np.int32),
                "operand_types": dtypes(op.inputs),
                "result_types": dtypes(op.outputs),
            }
            for position, op in enumerate(self._main.subgraph.operators)
        ]

    def _workspace(self, subgraph_index: int) -> Workspace:
        if not 0 <= subgraph_index < len(self._workspaces):
            raise ValueError(f"there is no subgraph {subgraph_index}: the model has {len(self._workspaces)}")
        return self._workspaces[subgraph_index]

    def _resize(self, workspace: Workspace, index: int, size: ArrayLike, strict: bool) -> None:
        if self._views:
            raise _views_are_held()
        sizes = np.array(size, np.int32)
        if sizes.ndim != 1:
            raise ValueError(f"a shape must be a sequence of sizes, not {size!r}")
        shape = tuple(sizes.tolist())
        tensors = workspace.subgraph.tensors
        if not 0 <= index < len(tensors):
            raise RuntimeError(f"there is no tensor {index}: the subgraph has {len(tensors)}")
        if shape == (present := workspace.shape(index)):
            return
        if tensors[index].data is not None and index not in workspace.subgraph.inputs:
            raise RuntimeError(f"tensor {index} is a constant, which cannot be resized")
        signature = tensors[index].signature
        allowed = [-1 if free == -1 else n for free, n in zip(signature, present, strict=False)]
        fits = len(shape) == len(allowed) and all(a in (-1, n) for a, n in zip(allowed, shape, strict=True))
        if min(shape, default=0) < 0 or (strict and not fits):
            raise RuntimeError(f"tensor {index}, of shape {allowed}, cannot be resized to {list(shape)}")
        workspace.resize(index, shape)

    def _allocate(self, workspace: Workspace) -> None:
        if workspace.is_allocated:
            return
        try:
            if self._preserves_all:
                workspace.keep_everything()
            workspace.allocate()
            workspace.reset_variable_tensors()
        except NeurunError as error:
            raise RuntimeError(str(error)) from error

    def _view(self, index: int) -> Array:
        try:
            memory = self._main.writable(index)
        except NeurunError as error:
            raise ValueError(str(error)) from error
        # Slices of an array made on a memoryview keep that array alive, so the reference sees them too.
        view, views = np.asarray(memory.data), self._views
        key = id(view)
        views[key] = weakref.ref(view, lambda _: views.pop(key))
        return view

    def _activate(self, workspace: Workspace) -> None:
        """Before it runs."""
        if self._views:
            raise _views_are_held()
        if not workspace.is_allocated:
            return
        if self._active is not None and self._active is not workspace:
            self._resting |= self._active.resource_variables()
            try:
                workspace.take_state(self._resting)
            except NeurunError as error:
                raise RuntimeError(str(error)) from error
        self._active = workspace


class InterpreterWithCustomOps(Interpreter):
    """Custom operators come from neurun's plugins. Registerers add native kernels to LiteRT, so they are not called.

    An operator that no plugin defines is named when tensors are allocated.
    """

    def __init__(self, custom_op_registerers: Sequence[object] | None = None, **arguments: Any) -> None:
        super().__init__(**arguments)


class SignatureRunner:
    """Call it with the signature's inputs by name, of any shapes that the model takes."""

    def __init__(self, interpreter: Interpreter, signature_key: str) -> None:
        signatures = interpreter._model.signatures
        if signature_key not in signatures:
            raise ValueError(f"there is no signature {signature_key!r}; the model has {list(signatures)}")
        signature = signatures[signature_key]
        self._interpreter, self._workspace = interpreter, interpreter._workspaces[signature.subgraph]
        self._inputs, self._outputs = dict(sorted(signature.inputs.items())), dict(sorted(signature.outputs.items()))

    def __call__(self, **inputs: ArrayLike) -> dict[str, Array]:
        interpreter, workspace = self._interpreter, self._workspace
        if inputs.keys() != self._inputs.keys():
            raise ValueError(f"the signature takes the inputs {list(self._inputs)}, not {list(inputs)}")
        arrays = {self._inputs[name]: np.asarray(value) for name, value in inputs.items()}
        for index, array in arrays.items():
            if array.shape != workspace.shape(index):
                interpreter._resize(workspace, index, array.shape, strict=False)
        interpreter._allocate(workspace)
        try:
            for index, array in arrays.items():
                workspace.write(index, array)
        except NeurunError as error:
            raise _cannot_set(error) from error
        interpreter._activate(workspace)
        workspace.run()
        return {name: interpreter.get_tensor(index, workspace.subgraph.index) for name, index in self._outputs.items()}

    def get_input_details(self) -> dict[str, Details]:
        return self._details(self._inputs)

    def get_output_details(self) -> dict[str, Details]:
        return self._details(self._outputs)

    def _details(self, indices: dict[str, int]) -> dict[str, Details]:
        return {
            name: self._interpreter._get_tensor_details(i, self._workspace.subgraph.index)
            for name, i in indices.items()
        }


def _read(file: ModelFile) -> Model:
    loader = loader_for(file, list(installed().loaders.values()))
    if not isinstance(loader, TfliteLoader):
        raise ModelError(f"the model's format is {loader.name}, not .tflite", "run it with neurun.Session")
    return parse(file.data, file.limits)


def _importer(model: Model, limits: Limits, subgraph: Subgraph) -> Importer:
    subgraphs = tuple(subgraph if other.index == subgraph.index else other for other in model.subgraphs)
    return Importer(model._replace(subgraphs=subgraphs), limits, installed().tflite_operators)


def _cannot_set(error: NeurunError) -> ValueError:
    return ValueError(f"Cannot set tensor: {error}")


def _views_are_held() -> RuntimeError:
    return RuntimeError("a view from tensor(i)() is still held; keep the function tensor(i) instead, or copy the view")
