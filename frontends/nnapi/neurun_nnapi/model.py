"""Building a model from operands and operations."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from neurun import Graph, NeurunError
from neurun.errors import Invalid
from neurun.plugin import UnsupportedNodes
from neurun_nnapi.codes import OperandCode, OperationCode, OperationCodeEx
from neurun_nnapi.device import Device, backend_names
from neurun_nnapi.errors import bad_data, bad_state, check_index, coded, member
from neurun_nnapi.memory import Memory
from neurun_nnapi.network import Network
from neurun_nnapi.operands import Operand, OperandType, operand_bytes
from neurun_nnapi.operations import OPERATIONS
from neurun_nnapi.operations.table import Code, Step


class Model:
    """Operands are numbered from 0 in the order they are added. Operations may be added in any order."""

    def __init__(self) -> None:
        self._types: list[OperandType] = []
        self._values: dict[int, bytes | memoryview | Network | None] = {}
        self._steps: list[Step] = []
        self._inputs: Sequence[int] = ()
        self._outputs: Sequence[int] = ()
        self._closed = self._is_relaxed = False
        self._network: Network | None = None

    def add_operand(
        self, code: OperandCode, dimensions: Sequence[int] = (), scale: float = 0.0, zero_point: int = 0
    ) -> int:
        """The new operand's index. A dimension of 0 is unknown, and so is the rank of a tensor without any."""
        self._require_open()
        self._types.append(OperandType(code, tuple(dimensions), scale, zero_point))
        return len(self._types) - 1

    def add_constant(self, code: OperandCode, value: Any, scale: float = 0.0, zero_point: int = 0) -> int:
        """`add_operand` with the shape of `value`, and `set_operand_value`."""
        operand_bytes(OperandType(code, np.shape(value), scale, zero_point), value)
        index = self.add_operand(code, np.shape(value), scale, zero_point)
        self.set_operand_value(index, value)
        return index

    def set_operand_value(self, index: int, value: Any) -> None:
        """Copies an array, bytes, a number or a list. None marks an optional operand as omitted."""
        type = self._changing(index)
        try:
            data = None if value is None else operand_bytes(type, value)
        except NeurunError as error:
            error.locate(f"operand {index}")
            raise
        self._set_constant(index, data)

    def set_operand_value_from_memory(
        self, index: int, memory: Memory, offset: int = 0, length: int | None = None
    ) -> None:
        """The bytes are copied when the model is finished."""
        type = self._changing(index)
        self._set_constant(index, memory.region(offset, type.nbytes if length is None else length))

    def _set_constant(self, index: int, data: bytes | memoryview | None) -> None:
        type = self._types[index]
        # A tensor without dimensions passes as one element, which is how nnfw's callers write one.
        if data is not None and (type.code is OperandCode.MODEL or len(data) != type.nbytes or not data):
            remedy = f"give {type.nbytes} bytes" if type.is_specified else "specify its dimensions"
            raise bad_data(f"operand {index} is {type} and cannot take a value of {len(data)} bytes", remedy)
        self._settle(index, data)

    def set_operand_value_from_model(self, index: int, model: Model) -> None:
        self._require_open()
        network = model.network
        if (type := self._changing(index)).code is not OperandCode.MODEL:
            raise bad_data(f"operand {index} is {type} and cannot refer to a model")
        self._settle(index, network)

    def _settle(self, index: int, value: bytes | memoryview | Network | None) -> None:
        if index in self._inputs or index in self._outputs:
            raise bad_data(f"operand {index} is an input or output of the model and cannot have a value")
        self._values[index] = value

    def set_operand_symm_per_channel_quant_params(self, index: int, channel_dim: int, scales: Iterable[float]) -> None:
        type, scales = self._changing(index), tuple(scales)
        if not scales:
            raise bad_data(f"operand {index} needs a scale for each channel")
        self._types[index] = replace(type, channel_scales=scales, channel_dim=channel_dim)

    def add_operation(self, code: Code | int, inputs: Sequence[int], outputs: Sequence[int]) -> None:
        self._require_open()
        self._add(code if isinstance(code, OperationCodeEx) else member(OperationCode, code), inputs, outputs)

    def add_operation_ex(self, code: OperationCodeEx | int, inputs: Sequence[int], outputs: Sequence[int]) -> None:
        self._require_open()
        self._add(member(OperationCodeEx, code), inputs, outputs)

    def _add(self, code: Code, inputs: Sequence[int], outputs: Sequence[int]) -> None:
        given, made = self._operands(inputs, f"{code.name}: input"), self._operands(outputs, f"{code.name}: output")
        self._steps.append(OPERATIONS[code].bind(len(self._steps), given, made))

    def identify_inputs_and_outputs(self, inputs: Sequence[int], outputs: Sequence[int]) -> None:
        self._require_open()
        taken = {*self._values, *self._inputs, *self._outputs}
        for number, type, _ in (*self._operands(inputs, "input"), *self._operands(outputs, "output")):
            if number in taken or type.code is OperandCode.MODEL:
                raise bad_data(f"operand {number} is a constant, a model, or already an input or output")
            taken.add(number)
        self._inputs, self._outputs = tuple(inputs), tuple(outputs)

    def relax_computation_float32_to_float16(self, allow: bool = True) -> None:
        """Its compilations then take `precision="float16"`, unless they are given another."""
        self._require_open()
        self._is_relaxed = bool(allow)

    def finish(self) -> None:
        """Checks the model as a whole. Whether it passes or not, it can no longer change."""
        self._require_open()
        self._closed = True
        if not self._steps or not self._outputs:
            raise bad_data("a model needs operations and outputs", remedy="add them, and identify inputs and outputs")
        steps = [replace(step, inputs=self._now(step.inputs), outputs=self._now(step.outputs)) for step in self._steps]
        settled = [Operand(number, self._types[number], self._contents(number)) for number in self._values]
        network = Network(steps, settled, self._operands(self._inputs), self._operands(self._outputs), self._is_relaxed)
        try:
            network.graph()
        except NeurunError as error:
            raise coded(error) from None
        self._network, self._values = network, {}

    @property
    def network(self) -> Network:
        if self._network is None:
            raise bad_state("the model is invalid" if self._closed else "the model is not finished")
        return self._network

    @property
    def graph(self) -> Graph:
        """The finished model for `neurun.Session`. Tensors are named `operand_N`; bool inputs are uint8."""
        return self.network.graph()

    def supported_operations(self, devices: Sequence[Device | str]) -> list[bool]:
        """For each operation in the order added, whether the devices can run it without others.

        What is compiled only once an execution gives its shapes or parameters counts as supported.
        """
        declined = set()
        try:
            self.network.session(backends=backend_names(devices)).close()
        except UnsupportedNodes as error:
            declined = {re.split("[/#]", node.name)[0] for node in error.refusals}
        except Invalid:
            pass  # Compiling reports that, unless an execution omits the operands that do not fit.
        except NeurunError as error:
            raise coded(error) from error
        return [step.name not in declined for step in self.network.steps]

    def _contents(self, number: int) -> Any:
        type, value = self._types[number], self._values[number]
        if value is None or isinstance(value, Network):
            return value
        array = np.frombuffer(bytes(value), type.input_dtype)
        return array.astype(type.dtype, copy=False).reshape(type.dimensions or (1,) * type.is_tensor)

    def _operands(self, indices: Sequence[int], role: str = "") -> list[Operand]:
        operands = []
        for place, index in enumerate(indices):
            if not 0 <= index < len(self._types):
                raise bad_data(f"{role} {place} is operand {index}, but the model has {len(self._types)} operands")
            value = self._values.get(index)
            operands.append(Operand(index, self._types[index], value if isinstance(value, Network) else None))
        return operands

    def _now(self, operands: Sequence[Operand]) -> list[Operand]:
        """Scales per channel may have been set since the operation was added."""
        return self._operands([operand.number for operand in operands])

    def _changing(self, index: int) -> OperandType:
        self._require_open()
        check_index(index, len(self._types), "operand")
        return self._types[index]

    def _require_open(self) -> None:
        if self._closed:
            raise bad_state("the model is finished and cannot change")
