"""The state of lowering one partition: where each value lies, and the jobs so far."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from neurun.formulas.expression import Formula, operand
from neurun.plugin import Group, Node, Shape, StageGenerator, Value
from neurun_acl_neon.codegen.builder import kind_of
from neurun_acl_neon.codegen.rendering import in_memory
from neurun_acl_neon.jobs import Job
from neurun_acl_neon.lowering.maps import map_job, transposition_job
from neurun_acl_neon.targets import Target
from neurun_acl_neon.views import View

Lower = Callable[["Lowering", Group], None]
"""What a stage function gives for a node it accepts: it adds the jobs of the group that the node heads."""

stages = StageGenerator[Target]()


def stored_kind(value: Value) -> str:
    """A complex number is only ever moved, so any type of its size will do."""
    return "u8" if value.dtype.kind == "c" else in_memory(kind_of(value.dtype))


class Lowering:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.jobs: list[Job] = []
        self.views: dict[Value, View] = {}
        # Where a value must end up, because it is an output or part of a concatenation.
        self.destinations: dict[Value, View] = {}
        # Nodes that check indices, as the fault record counts them.
        self.checked: list[Node] = []
        self.names: tuple[str, ...] = ()
        self._copies: dict[View, View] = {}

    def add(self, job: Job) -> None:
        job.names = self.names
        self.jobs.append(job)

    def view(self, value: Value) -> View:
        if value not in self.views:
            self.views[value] = View.of(value.known())
        return self.views[value]

    def output(self, value: Value, dense: bool = False) -> View:
        """Where to compute `value`. Its channels are contiguous."""
        view = self.destinations.get(value)
        if view is None or not (view.is_dense if dense else view.has_contiguous_channels):
            view = View.allocate(value.shape, stored_kind(value))
        self.views[value] = view
        return view

    def map(self, formula: Formula, output: View, operands: Sequence[View]) -> None:
        operands = [view.broadcast(output.shape) for view in operands]
        for position, view in enumerate(operands):
            if transposition_job(View.allocate(view.shape, view.kind), view, self.target):
                operands[position] = self.copy(view)
        self.add(map_job(formula, output, operands, self.target))

    def copy_into(self, output: View, source: View) -> None:
        if output.size and not output.same_place(source):
            identity = Formula.of(operand(0, source.kind))
            self.add(transposition_job(output, source, self.target) or map_job(identity, output, [source], self.target))

    def copy(self, view: View) -> View:
        """Dense, and in the arena."""
        if view not in self._copies:
            self._copies[view] = View.allocate(view.shape, view.kind)
            self.copy_into(self._copies[view], view)
        return self._copies[view]

    def dense(self, view: View) -> View:
        return view if view.is_dense else self.copy(view)

    def contiguous_channels(self, view: View) -> View:
        return view if view.has_contiguous_channels else self.copy(view)

    def reshaped(self, view: View, shape: Shape) -> View:
        return view.reshaped(shape) or View.over(self.copy(view).buffer, shape, view.kind)
