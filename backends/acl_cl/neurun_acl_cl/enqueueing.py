"""Launching a fixed list of kernels.

Small models are bound by the cost of a launch. pyopencl makes an event for each, so a native loop calls the driver.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import llvmlite.binding as llvm
import numpy as np
import pyopencl as cl

from neurun_acl_cl.codegen.code import Kernel
from neurun_acl_cl.driver import calling, failure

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
    """At least one kernel, each with its arguments set."""

    def __init__(self, kernels: Sequence[tuple[cl.Kernel, Kernel]]) -> None:
        self.kernels = kernels
        rows = [(bound.int_ptr, kernel.groups * kernel.group_size, kernel.group_size) for bound, kernel in kernels]
        self._table = np.array(rows, np.uintp)
        self._address = self._table.ctypes.data
        self._loop, self._entry, _ = _native_loop()

    def enqueue(self, queue: cl.CommandQueue) -> None:
        with calling("run the model"):
            if status := self._loop(self._entry, queue.int_ptr, self._address, len(self.kernels)):
                raise failure("run the model", status)
            queue.flush()
