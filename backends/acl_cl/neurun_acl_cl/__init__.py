"""The OpenCL backend. It keeps a whole run of nodes on the device, as kernels generated for them."""

from __future__ import annotations

import os

from neurun.errors import BackendError
from neurun.plugin import Backend, BackendOptions, Claim, Fused, Graph, Node, Stage, hookimpl

NEURUN_INTERFACE = 1


class OpenClOptions(BackendOptions):
    device: int | str | None = None
    """A number from `neurun backends`, or part of a device's name. By default, the largest GPU."""
    autotune: bool = False
    """Time several forms of each kernel, once for each device and driver, and use the fastest."""


class OpenCl(Backend):
    name = "acl_cl"
    Options = OpenClOptions

    def __init__(self, options: OpenClOptions, threads: int) -> None:
        super().__init__(options, threads)
        # pyopencl's own caches have no bound, and fail in a read-only home.
        os.environ.setdefault("PYOPENCL_NO_CACHE", "1")
        # Otherwise PoCL compiles each kernel twice, although ours state their work-group size.
        os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
        try:
            from neurun_acl_cl.engine import Engine
        except ImportError as error:
            raise BackendError(f"acl_cl cannot load pyopencl ({error})", "install pyopencl and a driver") from error
        self._engine = Engine(options.device, options.autotune, threads)
        # Tuning times each kernel at its real size.
        self.takes_free_sizes = not options.autotune
        self.memory = self._engine.memory

    def claim(self, node: Node) -> Claim:
        return self._engine.claim(node) or Fused()

    def fuse(self, partition: Graph) -> Stage:
        return self._engine.compile(partition, float16=self.precision == "float16")

    def describe(self) -> str:
        return self._engine.describe()

    def close(self) -> None:
        self._engine.memory.close()


@hookimpl
def neurun_backends() -> list[type[Backend]]:
    return [OpenCl]
