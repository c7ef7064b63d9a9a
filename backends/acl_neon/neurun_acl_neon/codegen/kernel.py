"""The base of all kernels, and how sizes that only the run gives reach their code."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from neurun.formulas.expression import Formula
from neurun.plugin import sizes
from neurun_acl_neon.codegen.builder import Reg
from neurun_acl_neon.codegen.vectors import Vectors
from neurun_acl_neon.targets import Target


class Kernel:
    """A frozen dataclass whose fields decide its code completely. It is called with a pointer to 64-bit words.

    A field may hold a free size, where the kernel says so. Its value then comes in a word before all the others.
    """

    def emit(self, b: Vectors, words: Words) -> None:
        raise NotImplementedError

    def source(self, target: Target, name: str) -> str:
        """Of a kernel that `without_sizes` gave."""
        b, pointer = Vectors(target), Reg("%words", "ptr")
        words, given = Words(b, pointer), dict[_Parameter, int]()

        def size(parameter: _Parameter) -> int:
            # They are met in the order in which they were numbered.
            if parameter not in given:
                given[parameter] = b.size(words.integer())
            return given[parameter]

        with sizes.guarded_equality(False):
            _replaced(self, _Parameter, size).emit(b, words)
        return b.module(name, [pointer])

    def without_sizes(self) -> tuple[Kernel, list[int]]:
        """A kernel that is the same whatever its free sizes stand for, and those sizes."""
        found: dict[int, _Parameter] = {}
        return _replaced(self, sizes.Size, lambda size: found.setdefault(size, _Parameter(len(found)))), list(found)


class _Parameter(NamedTuple):
    number: int


def _replaced(part: Any, kind: type, replace: Callable[[Any], Any]) -> Any:
    if isinstance(part, kind):
        return replace(part)
    if isinstance(part, tuple):
        items = [_replaced(item, kind, replace) for item in part]
        return getattr(part, "_make", tuple)(items)
    if dataclasses.is_dataclass(part) and not isinstance(part, Formula | type):
        return type(part)(*[_replaced(item, kind, replace) for item in vars(part).values()])
    return part


class Words:
    """A kernel's arguments, read in order."""

    def __init__(self, b: Vectors, pointer: Reg) -> None:
        self._b, self._pointer, self._position = b, pointer, 0

    def array(self, count: int) -> Reg:
        """The address of the next `count` words."""
        self._position += count
        return self._b.offset(self._pointer, self._position - count, 8)

    def integer(self) -> Reg:
        return self._b.read(self.array(1), "i8")

    def pointer(self) -> Reg:
        return self._b.read(self.array(1), "ptr")

    def pointers(self, count: int) -> list[Reg]:
        return [self.pointer() for _ in range(count)]
