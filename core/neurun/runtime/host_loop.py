"""A While that the host drives, because no backend takes it whole or because its shapes change."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from neurun.compiler.folding import dense
from neurun.compiler.specializing import PendingLoop
from neurun.ir.graph import Graph
from neurun.ir.types import Array
from neurun.ir.value import Value
from neurun.limits import Limits, check_loop_time
from neurun.ops.control import truth
from neurun.runtime.launch import Arguments

# When the outermost loop finished its first turn. The loops inside it share its time.
_STARTED: ContextVar[float | None] = ContextVar("loop_started", default=None)


class HostLoop:
    """Each turn is one graph: the body, then the condition on what it gives.

    What the body hands on unchanged is never copied, and stays a constant if it came as one.
    """

    def __init__(
        self, loop: PendingLoop, positions: Mapping[Value, int], limits: Limits, later: Callable[..., Any]
    ) -> None:
        condition, body = loop.op.condition, loop.op.body
        self._inputs, self._positions, self._seconds = loop.inputs, positions, limits.loop_seconds
        self._changing = [i for i, value in enumerate(body.inputs) if body.outputs[i] is not value]
        self._fed = [i for i, value in enumerate(loop.inputs) if value.data is None or i in self._changing]
        before = list(loop.inputs)
        for i in self._fed:
            type = before[i].type
            before[i] = Value(type.unranked() if i in self._changing else type)
        after, fed, usual = (
            body.apply(*before),
            [before[i] for i in self._fed],
            [loop.inputs[i].shape for i in self._fed],
        )
        self.entry = later(Graph(fed, condition.apply(*before)), usual, ())
        self.turn = later(Graph(fed, [*condition.apply(*after), *(after[i] for i in self._changing)]), usual, ())

    def run(self, known: Sequence[Array], arguments: Arguments) -> list[Array]:
        carried = [known[self._positions[x]] if x.data is None else dense(x.data) for x in self._inputs]

        def compute(graph: Any) -> list[Array]:
            launch, inputs = graph.select([carried[i] for i in self._fed], arguments)
            results: list[Array] = launch.compute(inputs)
            return results

        (going,) = compute(self.entry)
        outer = started = _STARTED.get()
        try:
            while truth(going):
                if started is not None:
                    check_loop_time(started, self._seconds)
                going, *changed = compute(self.turn)
                for position, array in zip(self._changing, changed, strict=True):
                    carried[position] = array
                if started is None:
                    # Only now, since the first turn may have had to compile.
                    _STARTED.set(started := time.monotonic())
        finally:
            _STARTED.set(outer)
        return carried
