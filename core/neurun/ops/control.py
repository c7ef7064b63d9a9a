"""Control flow. The core resolves it, unless a backend takes it whole as a region."""

from __future__ import annotations

from pydantic import Field

from neurun.errors import Invalid
from neurun.ir.graph import Graph
from neurun.ir.operation import Composite, Operation, Results
from neurun.ir.types import Array, TensorType
from neurun.ir.value import Value


def truth(condition: Array) -> bool:
    if condition.dtype != bool or condition.size != 1:
        raise Invalid(f"a condition must be one bool, got {condition.dtype}{list(condition.shape)}")
    return bool(condition.item())


class If(Composite):
    """Inputs: the condition, then the branches' inputs. The branches may give different shapes."""

    then: Graph
    otherwise: Graph

    def declare(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        first, second = ([value.type for value in branch.outputs] for branch in (self.then, self.otherwise))
        if [a.dtype for a in first] != [b.dtype for b in second]:
            raise Invalid(f"the branches of an If give different types: {first} and {second}")
        return tuple(a if a == b else TensorType(a.element, None) for a, b in zip(first, second, strict=True))

    def expand(self, condition: Value, *inputs: Value) -> Results:
        return (self.then if truth(condition.known()) else self.otherwise).apply(*inputs)


class Loop(Composite):
    """Both graphs take the carried values. The body gives the next ones, whose shapes may differ."""

    condition: Graph
    body: Graph
    unrolled: int = Field(default=0, repr=False)

    def declare(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return tuple(value.type for value in self.body.outputs)


class While(Loop):
    """Applies `body` to the inputs for as long as `condition` holds of them. Their shapes may change."""

    def expand(self, *carried: Value) -> Results:
        given, returned = ([value.dtype for value in values] for values in (carried, self.body.outputs))
        if given != returned or len(self.condition.outputs) != 1:
            raise Invalid(f"a While that carries {given} needs one condition and a body that gives the same types")
        return Iteration(**self.__dict__).apply(*self.condition.apply(*carried), *carried)


class Iteration(Loop):
    """A While whose first input is its condition's verdict on the others. The compiler decides how it runs."""


def _require_inputs(graph: Graph, inputs: tuple[TensorType, ...]) -> None:
    if tuple(value.type for value in graph.inputs) != inputs:
        raise Invalid(f"the region takes {[value.type for value in graph.inputs]}, not {list(inputs)}")


def _require_verdict(type: TensorType) -> None:
    if type.dtype != bool or type.size != 1:
        raise Invalid(f"a condition must be one bool, got {type}")


class IfRegion(Operation):
    """An If whose branches are validated, and give equal types. Inputs: the condition, then the branches' inputs."""

    then: Graph
    otherwise: Graph

    def infer(self, condition: TensorType, *inputs: TensorType) -> tuple[TensorType, ...]:
        _require_verdict(condition)
        for branch in (self.then, self.otherwise):
            _require_inputs(branch, inputs)
        first, second = (tuple(value.type for value in branch.outputs) for branch in (self.then, self.otherwise))
        if first != second:
            raise Invalid(f"the branches give different types: {list(first)} and {list(second)}")
        return first


class WhileRegion(Operation):
    """A While whose graphs are validated, and in which no shape changes.

    Both graphs take all the inputs. The body gives the next values of the first few, whose last values are the
    results. A backend passes `seconds` to `check_loop_time` now and then; it is None for a loop that is sure to end.
    """

    condition: Graph
    body: Graph
    seconds: float | None

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        for graph in (self.condition, self.body):
            _require_inputs(graph, inputs)
        _require_verdict(self.condition.outputs[0].type)
        carried = inputs[: len(self.body.outputs)]
        if tuple(value.type for value in self.body.outputs) != carried:
            raise Invalid(f"the body changes the types {list(carried)}")
        return carried
