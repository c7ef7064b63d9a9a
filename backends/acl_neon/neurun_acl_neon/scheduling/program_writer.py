"""Writing the words of `program_format`."""

from __future__ import annotations

from collections.abc import Container

import numpy as np

from neurun.plugin import Array, sizes
from neurun_acl_neon import program_format as op
from neurun_acl_neon.codegen.kernel import Kernel
from neurun_acl_neon.jobs import Each, Instruction, Invocation, Items, Job, When
from neurun_acl_neon.views import Buffer, Ref

_OPCODES = {
    "div": op.DIVIDE, "mod": op.MODULO, "min": op.MINIMUM, "max": op.MAXIMUM, "within": op.WITHIN, "scale": op.SCALE,
}  # fmt: skip


class ProgramWriter:
    """What depends on the run's sizes alone is computed once, at the start. The rest is computed where it is used."""

    def __init__(self, symbols: sizes.Symbols) -> None:
        self._symbols = symbols
        self.registers: list[int] = []
        self.arguments: list[tuple[int, int]] = []
        self.constants: list[Array] = []
        self.kernels: dict[Kernel, int] = {}
        self._start: list[int] = []
        self._words: list[int] = []
        # The register of each size: of those computed at the start, then within each enclosing loop or condition.
        self._lasting: dict[int, int] = {}
        self._scopes: list[dict[int, int]] = [{}]
        self._varying: dict[int, bool] = {}
        self._buffers: dict[Buffer, int] = {}
        self._described: dict[int, tuple[int, list[int], Kernel]] = {}
        self._written: Container[Buffer] = ()
        self._is_exact = True

    def finish(self, labels: int, tasks: int, threads: int, prefetch_bytes: int) -> Array:
        return np.array(
            [len(self._buffers), labels, tasks, threads, prefetch_bytes, *self._start, *self._words, op.END], np.int32
        )

    def _new_register(self, value: int = 0) -> int:
        self.registers.append(value)
        return len(self.registers) - 1

    def _varies(self, index: int) -> bool:
        """Whether an atom depends on a loop's counter."""
        if index not in self._varying:
            atom = self._symbols.atoms[index]
            inner = [i for size in atom.operands if isinstance(size, sizes.Size) for own, _ in size.terms for i in own]
            self._varying[index] = any(map(self._varies, inner)) if atom.function else atom.position is None
        return self._varying[index]

    def register(self, size: int) -> int:
        found = self._lasting.get(size)
        if found is not None:
            return found
        if not isinstance(size, sizes.Size):
            return self._lasting.setdefault(size, self._new_register(size))
        for scope in reversed(self._scopes):
            if size in scope:
                return scope[size]
        varies = any(self._varies(index) for factors, _ in size.terms for index in factors)
        words, known = (self._words, self._scopes[-1]) if varies else (self._start, self._lasting)
        known[size] = self._compute(size, varies, words)
        return known[size]

    def _compute(self, size: sizes.Size, varies: bool, words: list[int]) -> int:
        """As `latest * factor + rest`, for the polynomial's latest atom; in a loop, the latest that varies."""
        latest = max(index for factors, _ in size.terms for index in factors if not varies or self._varies(index))
        alone, factor, rest = size.split(latest)
        if alone is not size:
            instruction = [op.MULTIPLY_ADD, *map(self.register, (alone, factor, rest))]
        elif (atom := self._symbols.atoms[latest]).function:
            instruction = [_OPCODES[atom.function], *map(self.register, atom.operands)]
        else:
            assert atom.position is not None, "a loop's counter is used outside its loop"
            self.arguments.append((self._new_register(), atom.position))
            return self.arguments[-1][0]
        words += instruction[0], self._new_register(), *instruction[1:]
        return len(self.registers) - 1

    def buffer(self, buffer: Buffer) -> int:
        if buffer not in self._buffers:
            self._buffers[buffer] = number = len(self._buffers)
            source = buffer.array or 0
            if buffer.data is not None:
                source = len(self.constants)
                self.constants.append(buffer.data)
            size = self.register(buffer.size)
            self._start += op.BUFFER, number, buffer.kind, size, source
        return self._buffers[buffer]

    def begin_job(self, number: int, job: Job) -> None:
        self._words += op.JOB, number
        self._written, self._is_exact = job.writes, job.grain is not None

    def write(self, items: Items) -> None:
        for item in items:
            if isinstance(item, Invocation):
                self._call(item)
            elif isinstance(item, Instruction):
                operands = [*item.numbers, *map(self.register, item.sizes)]
                self._words += item.opcode, *operands
            else:
                self._nested(item)

    def _nested(self, item: Each | When) -> None:
        words, scope = self._words, {}
        if isinstance(item, Each):
            start, stop, counter = self.register(item.start), self.register(item.stop), self._new_register()
            words += op.MULTIPLY_ADD, counter, start, self.register(1), self.register(0)
            index = self._symbols.variable("index")
            scope[index], items = counter, item.body(index)
        else:
            counter, stop, items = self.register(0), self.register(item.amount), item.items
        top = len(words)
        words += op.SKIP_UNLESS_BELOW, counter, stop, 0
        self._scopes.append(scope)
        self.write(items)
        self._scopes.pop()
        if isinstance(item, Each):
            words += op.COUNT_AND_REPEAT, counter, top - len(words)
        words[top + 3] = len(words) - top

    def _kernel(self, kernel: Kernel) -> tuple[int, list[int]]:
        """Its number, and its free sizes. Hashing a kernel is slow, and a job uses each of its own many times."""
        if id(kernel) not in self._described:
            general, free = kernel.without_sizes()
            self._described[id(kernel)] = self.kernels.setdefault(general, len(self.kernels)), free, kernel
        return self._described[id(kernel)][:2]

    def _call(self, call: Invocation) -> None:
        number, free = self._kernel(call.kernel)
        weights, steps = call.weights or (0, 0)
        words = [op.CALL, number, len(free) + len(call.words), len(free) + weights, self.register(steps)]
        for word in (*free, *call.words):
            words += self._reference(word) if isinstance(word, Ref) else (op.PLAIN, self.register(word))
        self._words += words

    def _reference(self, ref: Ref) -> tuple[int, ...]:
        buffer, offset, low, high, present, stand_in = ref
        if not self._is_exact and buffer.data is None:
            low, high = 0, buffer.size
        return (
            op.WRITES if buffer in self._written else op.READS,
            self.buffer(buffer),
            *map(self.register, (offset, low - offset, high - low, present)),
            self.buffer(stand_in or buffer),
        )
