"""Generated SIMD code for the processor: NEON, AVX2, AVX-512, or generic vectors."""

from __future__ import annotations

import weakref

from neurun.plugin import Backend, BackendOptions, Graph, Node, Stage, hookimpl
from neurun_acl_neon.targets import TargetName, choose_target

NEURUN_INTERFACE = 1


class NeonOptions(BackendOptions):
    target: TargetName | None = None
    """By default, the best that the processor runs."""


class AclNeon(Backend):
    name = "acl_neon"
    Options = NeonOptions

    def __init__(self, options: NeonOptions, threads: int) -> None:
        # Imported here, so that a program that does not use this backend never loads LLVM.
        from neurun_acl_neon.kernels.dispatch import MOST_THREADS
        from neurun_acl_neon.lowering.partition import claim
        from neurun_acl_neon.running.pool import POOL
        from neurun_acl_neon.running.steps import Executable

        super().__init__(options, min(threads, MOST_THREADS))
        self.target = choose_target(options.target)
        self._claim, self._compile = claim, Executable
        POOL.join()
        self._leave_pool = weakref.finalize(self, POOL.leave)

    def claim(self, node: Node) -> object:
        return self._claim(node, self.target)

    def fuse(self, partition: Graph) -> Stage:
        return self._compile(partition, self.target, self.threads)

    def describe(self) -> str:
        return f"generated code for {self.target.name}"

    def close(self) -> None:
        self._leave_pool()


@hookimpl
def neurun_backends() -> list[type[Backend]]:
    return [AclNeon]
