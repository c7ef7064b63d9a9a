"""Which operand lists an operation accepts."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from neurun_nnapi.codes import OperandCode
from neurun_nnapi.errors import bad_data
from neurun_nnapi.operands import MAX_RANK, Operand

Codes = Collection[OperandCode]
ANY_RANK = range(1, MAX_RANK + 1)


@dataclass(frozen=True)
class Expected:
    """One operand. The first whose `codes` are None sets the operation's type, which the others like it share.

    A function for `codes` derives them from that type.
    """

    codes: Codes | Callable[[OperandCode], Codes] | None = None
    ranks: Sequence[int] = ANY_RANK
    optional: bool = False

    def rank_fault(self, rank: int) -> str | None:
        if rank in self.ranks:
            return None
        least, most = self.ranks[0], self.ranks[-1]
        return f"must have rank {least if least == most else f'{least} to {most}'}, got {rank}"


@dataclass(frozen=True)
class Slot:
    """Consecutive operands, which `read` turns into one argument. A repeated slot takes all that are spare."""

    expected: tuple[Expected, ...]
    read: Callable[..., Any] = lambda value: value
    repeated: bool = False


class Position(NamedTuple):
    """An operand's place in a signature: the parameter that it belongs to, and how that is read."""

    name: str
    slot: Slot
    expected: Expected


Form = Sequence[tuple[str, Slot]]
"""The named slots of the inputs, or of the outputs, in one variant of an operation."""


class Signature(NamedTuple):
    inputs: Sequence[Position]
    outputs: Sequence[Position]


def describe(role: str, place: int, position: Position, operand: Operand) -> str:
    name = f"{position.name}, " if position.name else ""
    return f"{role} {place} ({name}operand {operand.number})"


def match(
    types: Codes,
    input_forms: Sequence[Form],
    output_forms: Sequence[Form],
    inputs: Sequence[Operand],
    outputs: Sequence[Operand],
) -> Signature:
    """The signature that the operands fit. Failing that, the error is about the one that fits furthest."""
    faults = []
    for given in _spread(input_forms, len(inputs), "inputs"):
        for made in _spread(output_forms, len(outputs), "outputs"):
            signature = Signature(given, made)
            fault = next(_faults(types, signature, inputs, outputs), None)
            if fault is None:
                return signature
            faults.append(fault)
    raise bad_data(max(faults)[1])


def _spread(forms: Sequence[Form], count: int, what: str) -> list[list[Position]]:
    """A position for each operand, in every form that takes `count` of them."""
    fitting, counts = [], {}
    for form in forms:
        least = sum(len(slot.expected) for _, slot in form)
        open_ended = any(slot.repeated for _, slot in form)
        counts[least] = f"{least} or more" if open_ended else str(least)
        if count == least or (open_ended and count > least):
            fitting.append([position for name, slot in form for position in _positions(name, slot, count - least)])
    if not fitting:
        *fewer, most = (counts[least] for least in sorted(counts))
        raise bad_data(f"takes {', '.join(fewer) + ' or ' if fewer else ''}{most} {what}, got {count}")
    return fitting


def _positions(name: str, slot: Slot, spare: int) -> list[Position]:
    return [Position(name, slot, expected) for expected in slot.expected] * (1 + spare * slot.repeated)


def _faults(
    types: Codes, signature: Signature, inputs: Sequence[Operand], outputs: Sequence[Operand]
) -> Iterator[tuple[int, str]]:
    pairs = list(zip([*signature.inputs, *signature.outputs], [*inputs, *outputs], strict=True))

    def fault(index: int, text: str) -> tuple[int, str]:
        role, place = ("input", index) if index < len(inputs) else ("output", index - len(inputs))
        return index, f"{describe(role, place, *pairs[index])} {text}"

    first = next((i for i, (position, _) in enumerate(pairs) if position.expected.codes is None), 0)
    lead = pairs[first][1].type.code
    if lead not in types:
        yield fault(first, _wrong_type(types, lead))
    for index, ((_, _, expected), (_, type, _)) in enumerate(pairs):
        codes = expected.codes(lead) if callable(expected.codes) else expected.codes or (lead,)
        if type.code not in codes:
            yield fault(index, _wrong_type(codes, type.code))
        # An operand that will be omitted often has a placeholder for a shape.
        if type.dimensions and not expected.optional and (text := expected.rank_fault(len(type.dimensions))):
            yield fault(index, text)


def _wrong_type(allowed: Codes, code: OperandCode) -> str:
    return f"must be {' or '.join(each.name for each in allowed)}, got {code.name}"
