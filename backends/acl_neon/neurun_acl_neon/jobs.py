"""The work of one layer, in a form that the scheduler can cut up."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from neurun_acl_neon.codegen.jit import Kernel
from neurun_acl_neon.views import Buffer, Ref


class Invocation(NamedTuple):
    kernel: Kernel
    words: Sequence[Ref | int]
    # For a kernel that can fetch ahead: the weights it reads, and in how many steps.
    weights: tuple[Ref, int] | None = None


Calls = Callable[[int, int], list[Invocation]]


class Split(NamedTuple):
    """Another way to cut a job up: by its weights, with every part covering all the pixels."""

    units: int
    calls: Calls


@dataclass(eq=False)
class Job:
    """`calls(start, stop)` computes that range of `units`, which are independent of each other.

    A job with a `grain` may run that many units at a time, between its neighbours' rows; its calls must then
    state exactly which bytes they touch. `cycles` is an estimate.
    """

    units: int
    calls: Calls
    reads: Sequence[Buffer]
    writes: Sequence[Buffer]
    cycles: float
    grain: int | None = None
    split: Split | None = None
    reach: int = 1  # how many rows of its first input one unit spans
    by_pixel: bool = False  # whether the units are pixels, of which any number may go together
    repeatable: bool = True  # whether two threads may compute the same unit into the same place
    names: tuple[str, ...] = ()

    @property
    def weight_bytes(self) -> int:
        return sum(buffer.size for buffer in self.reads if buffer.data is not None)


def even_ranges(total: int, count: int, alignment: int = 1) -> list[tuple[int, int]]:
    steps = -(-total // alignment)
    edges = sorted({min(-(-steps * part // count) * alignment, total) for part in range(count + 1)})
    return list(itertools.pairwise(edges))


def one_by_one(call: Callable[[int], Invocation]) -> Calls:
    return lambda start, stop: [call(unit) for unit in range(start, stop)]
