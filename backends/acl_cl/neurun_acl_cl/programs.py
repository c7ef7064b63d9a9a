"""Building kernels into a program, whose binary is kept on disk."""

from __future__ import annotations

import base64
import binascii
import contextlib
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import cast

import pyopencl as cl

from neurun.errors import BackendError
from neurun.plugin import DiskCache
from neurun_acl_cl.build_helper import identity
from neurun_acl_cl.codegen.code import Argument, Kernel
from neurun_acl_cl.codegen.dialect import prelude
from neurun_acl_cl.codegen.traits import Traits
from neurun_acl_cl.devices import context_of, label
from neurun_acl_cl.driver import Owner, calling
from neurun_acl_cl.helper_processes import building, helper_count

_CACHE_FORMAT = "binaries 2"
_LOG_CHARACTERS = 2000
# This process has a head start on its helpers.
_OWN_PARTS = 2


class Program(Owner):
    """Kernels with equal text are compiled once. Up to `threads` processes share the work, each building a part."""

    def __init__(
        self, device: cl.Device, traits: Traits, kernels: Iterable[Kernel], keep: bool = True, threads: int = 1
    ) -> None:
        self._device, self._prelude = device, prelude(traits)
        forms = list(dict.fromkeys((kernel.source, kernel.group_size) for kernel in kernels))
        forms.sort(key=lambda form: len(form[0]), reverse=True)
        self._numbers = {form: number for number, form in enumerate(forms)}
        texts = [
            f"\nkernel __attribute__((reqd_work_group_size({size}, 1, 1))) void k{number}{text}"
            for number, (text, size) in enumerate(forms)
        ]
        with calling("build a program"), warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)
            cache = DiskCache("acl_cl")
            key = "\n".join([_CACHE_FORMAT, identity(device), *self._options(), self._prelude, *texts])
            self._parts = self._load_all(cache.get(key)) if keep else []
            if not self._parts:
                self._parts = self._compile_all(texts, threads)
                if keep:
                    cache.put(key, b" ".join(base64.b64encode(part.binaries[0]) for part in self._parts))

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
        number = self._numbers[kernel.source, kernel.group_size]
        return cl.Kernel(self._parts[number % len(self._parts)], f"k{number}")

    def _options(self) -> list[str]:
        exact = self._device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        return ["-cl-std=CL1.2", "-w", *(["-cl-fp32-correctly-rounded-divide-sqrt"] if exact else [])]

    def _build(self, program: cl.Program) -> cl.Program:
        program.build(self._options())
        return program

    def _load(self, binary: bytes | None) -> cl.Program | None:
        if binary:
            # A driver may refuse its own older binary.
            with contextlib.suppress(cl.Error):
                return self._build(cl.Program(context_of(self._device), [self._device], [binary]))
        return None

    def _load_all(self, saved: bytes | None) -> list[cl.Program]:
        try:
            parts = [self._load(base64.b64decode(part)) for part in (saved or b"").split()]
        except binascii.Error:
            return []
        return [] if None in parts else cast(list[cl.Program], parts)

    def _compile_all(self, texts: Sequence[str], threads: int) -> list[cl.Program]:
        """Kernel n goes to part n modulo their number. What a helper fails at is built here, where errors are told."""
        helpers = min(helper_count(self._device, sum(map(len, texts)), threads), len(texts) - 1)
        count = min(helpers + _OWN_PARTS, len(texts)) if helpers else 1
        sources = [self._prelude + "".join(texts[part::count]) for part in range(count)]
        own, others = sources[: count - helpers], sources[count - helpers :]
        with contextlib.ExitStack() as stack:
            waits = [stack.enter_context(building(self._device, self._options(), source)) for source in others]
            parts = list(map(self._compile, own))
            return parts + [self._load(wait()) or self._compile(s) for wait, s in zip(waits, others, strict=True)]

    def _compile(self, source: str) -> cl.Program:
        try:
            return self._build(cl.Program(context_of(self._device), source))
        except cl.RuntimeError as error:
            log = str(error)[:_LOG_CHARACTERS]
            raise BackendError(
                f"the OpenCL compiler of {label(self._device)} failed to build a kernel:\n{log}",
                "update the driver, or choose another device or backend",
            ) from error
