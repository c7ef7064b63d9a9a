"""One subgraph as the Interpreter shows it: tensors by index that keep their contents between runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from neurun import Graph, Session
from neurun.errors import InputError, Invalid, NeurunError
from neurun.plugin import Array, Shape
from neurun_tflite.importer import Importer
from neurun_tflite.records import Subgraph, Tensor
from neurun_tflite.tensors import contents_of

OpenSession = Callable[..., Session]
ImporterFor = Callable[[Subgraph], Importer]
"""Gives an importer of the model in which this subgraph replaces the one with its index."""


class Workspace:
    """Only inputs and outputs have memory at first.

    Another tensor that is asked for is found by repeating the last run, and is an output from then on.
    """

    def __init__(self, subgraph: Subgraph, importer: ImporterFor, open_session: OpenSession) -> None:
        self.subgraph = subgraph
        self._importer_for, self._open_session = importer, open_session
        self._shapes = {i: self.subgraph.tensors[i].shape for i in self.subgraph.inputs}
        self._fed_states = [i for i in self._shapes if self.subgraph.tensors[i].is_variable]
        self._kept = [i for i in dict.fromkeys(self.subgraph.outputs) if i not in self._shapes] + self._fed_states
        # What the caller has resized computed tensors to. As in LiteRT, that lasts only until the next allocation.
        self._announced: dict[int, Shape] = {}
        self.arrays: dict[int, Array] = {}
        self._replayed: dict[int, Array] = {}
        # What the last run read from the inputs that have been written since. Bytes are the quickest copy to make.
        self._overwritten: dict[int, bytes] = {}
        self._carried_state: dict[str, Array] = {}
        self.is_allocated = self.has_run = False
        self._call: Callable[[], object] = self._bind_and_call

    @cached_property
    def _importer(self) -> Importer:
        return self._importer_for(self.subgraph)

    @cached_property
    def graph(self) -> Graph:
        outputs = {self.subgraph.names[index]: index for index in self.subgraph.outputs}
        return self._importer.graph(self.subgraph.index, outputs)

    @cached_property
    def session(self) -> Session:
        # Open shapes make each operator see what it is given, as in LiteRT, with no help for batches.
        session = self._open_session(self.graph, shapes=dict.fromkeys(self.graph.input_names))
        session.state.update(self._carried_state)
        return session

    def tensor(self, index: int) -> Tensor:
        if not 0 <= index < len(self.subgraph.tensors):
            raise ValueError(f"there is no tensor {index}: the subgraph has {len(self.subgraph.tensors)}")
        return self.subgraph.tensors[index]

    def shape(self, index: int) -> Shape:
        if index in self._shapes:
            return self._shapes[index]
        if index in self._announced:
            return self._announced[index]
        return self.arrays[index].shape if index in self.arrays else self.subgraph.tensors[index].shape

    def computed_shapes(self) -> dict[int, Shape]:
        """Those of the intermediate tensors, where resizing has made the file's wrong."""
        if not (self.is_allocated and self._is_resized):
            return {}
        with Session(self.graph, ["cpu"], shapes=dict.fromkeys(self.graph.input_names)) as session:
            shapes = self._prepare(session, self._computed)
        return {index: shape for index, shape in shapes.items() if shape is not None}

    def resize(self, index: int, shape: Shape) -> None:
        if index in self._shapes:
            self._shapes[index] = shape
            self.arrays.pop(index, None)
        elif self.subgraph.tensors[index].is_variable:
            self._resize_variable(index, shape)
        else:
            self._announced[index] = shape
        self.is_allocated = self.has_run = False

    def _resize_variable(self, index: int, shape: Shape) -> None:
        """Programs do this to give an LSTM another batch size. The graph holds the shape, so it is imported again."""
        tensors = list(self.subgraph.tensors)
        tensors[index] = tensors[index]._replace(shape=shape, signature=shape)
        self.subgraph = replace(self.subgraph, tensors=tuple(tensors))
        if "session" in vars(self):
            self._carried_state = self.resource_variables()
        for cached in ("_importer", "graph", "session"):
            vars(self).pop(cached, None)

    def keep_everything(self) -> None:
        self._kept = list(dict.fromkeys([*self._kept, *self._computed]))

    def allocate(self) -> None:
        tensors, names = self.graph.tensors, self.subgraph.names
        self._announced.clear()
        try:
            shapes = self._prepare(self.session, self._kept)
        except Invalid:
            # Programs allocate before they resize, and not every model can take the 1 that stands for a free size.
            if self._is_resized or all(value.type.is_concrete for value in self.graph.inputs):
                raise
            shapes = dict.fromkeys(self._kept)
        for index, shape in (shapes | self._shapes).items():
            if index not in self._shapes or index not in self.arrays:
                self.arrays[index] = np.zeros(
                    self.shape(index) if shape is None else shape, tensors[names[index]].dtype
                )
        self._call, self.is_allocated = self._bind_and_call, True

    def run(self) -> None:
        """It raises what `Interpreter.invoke` does."""
        if not self.is_allocated:
            raise RuntimeError("the model is not ready to be invoked; call allocate_tensors() first")
        self._overwritten, self._replayed, self.has_run = {}, {}, False
        try:
            self._call()
        except NeurunError as error:
            raise RuntimeError(str(error)) from error
        self.has_run = True

    def read(self, index: int) -> Array:
        """The tensor's own memory, or a read-only copy of a variable."""
        if index in self.arrays:
            return self.arrays[index]
        tensor = self.tensor(index)
        if tensor.data is not None and index not in self._shapes:
            return _read_only(contents_of(tensor, self._importer.limits))
        if not self.is_allocated:
            raise InputError(f"tensor {index} has no data yet", "call allocate_tensors() first")
        if (variable := self._variables.get(index)) is not None:
            return _read_only(self.session.state[variable])
        if index not in self._computed:
            raise InputError(f"tensor {index} ({tensor.name!r}) holds no data")
        if not self.has_run:
            raise InputError(f"tensor {index} has no data yet", "call invoke() first")
        if index not in self._replayed:
            # A program that asks for a second tensor probably wants many, and each choice needs compiling.
            self._replayed = self._replay(self._computed if self._replayed else [*self._kept, index])
        self._kept.append(index)
        self.arrays[index], self._call = self._replayed[index], self._bind_and_call
        return self.arrays[index]

    def writable(self, index: int) -> Array:
        """Like `read`, for a caller who may change what it gets."""
        array = self.read(index)
        if self.has_run and index in self._shapes and index not in self._overwritten:
            self._overwritten[index] = array.tobytes()
        return array

    def write(self, index: int, value: ArrayLike) -> None:
        """Called for every input of every run, so the usual case makes no further calls."""
        value, array = np.asarray(value), self.arrays.get(index)
        if array is None or value.dtype is not array.dtype or value.shape != array.shape:
            self._check_writing(index, value)
            if array is None:
                self._change_state({self._variables[index]: value})
                return
        if self.has_run and index not in self._overwritten:
            self._overwritten[index] = array.tobytes()
        array[...] = value

    def _check_writing(self, index: int, value: Array) -> None:
        if index not in self.arrays and not (self.is_allocated and index in self._variables):
            remedy = "only inputs, outputs and variables can be set" if self.is_allocated else "call allocate_tensors()"
            raise InputError(f"tensor {index} ({self.tensor(index).name!r}) has no memory", remedy)
        array = self.read(index)
        if value.shape != array.shape or value.dtype.name != array.dtype.name:
            raise InputError(
                f"tensor {index} ({self.tensor(index).name!r}) is {array.dtype}{list(array.shape)}, "
                f"but got {value.dtype}{list(value.shape)}",
                "convert the array with astype()" if value.shape == array.shape else "see resize_tensor_input()",
            )

    def reset_variable_tensors(self) -> None:
        initial = {state.value.name: state.initial for state in self.graph.states}
        self._change_state({name: initial[name] for name in self._variables.values()})

    def resource_variables(self) -> dict[str, Array]:
        return {name: array for name, array in self.session.state.items() if name not in self._variables.values()}

    def take_state(self, state: Mapping[str, Array]) -> None:
        """Go on from the variables that another subgraph has left."""
        self._change_state({name: array for name, array in state.items() if name in self.session.state})

    def _change_state(self, values: Mapping[str, Array]) -> None:
        if values:
            self.session.state.update(values)
            self.has_run = False

    @property
    def _is_resized(self) -> bool:
        return any(self.subgraph.tensors[index].shape != shape for index, shape in self._shapes.items())

    @cached_property
    def _computed(self) -> list[int]:
        written = (index for operator in self.subgraph.operators for index in operator.outputs)
        return [index for index in written if self.subgraph.names[index] in self.graph.tensors]

    @cached_property
    def _variables(self) -> dict[int, str]:
        """The states that are variable tensors."""
        names = {i: self.subgraph.variable_name(i) for i, t in enumerate(self.subgraph.tensors) if t.is_variable}
        return {index: name for index, name in names.items() if name in self.session.state}

    def _names(self, indices: Iterable[int]) -> list[str]:
        return list(map(self.subgraph.final_name, indices))

    def _prepare(self, session: Session, outputs: list[int]) -> dict[int, Shape | None]:
        shapes = session.prepare(list(self._shapes.values()), outputs=self._names(outputs))
        return dict(zip(outputs, shapes.values(), strict=True))

    def _inputs(self) -> list[Array]:
        return [self.arrays[index] for index in self._shapes]

    def _compute(self, inputs: list[Array], outputs: list[int]) -> dict[int, Array]:
        return dict(zip(outputs, self.session.run(inputs, outputs=self._names(outputs)).values(), strict=True))

    def _bind_and_call(self) -> None:
        states_vary = not all(state.value.type.is_concrete for state in self.graph.states)
        if self._fed_states or states_vary or None in self._prepare(self.session, self._kept).values():
            self._call = self._replace_arrays
        else:
            targets = [self.arrays[index] for index in self._kept]
            self._call = self.session.bind(self._inputs(), targets, outputs=self._names(self._kept))
        self._call()

    def _replace_arrays(self) -> None:
        self._overwritten = {index: self.arrays[index].tobytes() for index in self._fed_states}
        self.arrays.update(self._compute(self._inputs(), self._kept))

    def _replay(self, outputs: list[int]) -> dict[int, Array]:
        state = self.session.state
        state.update(state.previous())
        return self._compute(list(map(self._as_last_read, self._shapes)), outputs)

    def _as_last_read(self, index: int) -> Array:
        array = self.arrays[index]
        if index not in self._overwritten:
            return array
        return np.frombuffer(self._overwritten[index], array.dtype).reshape(self._shapes[index])


def _read_only(array: Array) -> Array:
    array.flags.writeable = False
    return array
