"""Control flow. The core resolves it, so no backend has to."""

from __future__ import annotations

from pydantic import Field

from neurun.errors import Invalid
from neurun.ir.graph import Graph
from neurun.ir.operation import Composite, Results
from neurun.ir.types import Array, TensorType
from neurun.ir.value import Value

# A loop whose trip count is known unrolls, up to this many of its nodes.
_UNROLLED_NODES = 8192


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
        return _Iteration(**self.__dict__).apply(*self.condition.apply(*carried), *carried)


class _Iteration(Loop):
    def expand(self, condition: Value, *carried: Value) -> Results:
        if condition.data is None or self.unrolled > _UNROLLED_NODES:
            return HostLoop(**self.__dict__).apply(*carried)
        if not truth(condition.data):
            return carried
        unrolled = self.unrolled + len(self.body.nodes) + len(self.condition.nodes) + 1
        return While(condition=self.condition, body=self.body, unrolled=unrolled).apply(*self.body.apply(*carried))


class HostLoop(Loop):
    """A While that did not unroll. The plan splits at it, and the runtime drives it."""
