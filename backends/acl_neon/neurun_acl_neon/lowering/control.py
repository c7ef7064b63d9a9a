"""Loops and branches, as jumps between jobs."""

from __future__ import annotations

from collections.abc import Sequence

from neurun import ops
from neurun.plugin import Graph, Group, IfRegion, Node, WhileRegion
from neurun_acl_neon import program_format as op
from neurun_acl_neon.jobs import Instruction, Job
from neurun_acl_neon.lowering.context import Lower, Lowering, stages, stored_kind
from neurun_acl_neon.targets import Target
from neurun_acl_neon.views import VERDICT, View


def _mark(lowering: Lowering, opcode: int, *numbers: int) -> None:
    lowering.add(Job(1, lambda start, stop: [], [], [], 0, control=Instruction(opcode, numbers)))


def _overwrite(lowering: Lowering, places: Sequence[View], sources: Sequence[View]) -> None:
    """As if all at once. These copies join no chain, which would let them overtake a job that reads the old rows."""
    targets = {place.buffer for place in places}
    pairs = [(place, source) for place, source in zip(places, sources, strict=True) if not place.same_place(source)]
    pairs = [(place, lowering.copy(source) if source.buffer in targets else source) for place, source in pairs]
    first = len(lowering.jobs)
    for place, source in pairs:
        lowering.copy_into(place, source)
    for job in lowering.jobs[first:]:
        job.grain = None


def _jump_unless(lowering: Lowering, verdict: View, label: int) -> None:
    _overwrite(lowering, [VERDICT], [lowering.reshaped(verdict, ())])
    _mark(lowering, op.JUMP, label, True)


def _results(lowering: Lowering, node: Node) -> list[View]:
    views = [View.allocate(value.shape, stored_kind(value)) for value in node.outputs]
    lowering.views.update(zip(node.outputs, views, strict=True))
    return views


@stages.register
def branch(region: IfRegion, node: Node, target: Target) -> Lower:
    def lower(lowering: Lowering, group: Group) -> None:
        verdict, *inputs = map(lowering.view, node.inputs)
        results, otherwise, end = _results(lowering, node), lowering.new_label(), lowering.new_label()
        _jump_unless(lowering, verdict, otherwise)
        lowering.inner().lower_graph(region.then, inputs, results)
        _mark(lowering, op.JUMP, end, False)
        _mark(lowering, op.LABEL, otherwise)
        lowering.inner().lower_graph(region.otherwise, inputs, results)
        _mark(lowering, op.LABEL, end)

    return lower


def _is_updated_in_place(body: Graph, position: int) -> bool:
    """Whether a carried value is only ever scattered into, as is a sequence that a loop fills."""
    old, call = body.inputs[position], body.outputs[position].producer
    is_scatter = call is not None and isinstance(call.op, ops.ScatterND) and call.inputs[0] is old
    return is_scatter and body.read_counts[old] == 1


@stages.register
def loop(region: WhileRegion, node: Node, target: Target) -> Lower:
    def lower(lowering: Lowering, group: Group) -> None:
        inputs, carried = list(map(lowering.view, node.inputs)), _results(lowering, node)
        _overwrite(lowering, carried, inputs[: len(carried)])
        inputs[: len(carried)] = carried
        top, end, inside = lowering.new_label(), lowering.new_label(), lowering.inner()
        # The loops inside one that has a time limit share it.
        if not lowering.loop or lowering.loop_seconds[lowering.loop - 1] is None:
            lowering.loop_seconds.append(region.seconds)
            inside.loop = len(lowering.loop_seconds)
        _mark(lowering, op.BEGIN_LOOP, inside.loop)
        _mark(lowering, op.LABEL, top)
        (verdict,) = inside.inner().lower_graph(region.condition, inputs, [None])
        _jump_unless(inside, verdict, end)
        places = [view if _is_updated_in_place(region.body, i) else None for i, view in enumerate(carried)]
        _overwrite(inside, carried, inside.inner().lower_graph(region.body, inputs, places))
        _mark(lowering, op.JUMP, top, False)
        _mark(lowering, op.END_LOOP, lowering.loop)
        _mark(lowering, op.LABEL, end)

    return lower
