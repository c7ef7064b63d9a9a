"""Joining ELF object files into one block of code that runs at any address.

LLVM's position-independent code refers to everything by its distance, so all references can be filled in here. The
exception is the C library: a call to `sinf`, say, goes through a stub that jumps to an address which the loader gives.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable
from typing import NamedTuple

from neurun.errors import BackendError
from neurun_acl_neon.image import Code

_SECTION, _SYMBOL, _RELOCATION = struct.Struct("<IIQQQQIIQQ"), struct.Struct("<IBBHQQ"), struct.Struct("<QIIq")
_PROGRAM_BITS, _SYMBOL_TABLE, _RELOCATIONS = 1, 2, 4
_ALLOCATED, _GLOBAL = 2, 1

# Each stub is followed by the address that it jumps to.
STUB_BYTES = 8
_STUBS = {
    "x86_64": bytes.fromhex("ff2502000000cccc"),  # jmp [rip + 2]
    "aarch64": bytes.fromhex("5000005800021fd6"),  # ldr x16, +8; br x16
}

_X86_DISTANCES = (2, 4)  # R_X86_64_PC32 and PLT32
_ARM_DISTANCE, _ARM_PAGE, _ARM_BRANCHES = 261, 275, (282, 283)  # PREL32, ADR_PREL_PG_HI21, JUMP26 and CALL26
# ADD_ABS_LO12_NC and the LDST*_ABS_LO12_NC, each with the power of two that its offset is counted in.
_ARM_WITHIN_PAGE = {277: 0, 278: 0, 284: 1, 285: 2, 286: 3, 299: 4}


class _Section(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


def link(objects: Iterable[bytes], architecture: str) -> Code:
    linker = _Linker(architecture)
    for data in objects:
        linker.add(data)
    return Code(bytes(linker.code), linker.exports, linker.imports)


class _Linker:
    def __init__(self, architecture: str) -> None:
        self._architecture = architecture
        self.code = bytearray()
        self.exports: dict[str, int] = {}
        self.imports: dict[str, int] = {}

    def _append(self, data: bytes, alignment: int) -> int:
        self.code += bytes(-len(self.code) % max(alignment, 1))
        self.code += data
        return len(self.code) - len(data)

    def _stub(self, name: str) -> int:
        stub = _STUBS[self._architecture]
        if name not in self.imports:
            self.imports[name] = self._append(stub + bytes(8), 16) + STUB_BYTES
        return self.imports[name] - STUB_BYTES

    def add(self, data: bytes) -> None:
        (table,), (count,) = struct.unpack_from("<Q", data, 0x28), struct.unpack_from("<H", data, 0x3C)
        sections = [_Section(*_SECTION.unpack_from(data, table + i * _SECTION.size)) for i in range(count)]

        def contents(section: _Section) -> bytes:
            return data[section.offset : section.offset + section.size]

        # Code starts on a cache line, so that a kernel's speed does not depend on its neighbours.
        starts = {
            index: self._append(contents(section), max(section.alignment, 64))
            for index, section in enumerate(sections)
            if section.type == _PROGRAM_BITS and section.flags & _ALLOCATED
        }
        (symbols,) = (section for section in sections if section.type == _SYMBOL_TABLE)
        names, places = contents(sections[symbols.link]), []
        for name_start, info, _, section_index, value, _ in _SYMBOL.iter_unpack(contents(symbols)):
            name = names[name_start : names.index(0, name_start)].decode()
            places.append(self._stub(name) if name and not section_index else starts.get(section_index, 0) + value)
            if info >> 4 == _GLOBAL and section_index:
                self.exports[name] = places[-1]
        for section in sections:
            if section.type == _RELOCATIONS and section.info in starts:
                for offset, kind, symbol, addend in _RELOCATION.iter_unpack(contents(section)):
                    self._refer(starts[section.info] + offset, kind, places[symbol] + addend)

    def _refer(self, place: int, kind: int, target: int) -> None:
        """The block is loaded at the start of a page, so positions within a page are known too."""
        (word,) = struct.unpack_from("<I", self.code, place)
        is_arm = self._architecture == "aarch64"
        if kind in ((_ARM_DISTANCE,) if is_arm else _X86_DISTANCES):
            word = (target - place) & 0xFFFFFFFF
        elif is_arm and kind == _ARM_PAGE:
            pages = (target >> 12) - (place >> 12)
            word |= (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5
        elif is_arm and kind in _ARM_WITHIN_PAGE:
            word |= (target & 0xFFF) >> _ARM_WITHIN_PAGE[kind] << 10
        elif is_arm and kind in _ARM_BRANCHES:
            word |= (target - place) >> 2 & 0x3FFFFFF
        else:
            raise BackendError(f"LLVM made a relocation of kind {kind} for {self._architecture}, which is not handled")
        struct.pack_into("<I", self.code, place, word)
