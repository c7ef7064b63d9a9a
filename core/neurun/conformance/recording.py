"""Watching a model run, to learn its nodes as backends get them and the inputs that they really have."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple, NoReturn

from neurun.backend import Backend, Buffers, Stage, StageGenerator
from neurun.conformance.excerpts import OpenReference
from neurun.conformance.sessions import reference_session
from neurun.ir.graph import Graph, Node
from neurun.ir.operation import Operation
from neurun.ir.types import Array
from neurun.runtime.session import Session


class Part(NamedTuple):
    """A graph that was compiled in one piece, and the inputs of some of its runs.

    Most models are one part. A loop's body is another, and so is what follows a shape that depends on data.
    """

    graph: Graph
    visits: list[list[Array]]


@contextmanager
def recording(open_reference: OpenReference = reference_session) -> Iterator[tuple[type[Backend], list[Part]]]:
    """A backend that takes every node and has the reference compute it, and the parts that it has run so far."""
    parts: list[Part] = []
    sessions: list[Session] = []
    generator = StageGenerator[Backend]()

    @generator.register
    def accept(op: Operation, node: Node, backend: Backend) -> Stage:
        return _fused_instead

    class Recorder(Backend):
        name = "recorder"
        stages = generator

        def fuse(self, partition: Graph) -> Stage:
            part, turns = Part(partition, []), itertools.count(1)
            sessions.append(session := open_reference(partition, ()))

            def run(buffers: Buffers) -> None:
                inputs, turn = [buffers[value] for value in partition.inputs], next(turns)
                if turn == 1:
                    parts.append(part)
                # Turns 1, 2, 4, 8 and so on: a long loop is sampled from end to end, and takes little memory.
                if turn.bit_count() == 1:
                    part.visits.append([array.copy() for array in inputs])
                session.run(inputs, out=[buffers[value] for value in partition.outputs])

            return lambda buffers: partial(run, buffers)

    try:
        yield Recorder, parts
    finally:
        for session in sessions:
            session.close()


def _fused_instead(buffers: Buffers) -> NoReturn:
    raise AssertionError("the recorder fuses every partition")
