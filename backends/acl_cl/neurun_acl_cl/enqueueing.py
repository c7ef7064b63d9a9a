"""Launching a fixed list of kernels.

Small models are bound by the cost of a launch. pyopencl makes an event for each, so a native loop calls the driver.
"""

from __future__ import annotations

import ctypes
import struct
import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import llvmlite.binding as llvm
import numpy as np
import pyopencl as cl

from neurun_acl_cl.codegen.code import Kernel
from neurun_acl_cl.codegen.free_sizes import SIZES_PER_ARGUMENT
from neurun_acl_cl.driver import calling, failure

_SIZES = struct.Struct(f"<{SIZES_PER_ARGUMENT}I")

# A row of the table holds a kernel, its global size and its local size.
_LOOP = """
define i32 @enqueue_all(ptr %enqueue, ptr %queue, ptr %table, i32 %count) {
entry:
  br label %launch
launch:
  %i = phi i32 [0, %entry], [%next, %launch]
  %row = getelementptr [3 x ptr], ptr %table, i32 %i
  %global = getelementptr ptr, ptr %row, i32 1
  %local = getelementptr ptr, ptr %row, i32 2
  %kernel = load ptr, ptr %row
  %status = call i32 %enqueue(ptr %queue, ptr %kernel, i32 1, ptr null, ptr %global, ptr %local,
                              i32 0, ptr null, ptr null)
  %next = add i32 %i, 1
  %fine = icmp eq i32 %status, 0
  %more = icmp ult i32 %next, %count
  %again = and i1 %fine, %more
  br i1 %again, label %launch, label %done
done:
  ret i32 %status
}
"""


def _driver_entry() -> Any:
    """The clEnqueueNDRangeKernel that pyopencl calls: a preloaded one, such as Oclgrind's, comes before its own."""
    if sys.platform == "win32":
        return ctypes.CDLL("OpenCL").clEnqueueNDRangeKernel
    preloaded = getattr(ctypes.CDLL(None), "clEnqueueNDRangeKernel", None)
    return preloaded or ctypes.CDLL(sys.modules[cl.Kernel.__module__].__file__).clEnqueueNDRangeKernel


@cache
def _native_loop() -> tuple[Callable[[Any, int, int, int], int], Any, object]:
    """The loop, the driver's function to pass to it, and what keeps its code alive."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(opt=0)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(_LOOP), machine)
    signature = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 3, ctypes.c_int32)
    return signature(engine.get_function_address("enqueue_all")), _driver_entry(), engine


class Batch:
    """At least one kernel, each with its buffers set. `set_sizes` comes before the first run."""

    def __init__(self, kernels: Sequence[tuple[cl.Kernel, Kernel]]) -> None:
        self._kernels = kernels
        self._table = np.array([(bound.int_ptr, 0, kernel.group_size) for bound, kernel in kernels], np.uintp)
        self._address = self._table.ctypes.data
        self._loop, self._entry, _ = _native_loop()

    def set_sizes(self, rows: Sequence[Sequence[int]]) -> None:
        """For each kernel, the number of work-groups and then the values of its `sizes`."""
        self._table[:, 1] = [row[0] * kernel.group_size for row, (_, kernel) in zip(rows, self._kernels, strict=True)]
        with calling("set a kernel's sizes"):
            for (bound, kernel), (_, *given) in zip(self._kernels, rows, strict=True):
                words = [argument.function(n) & 0xFFFFFFFF for argument, n in zip(kernel.sizes, given, strict=True)]
                words += [0] * (-len(words) % SIZES_PER_ARGUMENT)
                for position, start in enumerate(range(0, len(words), SIZES_PER_ARGUMENT), len(kernel.arguments)):
                    bound.set_arg(position, _SIZES.pack(*words[start : start + SIZES_PER_ARGUMENT]))

    def enqueue_with_events(self, queue: cl.CommandQueue) -> list[cl.Event]:
        launches = zip(self._kernels, self._table.tolist(), strict=True)
        return [
            cl.enqueue_nd_range_kernel(queue, bound, (items,), (group,)) for (bound, _), (_, items, group) in launches
        ]

    def __len__(self) -> int:
        return len(self._kernels)

    def enqueue(self, queue: cl.CommandQueue) -> None:
        with calling("run the model"):
            if status := self._loop(self._entry, queue.int_ptr, self._address, len(self)):
                raise failure("run the model", status)
            queue.flush()
