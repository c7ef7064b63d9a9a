"""Memory that holds constants, inputs or outputs."""

from __future__ import annotations

import mmap
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from neurun_nnapi.codes import OperandCode, ResultCode
from neurun_nnapi.errors import NnapiError, bad_data, bad_state
from neurun_nnapi.operands import OperandType, byte_view

# The mmap module lacks these on Windows.
_PROT_READ, _PROT_WRITE = 1, 2


class Compiled(Protocol):
    """What memory needs of a Compilation."""

    def operand_type(self, role: str, index: int) -> OperandType: ...


class Role(NamedTuple):
    """An input or output of a compilation."""

    compilation: Compiled
    kind: str
    position: int


class Memory:
    """Shares the bytes of a contiguous array, a bytearray, an mmap or the like."""

    def __init__(self, buffer: Any) -> None:
        self.data = byte_view(buffer)

    @staticmethod
    def from_fd(size: int, protect: int, fd: int, offset: int = 0) -> Memory:
        """Maps a file. `protect` has POSIX's PROT_ flags. The caller may close `fd` afterwards."""
        if size <= 0 or fd < 0 or offset < 0 or not protect & (_PROT_READ | _PROT_WRITE):
            raise bad_data(f"cannot map {size} bytes at offset {offset} of descriptor {fd} with protection {protect}")
        lead = offset % mmap.ALLOCATIONGRANULARITY
        access = mmap.ACCESS_WRITE if protect & _PROT_WRITE else mmap.ACCESS_READ
        try:
            mapped = mmap.mmap(fd, lead + size, access=access, offset=offset - lead)
        except (OSError, ValueError, OverflowError) as error:
            raise NnapiError(ResultCode.UNMAPPABLE, f"cannot map {size} bytes of descriptor {fd}: {error}") from None
        return Memory(memoryview(mapped)[lead:])

    @staticmethod
    def from_desc(desc: MemoryDesc) -> DeviceMemory:
        if not desc.finished:
            raise bad_state("the memory descriptor is not finished")
        return DeviceMemory(desc.type, frozenset(desc.roles))

    def region(self, offset: int, length: int | None) -> memoryview:
        """A `length` of None reaches to the end."""
        end = len(self.data) if length is None else offset + length
        if not 0 <= offset <= end <= len(self.data) or not end:
            raise bad_data(f"bytes {offset} to {end} are no region of a memory of {len(self.data)}")
        return self.data[offset:end]

    def copy_from(self, source: Memory) -> None:
        source.require_contents()
        if len(source.data) != len(self.data) or self.data.readonly:
            raise bad_data(f"the destination must be a writable memory of {len(source.data)} bytes")
        self.data[:] = source.data

    def require_contents(self) -> None:
        """Raises if nothing has been stored."""


class DeviceMemory(Memory):
    """One tensor, used whole and only in the roles of its descriptor. `contents` is the type of what it holds."""

    def __init__(self, type: OperandType, roles: frozenset[Role]) -> None:
        super().__init__(b"")
        self.type, self.roles = type, roles
        self.contents: OperandType | None = None

    def region(self, offset: int, length: int | None) -> memoryview:
        raise bad_data("a memory made from a descriptor can only be an execution's whole input or output")

    def type_in(self, role: Role, type: OperandType, offset: int, length: int | None) -> OperandType:
        """The type of the input or output that this memory is to be, as far as it is known."""
        if role not in self.roles:
            raise bad_data("the memory's descriptor has no such role")
        if offset or length:
            raise bad_data("a memory made from a descriptor is used whole", remedy="pass an offset and length of 0")
        type = type.with_dimensions(self.type.dimensions)
        if role.kind == "input" and not type.is_specified:
            raise bad_data(f"{type} has unknown dimensions", remedy="pass a type that has them all")
        return type

    def store(self, type: OperandType, data: Any) -> None:
        self.data, self.contents = memoryview(bytearray(byte_view(data))), type

    def copy_from(self, source: Memory) -> None:
        source.require_contents()
        type = source.contents if isinstance(source, DeviceMemory) else self.type
        if not (type and type.encoding == self.type.encoding and self.type.agrees_with(type.dimensions)):
            raise bad_data(f"a memory of {self.type} cannot hold {type}")
        if type is self.type and not (type.is_specified and type.nbytes == len(source.data)):
            raise bad_data(f"{len(source.data)} bytes do not fill a memory of {type}")
        self.store(type, source.data)

    def require_contents(self) -> None:
        if self.contents is None:
            raise bad_data("the memory is not initialized", remedy="copy into it, or use it as an output first")


class MemoryDesc:
    """The uses that a memory will have."""

    def __init__(self) -> None:
        self.roles: set[Role] = set()
        self.finished = False
        # Until the first role sets the element type, this only collects dimensions.
        self.type = OperandType(OperandCode.TENSOR_BOOL8)

    def add_input_role(self, compilation: Compiled, index: int, frequency: float = 1.0) -> None:
        self._add(Role(compilation, "input", index), frequency)

    def add_output_role(self, compilation: Compiled, index: int, frequency: float = 1.0) -> None:
        self._add(Role(compilation, "output", index), frequency)

    def _add(self, role: Role, frequency: float) -> None:
        self._require_open()
        type = role.compilation.operand_type(role.kind, role.position)
        if role in self.roles or not 0 < frequency <= 1:
            raise bad_data(f"{role.kind} {role.position} must be added once, with a frequency above 0 and up to 1")
        if self.roles and type.encoding != self.type.encoding:
            raise bad_data(f"{role.kind} {role.position} is {type!r}, unlike the other roles")
        self.type = type.with_dimensions(self.type.dimensions)
        self.roles.add(role)

    def set_dimensions(self, dimensions: Sequence[int]) -> None:
        self._require_open()
        self.type = self.type.with_dimensions(dimensions)

    def finish(self) -> None:
        self._require_open()
        if not self.roles:
            raise bad_data("the memory descriptor has no role")
        self.finished = True

    def _require_open(self) -> None:
        if self.finished:
            raise bad_state("the memory descriptor is finished and cannot change")
