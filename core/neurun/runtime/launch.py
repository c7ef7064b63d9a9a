"""What a run asks of whatever has compiled its model."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from neurun.ir.types import Array, DType, Shape
from neurun.runtime.interface import TensorInfo

if TYPE_CHECKING:
    from neurun.compiler.plan import Plan

Execute = Callable[[tuple[Array, ...]], object]
"""Takes a plan's inputs followed by its outputs, all C-contiguous, aligned and apart. Serves one run at a time."""

Arguments = tuple[int, ...]
"""The value of each of a plan's symbols in one run."""


class Launch(Protocol):
    """An executable at one set of shapes. Arrays given to it are C-contiguous, aligned, and of the inputs' types."""

    results: list[tuple[Shape, DType]]
    """The outputs' types, if it `is_direct`."""
    is_direct: bool
    """Whether the shapes of the inputs decide those of the outputs, so that `execute` can serve."""
    execute: Execute
    """Runs from the inputs into the outputs. Any number of threads may do so at once."""

    def compute(self, inputs: Sequence[Array]) -> list[Array]:
        """The outputs, as new arrays."""

    def plans(self) -> list[Plan]:
        """Its own, and those that ran after it most recently."""


class FreeAxes(NamedTuple):
    """For each input: its free `axes`, or None for all; and the `usual` shape, which has a plan of its own."""

    axes: Sequence[Sequence[int] | None]
    usual: Sequence[Shape | None]

    def split(self, shapes: Sequence[Shape]) -> tuple[list[Hashable], list[int]]:
        """What tells plans apart, and the sizes that are arguments of the plan."""
        key: list[Hashable] = []
        sizes: list[int] = []
        for shape, axes, usual in zip(shapes, self.axes, self.usual, strict=True):
            if shape == usual:
                key.append(shape)
            else:
                key.append(len(shape))
                sizes += shape if axes is None else [shape[axis] for axis in axes]
        return key, sizes


class Interface(NamedTuple):
    """`states` come with their initial values. `optional` names the further inputs that have a default."""

    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    states: Sequence[tuple[TensorInfo, Array]]
    optional: Sequence[str]
    free_axes: FreeAxes


class Planner(Protocol):
    interface: Interface

    @property
    def nbytes(self) -> int:
        """The memory of the plan that it compiled or used last."""

    def launch(self, shapes: Sequence[Shape]) -> Launch:
        """For the shapes of the inputs, then of the states. It refuses those that the model cannot take."""

    def with_inputs(self, names: Sequence[str]) -> Planner:
        """For runs that also give these optional inputs."""
