"""A neurun backend on SciPy. neurun imports this module at every start, so it leaves SciPy for later."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

from neurun.plugin import Backend, BackendOptions, Operation, Rule, hookimpl
from neurun_scipy.median import MedianFilter, window_fits_image
from neurun_scipy.memory import PlanarMemory

if TYPE_CHECKING:
    from neurun.conformance import Case

NEURUN_INTERFACE = 1


class SciPyOptions(BackendOptions):
    method: Literal["direct", "fft"] = "direct"
    """How depthwise convolutions are computed. "fft" suits large kernels, but spreads a NaN over its whole plane."""


class SciPyBackend(Backend):
    name = "scipy"
    Options = SciPyOptions
    options: SciPyOptions
    memory = PlanarMemory()

    def __init__(self, options: SciPyOptions, threads: int) -> None:
        from neurun_scipy.kernels import stages

        super().__init__(options, threads)
        self.stages = stages

    def describe(self) -> str:
        return "SciPy, channels first"


@hookimpl
def neurun_backends() -> list[type[Backend]]:
    return [SciPyBackend]


@hookimpl
def neurun_operations() -> list[type[Operation]]:
    return [MedianFilter]


@hookimpl
def neurun_rules() -> list[Rule]:
    return [window_fits_image]


@hookimpl
def neurun_cases() -> Iterable[Case]:
    from neurun_scipy.cases import median

    return median
