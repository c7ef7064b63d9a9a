"""The entry point: the backend, and the `compile` command."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from neurun.plugin import Backend, BackendOptions, Claim, Fused, Graph, Node, Stage, hookimpl, usable_cpus
from neurun_acl_neon.shipping.command import compile_model
from neurun_acl_neon.targets import TargetName

NEURUN_INTERFACE = 1


class NeonOptions(BackendOptions):
    target: TargetName | None = None
    """By default, the best that the processor runs."""
    unequal_cores: bool | None = None
    """Cut work finer, so that fast cores can take more of it. By default, where the threads' cores differ."""


class AclNeon(Backend):
    name = "acl_neon"
    Options = NeonOptions
    takes_free_sizes = takes_regions = takes_strided_constants = True
    roundings = ("nearest", "litert")

    def __init__(self, options: NeonOptions, threads: int) -> None:
        # Imported here, so that a program that does not use this backend never loads LLVM.
        from neurun_acl_neon.compiling import compile_image
        from neurun_acl_neon.loading.host import choose_cores, choose_target
        from neurun_acl_neon.loading.pool import POOL
        from neurun_acl_neon.loading.system import require_executable_memory
        from neurun_acl_neon.lowering.partition import refusal
        from neurun_acl_neon.native.records import MOST_THREADS

        require_executable_memory()
        # Threads wait for each other by spinning, so more of them than processors would only burn time.
        threads, is_unequal = choose_cores(min(threads, usable_cpus(), MOST_THREADS))
        super().__init__(options, threads)
        is_unequal = is_unequal if options.unequal_cores is None else options.unequal_cores
        self.target = replace(choose_target(options.target), has_unequal_cores=is_unequal)
        self._refusal, self._compile = refusal, compile_image
        POOL.join()
        self._leave_pool = weakref.finalize(self, POOL.leave)

    def claim(self, node: Node) -> Claim:
        return self._refusal(node, self.target) or Fused()

    def fuse(self, partition: Graph) -> Stage:
        from neurun_acl_neon.stage import NativeStage

        image = self._compile(partition, self.target.at_precision(self.precision), self.threads)
        return NativeStage(image, (*partition.inputs, *partition.outputs))

    def describe(self) -> str:
        return f"generated code for {self.target.describe(self.precision)}"

    def close(self) -> None:
        self._leave_pool()


@hookimpl
def neurun_backends() -> list[type[Backend]]:
    return [AclNeon]


@hookimpl
def neurun_commands() -> Mapping[str, Callable[..., Any]]:
    return {"compile": compile_model}
