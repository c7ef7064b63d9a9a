"""A loop over the steps of a sequence, as in a recurrent layer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from neurun import ops
from neurun.errors import Invalid, Unsupported
from neurun.ir.graph import Graph, nodes_between
from neurun.ir.operation import Composite, Results, defer
from neurun.ir.types import TensorType
from neurun.ir.value import Call, Value, constant
from neurun.ops.size_tensor import number_tensor
from neurun.recipes.basic import binary, reshape
from neurun.recipes.shapes import full, stack, unstack


class CountedLoop(NamedTuple):
    """It `carried` a counter and the sequences that it fills, from their `initial` values, while `verdict` holds.

    `updated` are their next values, then those of the scan's states.
    """

    carried: list[Value]
    initial: list[Value]
    verdict: Value
    updated: list[Value]


class Scan(Composite):
    """Inputs: the first `states`, some `sequences` whose axis 0 is time, and whatever else `body` reads.

    The body takes the same with one step of each sequence, and gives the next states, then a step of each resulting
    sequence. Results: the last states, then those sequences. With `reverse`, time runs from the end.
    """

    body: Graph
    states: int
    sequences: int
    reverse: bool = False

    def declare(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        sequence, types = inputs[self.states], [value.type for value in self.body.outputs]
        items = [
            TensorType(item.element, (*sequence.shape[:1], *item.shape) if item.ranked and sequence.ranked else None)
            for item in types[self.states :]
        ]
        return *types[: self.states], *items

    def steps(self, inputs: Sequence[Value]) -> int:
        lengths = [x.shape[x.type.axis(0)] for x in inputs[self.states : self.states + self.sequences]]
        if any(length != lengths[0] for length in lengths):
            raise Invalid(f"the scanned sequences have unlike lengths, {lengths}")
        return lengths[0]

    def expand(self, *inputs: Value) -> Results:
        """Unrolled."""
        states, end, direction = inputs[: self.states], self.states + self.sequences, -1 if self.reverse else 1
        if not self.steps(inputs) and len(self.body.outputs) > self.states:
            raise Unsupported("a Scan of no steps cannot tell the shapes of its outputs")
        steps = []
        for items in list(zip(*(unstack(x, 0) for x in inputs[self.states : end]), strict=True))[::direction]:
            results = self.body.apply(*states, *items, *inputs[end:])
            states = results[: self.states]
            steps.append(results[self.states :])
        declared = self.declare(*(value.type for value in inputs))[self.states :]
        columns = zip(zip(*steps[::direction], strict=True), declared, strict=False)
        return [*states, *(defer("Collect", lambda *xs: stack(xs, 0), items, [type])[0] for items, type in columns)]

    def as_loop(
        self, inputs: Sequence[Value], step: Callable[[Sequence[Value]], Sequence[Value] | None]
    ) -> CountedLoop | None:
        """`step` applies the body. None if that fails, or if a state changes its shape."""
        steps, end, time = self.steps(inputs), self.states + self.sequences, Value(TensorType("int64", ()))
        results = step(
            [*inputs[: self.states], *(ops.Gather()(x, time) for x in inputs[self.states : end]), *inputs[end:]]
        )
        if results is None or any(a.type != b.type for a, b in zip(results[: self.states], inputs, strict=False)):
            return None
        items = results[self.states :]
        empty = [full((steps, *item.shape), constant(0, item.element)) for item in items]
        lists = [Value(value.type) for value in empty]
        filled = [ops.ScatterND()(rows, reshape(time, (1,)), item) for rows, item in zip(lists, items, strict=True)]
        return CountedLoop(
            carried=[time, *lists],
            initial=[number_tensor(steps - 1 if self.reverse else 0, "int64"), *empty],
            verdict=binary("greater_equal", time, 0) if self.reverse else binary("less", time, steps),
            updated=[time + (-1 if self.reverse else 1), *filled, *results[: self.states]],
        )


def scan(
    step: Callable[..., Sequence[Value]], states: Sequence[Value], sequences: Sequence[Value], reverse: bool = False
) -> tuple[Value, ...]:
    """A Scan whose body is `step(*states, *items)`. What that computes without them is done once, before the loop."""
    fed = [*(Value(x.type) for x in states), *(Value(x.type.with_shape(*x.shape[1:])) for x in sequences)]
    start = Call(ops.Select(), (), (), None, False).serial
    results, inside = step(*fed), set(fed)
    earlier = _Earlier(start)
    captured: dict[Value, None] = {}
    for node in nodes_between(earlier, results):
        if not inside.isdisjoint(node.inputs):
            captured.update((x, None) for x in node.inputs if x not in inside and x.data is None)
            inside.update(node.outputs)
    captured.update((x, None) for x in results if x not in inside and x.data is None)
    op = Scan(body=Graph([*fed, *captured], results), states=len(states), sequences=len(sequences), reverse=reverse)
    return op.apply(*states, *sequences, *captured)


@dataclass
class _Earlier:
    """Holds the placeholders, and the values that were made before the call with this serial number."""

    serial: int

    def __contains__(self, value: object) -> bool:
        return isinstance(value, Value) and (value.producer is None or value.producer.serial < self.serial)
