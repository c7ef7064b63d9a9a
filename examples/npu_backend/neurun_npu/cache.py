"""Compiled programs on disk, since a real chip's compiler takes seconds."""

from __future__ import annotations

import hashlib
import pickle
from pathlib import Path

from neurun import Graph, Value
from neurun.plugin import DiskCache
from neurun_npu import chip, compiler, memory

# A program made by another version of the compiler must not be found.
_VERSION = hashlib.sha256(b"".join(Path(str(m.__file__)).read_bytes() for m in (chip, compiler, memory))).hexdigest()


def fingerprint(partition: Graph) -> str:
    """A digest of all that a program depends on: parameters, types, quantization, constants and wiring. Not names."""
    numbers = {value: number for number, value in enumerate(partition.inputs)}
    facts: list[object] = [_VERSION, [_facts_of(value) for value in partition.inputs]]
    for node in partition.nodes:
        operands = [numbers[value] if value.data is None else _facts_of(value) for value in node.inputs]
        facts += [repr(node.op), operands, [_facts_of(value) for value in node.outputs]]
        numbers.update({value: number for number, value in enumerate(node.outputs, len(numbers))})
    facts.append([numbers[value] for value in partition.outputs])
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def _facts_of(value: Value) -> object:
    # A Quantization's repr leaves out scales that are per channel.
    quantization = value.quantization and (value.quantization.scales, value.quantization.zero_points)
    contents = None if value.data is None else hashlib.sha256(value.data.tobytes()).hexdigest()
    return str(value.dtype), value.shape, quantization, contents


class ProgramCache:
    def __init__(self) -> None:
        self._disk = DiskCache("npu")

    def program_for(self, partition: Graph) -> chip.Program:
        key = fingerprint(partition)
        if stored := self._disk.get(key):
            # Safe to unpickle: DiskCache uses a folder only if no other user can write to it.
            program: chip.Program = pickle.loads(stored)
        else:
            program = compiler.compile_partition(partition)
            self._disk.put(key, pickle.dumps(program))
        return program
