"""How each kind of C parameter reaches Python, and how a Python function becomes a C one."""

from __future__ import annotations

import ctypes
import itertools
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from neurun_nnapi.codes import ResultCode
from neurun_nnapi.errors import NnapiError, bad_data, coded
from neurun_nnapi.operands import OperandType

PREFIX = "ANeuralNetworks"

_log = logging.getLogger("neurun.nnapi")

_SCALARS: dict[str, Any] = {
    "bool": ctypes.c_bool,
    "float": ctypes.c_float,
    "int": ctypes.c_int,
    "int32_t": ctypes.c_int32,
    "int64_t": ctypes.c_int64,
    "size_t": ctypes.c_size_t,
    "uint32_t": ctypes.c_uint32,
    "uint64_t": ctypes.c_uint64,
}
_READABLE, _WRITABLE = 0x100, 0x200
_view = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int)(
    ("PyMemoryView_FromMemory", ctypes.pythonapi)
)

# Handles are never reused, so one that was freed is an error and not another object.
_objects: dict[int, Any] = {}
_handles = itertools.count(64, 64)


class _OperandType(ctypes.Structure):
    _fields_ = (
        ("type", ctypes.c_int32),
        ("dimensionCount", ctypes.c_uint32),
        ("dimensions", ctypes.POINTER(ctypes.c_uint32)),
        ("scale", ctypes.c_float),
        ("zeroPoint", ctypes.c_int32),
    )


class _ChannelQuantization(ctypes.Structure):
    _fields_ = (
        ("channelDim", ctypes.c_uint32),
        ("scaleCount", ctypes.c_uint32),
        ("scales", ctypes.POINTER(ctypes.c_float)),
    )


@dataclass(frozen=True)
class Parameter:
    """One Python argument, which `read` makes from one or more C parameters. Without it, a number stays as it is."""

    declarations: tuple[str, ...]
    read: Callable[..., Any] | None = None


@dataclass(frozen=True)
class Out:
    """A last parameter that receives the Python result, or `failed` after an error."""

    declaration: str
    ctype: Any
    write: Callable[[Any], Any] = int
    failed: int = 0


def _required(address: int | None, name: str) -> int:
    if not address:
        raise NnapiError(ResultCode.UNEXPECTED_NULL, f"{name} is NULL")
    return address


def parameter_name(declaration: str) -> str:
    return declaration.split()[-1].lstrip("*")


def number(declaration: str) -> Parameter:
    return Parameter((declaration,))


def pointer(declaration: str, read: Callable[[int], Any] = int) -> Parameter:
    name = parameter_name(declaration)
    return Parameter((declaration,), lambda address: read(_required(address, name)))


def new_handle(target: object) -> int:
    _objects[handle := next(_handles)] = target
    return handle


def release(handle: int | None) -> Any:
    return _objects.pop(handle or 0, None)


def _dereference(kind: type, name: str) -> Callable[[int], Any]:
    def read(address: int) -> Any:
        if isinstance(target := _objects.get(address), kind):
            return target
        _required(address, name)
        raise bad_data(f"{name} is not a live {PREFIX}{kind.__name__}")

    return read


def handle(kind: type, name: str, const: str = "") -> Parameter:
    return Parameter((f"{const}{PREFIX}{kind.__name__} *{name}",), _dereference(kind, name))


def _array(ctype: Any, address: int | None, count: int, name: str) -> list[Any]:
    return list((ctype * count).from_address(_required(address, name))) if count else []


def indices(count: str, name: str) -> Parameter:
    return Parameter(
        (f"uint32_t {count}", f"const uint32_t *{name}"),
        lambda length, address: _array(ctypes.c_uint32, address, length, name),
    )


def handles(kind: type, name: str, count: str) -> Parameter:
    each = _dereference(kind, f"one of {name}")
    return Parameter(
        (f"const {PREFIX}{kind.__name__} *const *{name}", f"uint32_t {count}"),
        lambda address, length: [each(item) for item in _array(ctypes.c_void_p, address, length, name)],
    )


def buffer(*, writable: bool) -> Parameter:
    """NULL with a length of 0 is an omitted operand."""
    access = _WRITABLE if writable else _READABLE

    def read(address: int | None, length: int) -> Any:
        if length >> 32:
            raise bad_data(f"a buffer of {length} bytes is too long")
        return _view(_required(address, "buffer"), length, access) if address or length else None

    return Parameter((f"{'' if writable else 'const '}void *buffer", "size_t length"), read)


def _entries(entries: Any, count: int, name: str) -> tuple[Any, ...]:
    if count and not entries:
        raise bad_data(f"{name} is NULL, but its count is {count}")
    return tuple(entries[:count]) if count else ()


_operand_type = lru_cache(maxsize=256)(OperandType)


def read_operand_type(address: int | None) -> OperandType | None:
    if not address:
        return None
    given = _OperandType.from_address(address)
    dimensions = _entries(given.dimensions, given.dimensionCount, "dimensions")
    return _operand_type(given.type, dimensions, given.scale, given.zeroPoint)


def read_channel_quantization(address: int) -> tuple[int, Sequence[float]]:
    given = _ChannelQuantization.from_address(address)
    return given.channelDim, _entries(given.scales, given.scaleCount, "scales")


def out(declaration: str, failed: int = 0) -> Out:
    return Out(declaration, _SCALARS[declaration.split()[0]], failed=failed)


def created(kind: type, name: str, write: Callable[[Any], int] = new_handle) -> Out:
    return Out(f"{PREFIX}{kind.__name__} **{name}", ctypes.c_void_p, write)


class Function:
    """With the default `returns`, the C function gives a result code; otherwise what `call` returns."""

    def __init__(
        self, call: Callable[..., Any], *parameters: Parameter, result: Out | None = None, returns: str = "int"
    ) -> None:
        self.call, self.parameters, self.result, self.returns = call, parameters, result, returns
        self.declarations = [text for parameter in parameters for text in parameter.declarations]
        if result:
            self.declarations.append(result.declaration)

    def callback(self, name: str) -> Any:
        """No exception leaves it."""
        call, result, gives_code = self.call, self.result, self.returns == "int"
        edges = itertools.pairwise(itertools.accumulate((len(p.declarations) for p in self.parameters), initial=0))
        readers = [(parameter.read, *edge) for parameter, edge in zip(self.parameters, edges, strict=True)]

        def entry(*raw: Any) -> Any:
            try:
                if result:
                    target = result.ctype.from_address(_required(raw[-1], "the pointer to the result"))
                    target.value = result.failed
                value = call(*[read(*raw[first:end]) if read else raw[first] for read, first, end in readers])
                if result:
                    target.value = result.write(value)
            except BaseException as error:
                return _report(name, error)
            return 0 if gives_code else value

        types = [ctypes.c_void_p if "*" in text else _SCALARS[text.split()[0]] for text in self.declarations]
        return ctypes.CFUNCTYPE(_SCALARS.get(self.returns), *types)(entry)


def _report(name: str, error: BaseException) -> int:
    failure = coded(error)
    # A buffer that is too small is how callers learn an output's size.
    level = logging.DEBUG if failure.code is ResultCode.OUTPUT_INSUFFICIENT_SIZE else logging.ERROR
    _log.log(level, "%s: %s: %s", name, failure.code.name, failure)
    return int(failure.code)
