"""Joining a kernel's own last step with the elementwise nodes fused after it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from neurun.formulas.expression import Expr, Formula, const, operand
from neurun.plugin import Array, DType, Group, Shape, Value
from neurun_acl_neon.codegen.builder import size_of
from neurun_acl_neon.kernels.epilogue import Access, Epilogue
from neurun_acl_neon.lowering.context import Lowering
from neurun_acl_neon.lowering.grid import Grid
from neurun_acl_neon.views import Buffer, Ref, View


@dataclass(frozen=True)
class BoundEpilogue:
    """A formula from a kernel's total and `views[1:]` to `views[0]`. All the views have one shape."""

    formula: Formula
    views: tuple[View, ...]
    float_bounds: tuple[float, ...] = ()

    @property
    def shape(self) -> Shape:
        return self.views[0].shape

    @property
    def reads(self) -> list[Buffer]:
        return [view.buffer for view in self.views[1:]]

    @property
    def writes(self) -> list[Buffer]:
        return [self.views[0].buffer]

    def each(self, change: Callable[[View], View]) -> BoundEpilogue:
        return replace(self, views=tuple(map(change, self.views)))


class Walk:
    """An epilogue pixel by pixel. Runs of its grid are regular in `others` too, whose offsets come last."""

    def __init__(self, epilogue: BoundEpilogue, others: Sequence[View] = ()) -> None:
        self._views = epilogue.views
        self.grid = Grid([*epilogue.views, *others], len(epilogue.shape) - 1)
        self._strides = [
            (step, view.strides[-1] if view.shape[-1] != 1 else size_of(view.kind))
            for step, view in zip(self.grid.steps, self._views, strict=False)
        ]
        accesses = (Access(view.kind, *strides) for view, strides in zip(self._views, self._strides, strict=True))
        self.epilogue = Epilogue(epilogue.formula, tuple(accesses), epilogue.shape[-1], epilogue.float_bounds)

    def refs(self, pixel: int, count: int, channel: int = 0) -> list[Ref]:
        """For `count` pixels of one run, from `channel` onwards."""
        return [
            view.ref(offset + channel * strides[1], (count, view.shape[-1] - channel), strides)
            for view, strides, offset in zip(self._views, self._strides, self.grid.offsets(pixel), strict=False)
        ]


class EpilogueBuilder:
    """Collects the arrays that a kernel's own last step needs, then completes it into a BoundEpilogue."""

    def __init__(self, lowering: Lowering, group: Group, total: str) -> None:
        self._lowering, self._group = lowering, group
        self.total = operand(0, total)
        self._views: list[View] = []
        self._bounds = [math.inf]

    def bound_total(self, bound: float) -> None:
        """Of its absolute value."""
        self._bounds[0] = bound

    def view(self, view: View, dtype: DType | None = None, bound: float = math.inf) -> Expr:
        """An operand that broadcasts against the output."""
        if view.shape and view.strides[-1]:
            view = self._lowering.contiguous_channels(view)
        self._views.append(view)
        self._bounds.append(bound)
        return operand(len(self._views), view.kind if dtype is None else dtype)

    def constant(self, array: Array) -> Expr:
        if (array == array.flat[0]).all():
            return const(array.flat[0], array.dtype)
        # One bound for all the usual multipliers lets equal layers share a kernel.
        return self.view(View.of(array), bound=0.5 if abs(array).max() <= 0.5 else math.inf)

    def constants_of_head(self) -> Sequence[Value]:
        """The inputs of the kernel's own node after its first, if they are all constants."""
        others = self._group.head.inputs[1:] if self._group.head else ()
        return others if all(value.data is not None for value in others) else ()

    def table(self, view: View) -> Expr:
        """What `Lowering.tabulated` gave."""
        return self.view(view) if view.buffer.data is None else self.constant(view.buffer.data.reshape(view.shape))

    def bind(self, result: Expr, shape: Shape | None = None) -> BoundEpilogue:
        """With a `shape`, the views are reshaped to it."""
        lowering, group = self._lowering, self._group
        if group.formula:
            result = group.formula(result, *(self.view(lowering.view(v), v.dtype) for v in group.operands[1:]))
        (value,) = group.outputs
        shape = shape or value.shape
        output = lowering.output(value).reshaped(shape)
        if output is None or not output.has_contiguous_channels:
            output = lowering.reshaped(lowering.output(value, dense=True), shape)
        operands = [lowering.reshaped(view.broadcast(value.shape), shape) for view in self._views]
        operands = [lowering.contiguous_channels(view) if view.strides[-1] else view for view in operands]
        return BoundEpilogue(Formula.of(result), (output, *operands), tuple(self._bounds))
