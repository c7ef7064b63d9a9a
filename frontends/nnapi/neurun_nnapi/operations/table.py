"""The table of operations, and the step from an operand list to a call of the function that lowers it."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

from neurun import ElementType, NeurunError, Value
from neurun.errors import Invalid
from neurun.plugin import Results, defer
from neurun.recipes.basic import convert, reshape
from neurun_nnapi.codes import OperationCode, OperationCodeEx
from neurun_nnapi.operands import Operand
from neurun_nnapi.operations.kinds import SAME
from neurun_nnapi.operations.signature import Codes, Form, Position, Signature, Slot, describe, match

Code = OperationCode | OperationCodeEx
Lowering = TypeVar("Lowering", bound=Callable[..., Results])
Check = Callable[[Sequence[Operand], Sequence[Operand]], None]

OPERATIONS: dict[Code, Definition] = {}

_FLOAT32 = ElementType("float32")


def operation(
    code: Code, types: Codes, *outputs: Slot, check: Check | None = None, arithmetic: bool = True
) -> Callable[[Lowering], Lowering]:
    """Registers a function from an operation's inputs to its results. Its annotations come from `kinds`.

    Each of `outputs` is one form of the output list; by default there is one output, of the operation's type.
    Inputs from a parameter with a default on may be left out. The keywords `output` and `outputs` receive the
    declared element types, to which the results are converted in any case, and `name` the node's name.
    With `arithmetic`, float16 tensors arrive as float32.
    """

    def register(lower: Lowering) -> Lowering:
        OPERATIONS[code] = Definition(code, types, lower, outputs or (SAME,), check, arithmetic)
        return lower

    return register


@dataclass(frozen=True)
class Definition:
    code: Code
    types: Codes
    lower: Callable[..., Results]
    outputs: Sequence[Slot]
    check: Check | None
    arithmetic: bool

    @cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        return dict(inspect.signature(self.lower).parameters)

    @cached_property
    def input_forms(self) -> list[Form]:
        choices: list[Form] = []
        lengths = []
        for name, parameter in self.parameters.items():
            if parameter.kind is parameter.KEYWORD_ONLY:
                continue
            slots = parameter.annotation.__metadata__
            if parameter.default is not parameter.empty:
                lengths.append(len(choices))
                slots = map(_omittable, slots)
            choices.append([(name, slot) for slot in slots])
        return [form for length in (*lengths, len(choices)) for form in itertools.product(*choices[:length])]

    def bind(self, number: int, inputs: Sequence[Operand], outputs: Sequence[Operand]) -> Step:
        try:
            signature = match(self.types, self.input_forms, [[("", slot)] for slot in self.outputs], inputs, outputs)
            if self.check:
                self.check(inputs, outputs)
        except NeurunError as error:
            error.locate(self.code.name)
            raise
        return Step(f"{self.code.name}:{number}", self, signature, inputs, outputs)


def _omittable(slot: Slot) -> Slot:
    """A lone operand with a default may also be listed without a value."""
    return replace(slot, expected=(replace(slot.expected[0], optional=True),)) if len(slot.expected) == 1 else slot


@dataclass(frozen=True, eq=False)
class Step:
    """One operation of a model."""

    name: str
    definition: Definition
    signature: Signature
    inputs: Sequence[Operand]
    outputs: Sequence[Operand]

    def apply(self, arguments: Sequence[Any], name: str) -> tuple[Value, ...]:
        """Each argument is a Value, a referenced model, or None for an omitted operand."""
        for place, (position, argument) in enumerate(zip(self.signature.inputs, arguments, strict=True)):
            if argument is None and not position.expected.optional:
                raise Invalid(f"{self.definition.code.name}: {self._input(place)} has no value")

        def lower(*concrete: Value | None) -> Results:
            return self._lower([value or argument for value, argument in zip(concrete, arguments, strict=True)], name)

        values = [argument if isinstance(argument, Value) else None for argument in arguments]
        declared = [operand.type.tensor_type for operand in self.outputs]
        return defer(self.definition.code.name, lower, values, declared, name)

    def _input(self, place: int) -> str:
        return describe("input", place, self.signature.inputs[place], self.inputs[place])

    def _lower(self, arguments: Sequence[Any], name: str) -> Results:
        keywords = dict(self._read(arguments))
        elements = [self._computed_in(operand.type.tensor_type.element) for operand in self.outputs]
        offered = {"output": elements[0], "outputs": elements, "name": name}
        keywords |= {key: value for key, value in offered.items() if key in self.definition.parameters}
        results = self.definition.lower(**keywords)
        results = [results] if isinstance(results, Value) else results
        if len(results) != len(self.outputs):
            raise Invalid(f"the operands call for {len(results)} outputs, got {len(self.outputs)}")
        return [self._conform(place, result) for place, result in enumerate(results)]

    def _computed_in(self, element: ElementType) -> ElementType:
        return _FLOAT32 if self.definition.arithmetic and element.dtype == "float16" else element

    def _read(self, arguments: Sequence[Any]) -> Iterator[tuple[str, Any]]:
        positions = self.signature.inputs
        for name, group in itertools.groupby(range(len(positions)), lambda place: positions[place].name):
            places = list(group)
            values = [self._prepared(place, positions[place], arguments[place]) for place in places]
            if not any(values) and self.definition.parameters[name].default is not inspect.Parameter.empty:
                continue
            try:
                yield name, positions[places[0]].slot.read(*values)
            except NeurunError as error:
                error.locate(self._input(places[0]))
                raise

    def _prepared(self, place: int, position: Position, argument: Any) -> Any:
        if argument is None or not self.inputs[place].type.is_tensor:
            return argument
        if fault := position.expected.rank_fault(argument.rank):
            raise Invalid(f"{self._input(place)} {fault}")
        return convert(argument, self._computed_in(argument.element))

    def _conform(self, place: int, result: Value) -> Value:
        """`result` as the output operand declares it, which can be checked only once its shape is known."""
        operand = self.outputs[place]
        if result.data is None and not (result.producer is None or result.producer.inferred):
            check = partial(self._as_declared, place)
            return defer(self.definition.code.name, check, [result], [operand.type.tensor_type])[0]
        return self._as_declared(place, result)

    def _as_declared(self, place: int, result: Value) -> Value:
        operand = self.outputs[place]
        if operand.type.is_tensor and not result.rank:
            result = reshape(result, [1])
        if not operand.type.admits(result.shape):
            output = describe("output", place, self.signature.outputs[place], operand)
            raise Invalid(f"{output} is declared as {operand.type}, but has the shape {list(result.shape)}")
        return convert(result, operand.type.tensor_type.element)
