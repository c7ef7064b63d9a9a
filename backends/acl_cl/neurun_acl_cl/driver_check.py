"""A few small computations with known results, which a driver must get right once before it is trusted.

They cover what drivers have miscompiled, and what exact integer results rest on: conversions, narrow and wide
integers, unfused arithmetic, NaN, and work-items that meet in local memory.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neurun import ElementType, constant, ops, placeholder, quantized
from neurun.errors import BackendError, IndexOutOfRange
from neurun.plugin import Array, DiskCache, Graph, Stage, Value
from neurun_acl_cl.build_helper import identity
from neurun_acl_cl.devices import label
from neurun_acl_cl.memory import DeviceMemory

_passed: set[str] = set()


class _Case(NamedTuple):
    what: str
    element: ElementType
    given: ArrayLike
    compute: Callable[[Value], Value]
    wanted: ArrayLike


def _cases() -> Iterator[_Case]:
    floats, ints, signed_bytes = map(ElementType, ("float32", "int32", "int8"))
    numbers = [-300, -5.5, 2.5, 3.5, 300, np.nan]
    yield _Case("conversion to int8", floats, numbers, ops.Convert(output=signed_bytes), [-128, -5, 2, 3, 127, 0])
    yield _Case("rounding", floats, numbers, ops.Convert(output=quantized("uint8", 1, 9)), [0, 3, 11, 13, 255, 0])
    yield _Case(
        "conversion to float16",
        floats,
        [2049, 2051, 1e5],
        ops.Convert(output=ElementType("float16")),
        [2048, 2052, np.inf],
    )
    yield _Case("a clamp of floats", floats, numbers, ops.Clamp(bounds=(0, 3)), [0, 0, 2.5, 3, 3, np.nan])
    yield _Case("a clamp of bytes", signed_bytes, [-128, -2, 127], ops.Clamp(bounds=(-3, 5)), [-3, -2, 5])
    # Fused into one operation, this would give 2^-24.
    yield _Case("a product and a sum", floats, [1 + 2**-12], lambda x: x * x - (1 + 2**-11), [0])

    def at_least_four(x: Value) -> Value:
        return ops.Binary(function="greater_equal")(ops.Convert(output=ElementType("int64"))(x), constant(4, "int64"))

    yield _Case("a 64-bit comparison", ints, [-9, 1, 4], at_least_four, [False, False, True])
    yield _Case("a gather", ints, [2, 0], lambda x: ops.Gather()(constant([7, 8, 9], "int32"), x), [9, 7])
    yield _Case("a long sum", ints, np.arange(1000), ops.Reduce(function="sum", axes=(0,)), 499500)

    def product(x: Value) -> Value:
        weights = constant([[127] * 20, [-128] * 20], quantized("int8", 1))
        return ops.FullyConnected(output=ints)(x, weights)

    yield _Case("a product of bytes", quantized("uint8", 1, 5), [[255] * 20], product, [[635000, -640000]])


def require_correct_driver(memory: DeviceMemory, compile_: Callable[[Graph], Stage]) -> None:
    """A pass is remembered on disk, for the device, its driver and these cases."""
    cases = list(_cases())
    key = "\n".join(["driver check", identity(memory.device), *(case.what for case in cases)])
    if key in _passed:
        return
    if not (disk := DiskCache("acl_cl")).get(key):
        if fault := _first_fault(cases, memory, compile_):
            raise BackendError(
                f"the OpenCL driver of {label(memory.device)} computes wrongly: {fault}",
                "update the driver, or choose another device or backend",
            )
        disk.put(key, b"passed")
    _passed.add(key)


def _first_fault(cases: list[_Case], memory: DeviceMemory, compile_: Callable[[Graph], Stage]) -> str | None:
    inputs = [placeholder(case.what, np.shape(case.given), case.element) for case in cases]
    outputs = [case.compute(x) for case, x in zip(cases, inputs, strict=True)]
    buffers = {value: memory.allocate(value.type) for value in (*inputs, *outputs)}
    for case, x in zip(cases, inputs, strict=True):
        memory.upload(np.array(case.given, x.dtype), buffers[x])
    try:
        compile_(Graph(inputs, outputs))(buffers)()
    except IndexOutOfRange:
        return "a gather takes a good index for a bad one"
    for case, y in zip(cases, outputs, strict=True):
        got: Array = np.empty(y.shape, y.dtype)
        memory.download(buffers[y], got)
        if not np.array_equal(got, case.wanted, equal_nan=True):
            return f"{case.what} gives {got.tolist()} for {case.wanted}"
    return None
