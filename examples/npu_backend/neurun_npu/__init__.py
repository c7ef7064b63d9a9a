"""A neurun backend for a simulated int8 NPU: it has its own memory, and compiles each partition to one program."""

from __future__ import annotations

from neurun import Graph
from neurun.plugin import Backend, BackendOptions, Buffers, Stage, Step, hookimpl
from neurun_npu.accepting import stages
from neurun_npu.cache import ProgramCache
from neurun_npu.chip import Planes
from neurun_npu.formulas import FORMULAS
from neurun_npu.memory import ChipMemory

NEURUN_INTERFACE = 1


class Npu(Backend):
    name = "npu"
    stages = stages
    memory = ChipMemory()
    formulas = FORMULAS

    def __init__(self, options: BackendOptions, threads: int) -> None:
        super().__init__(options, threads)
        self._programs = ProgramCache()

    def fuse(self, partition: Graph) -> Stage:
        program = self._programs.program_for(partition)

        def stage(buffers: Buffers) -> Step:
            # Each run in flight gets scratch memory of its own. The program is only read, so they share it.
            borders: list[Planes] = [buffers[value] for value in (*partition.inputs, *partition.outputs)]
            return program.load(borders)

        return stage

    def describe(self) -> str:
        return "a simulated int8 NPU"


@hookimpl
def neurun_backends() -> list[type[Backend]]:
    return [Npu]
