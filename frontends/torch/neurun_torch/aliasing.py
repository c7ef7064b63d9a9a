"""In-place operators on values that never change: a write makes a new value, and views are then taken anew."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from neurun import Value, ops
from neurun.recipes import shapes
from neurun.recipes.basic import reshape
from neurun_torch.calls import Call

Emit = Callable[[Call], tuple[Value, ...]]


class Variable:
    """What a PyTorch tensor holds now. A view has a `base`, and the call that takes it from that."""

    def __init__(self, value: Value, base: Variable | None = None, view: Call | None = None) -> None:
        self._value, self._base, self._view = value, base, view
        self.root: Variable = base.root if base else self
        # The number of writes to the root that `_value` reflects.
        self.writes: int = self.root.writes if base else 0

    def read(self, emit: Emit) -> Value:
        if self._base and self._view and self.writes != self.root.writes:
            (self._value,), self.writes = emit(self._view.on(self._base.read(emit))), self.root.writes
        return self._value

    def write(self, value: Value, emit: Emit) -> None:
        if self._base and self._view:
            view, old = self._view, self._base.read(emit)
            lower = partial(write_through, view.lower)
            call = Call(f"write to {view.label}", lower, [old, value, *view.arguments[1:]], view.keywords, [old.type])
            self._base.write(emit(call)[0], emit)
        else:
            self.writes += 1
        self._value, self.writes = value, self.root.writes


def write_through(view: Callable[..., Any], base: Value, update: Value, *arguments: Any, **keywords: Any) -> Value:
    """`base` with `update` in the place of `view(base, ...)`."""
    seen = view(base, *arguments, **keywords)
    steps = []
    while seen is not base and seen.producer:
        steps.append(seen.producer.op)
        seen = seen.producer.inputs[0]
    match [step for step in steps if not isinstance(step, ops.Reshape)]:
        case []:
            return reshape(update, base.shape)
        case [ops.Slice(start=start, size=size, step=step) as cut] if cut is steps[-1] and set(step) == {1}:
            return _paste(base, reshape(update, size), start)
    # Any other view is applied to the elements' positions, which tells where each part of the update goes.
    count = math.prod(update.shape)
    places = view(reshape(shapes.arange(base.type.size, "int64"), base.shape), *arguments, **keywords)
    flat = ops.ScatterND()(reshape(base, (base.type.size,)), reshape(places, (count, 1)), reshape(update, (count,)))
    return reshape(flat, base.shape)


def _paste(base: Value, update: Value, start: tuple[int, ...]) -> Value:
    """Only a slice of one axis comes here."""
    for axis, (first, size, extent) in enumerate(zip(start, update.shape, base.shape, strict=True)):
        if not shapes.Pick(first, size).is_all_of(extent):
            before, after = (shapes.slice_axes(base, {axis: cut}) for cut in (slice(first), slice(first + size, None)))
            return shapes.concat([part for part in (before, update, after) if part.shape[axis]] or [base], axis)
    return update
