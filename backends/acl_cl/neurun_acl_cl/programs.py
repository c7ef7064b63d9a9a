"""Building kernels into a program, whose binary is kept on disk."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterable, Mapping
from typing import cast

import pyopencl as cl

from neurun.errors import BackendError
from neurun.plugin import DiskCache
from neurun_acl_cl.codegen.code import Argument, Kernel
from neurun_acl_cl.codegen.dialect import prelude
from neurun_acl_cl.codegen.traits import Traits
from neurun_acl_cl.devices import context_of, identity, label
from neurun_acl_cl.driver import Owner, calling

_LOG_CHARACTERS = 2000


class Program(Owner):
    """Kernels with equal text are compiled once."""

    def __init__(self, device: cl.Device, traits: Traits, kernels: Iterable[Kernel], keep: bool = True) -> None:
        self._device, self._traits = device, traits
        forms = dict.fromkeys((kernel.source, kernel.group_size) for kernel in kernels)
        self._names = {form: f"k{number}" for number, form in enumerate(forms)}
        source = prelude(traits) + "".join(
            f"\nkernel __attribute__((reqd_work_group_size({size}, 1, 1))) void {name}{text}"
            for (text, size), name in self._names.items()
        )
        with calling("build a program"), warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)
            self._program = self._load(source) if keep else self._compile(source)

    def bind(self, kernel: Kernel, buffers: Mapping[Argument, cl.Buffer]) -> cl.Kernel:
        with calling("bind a kernel"):
            bound = self._instantiate(kernel)
            for position, argument in enumerate(kernel.arguments):
                bound.set_arg(position, buffers[argument])
        return bound

    def fits(self, kernel: Kernel) -> bool:
        """A kernel that needs many registers may be allowed fewer work-items than the device's maximum."""
        with calling("inspect a kernel"):
            query = cl.kernel_work_group_info.WORK_GROUP_SIZE
            return kernel.group_size <= cast(int, self._instantiate(kernel).get_work_group_info(query, self._device))

    def _instantiate(self, kernel: Kernel) -> cl.Kernel:
        return cl.Kernel(self._program, self._names[kernel.source, kernel.group_size])

    def _options(self) -> list[str]:
        exact = self._device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        return ["-cl-std=CL1.2", "-w", *(["-cl-fp32-correctly-rounded-divide-sqrt"] if exact else [])]

    def _build(self, program: cl.Program) -> cl.Program:
        program.build(self._options())
        return program

    def _load(self, source: str) -> cl.Program:
        cache, key = DiskCache("acl_cl"), "\n".join([identity(self._device), *self._options(), source])
        if binary := cache.get(key):
            # A driver may refuse its own older binary.
            with contextlib.suppress(cl.Error):
                return self._build(cl.Program(context_of(self._device), [self._device], [binary]))
        program = self._compile(source)
        cache.put(key, program.binaries[0])
        return program

    def _compile(self, source: str) -> cl.Program:
        try:
            return self._build(cl.Program(context_of(self._device), source))
        except cl.RuntimeError as error:
            log = str(error)[:_LOG_CHARACTERS]
            raise BackendError(
                f"the OpenCL compiler of {label(self._device)} failed to build a kernel:\n{log}",
                "update the driver, or choose another device or backend",
            ) from error
