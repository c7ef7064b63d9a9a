"""Questions that several passes ask about a value."""

from __future__ import annotations

from collections.abc import Iterator

from neurun import ops
from neurun.ir.sizes import is_fixed
from neurun.ir.types import Shape
from neurun.ir.value import Call, Value
from neurun.recipes.basic import reshape


def is_real(value: Value) -> bool:
    """Whether its arithmetic may be rearranged. float16 may not: every step rounds it visibly."""
    return value.dtype.char in "fd"


def is_per_channel(value: Value) -> bool:
    return value.quantization is not None and value.quantization.axis is not None


def scalar(value: Value) -> float | None:
    """The number in a floating-point constant of one element."""
    if value.data is None or value.data.size != 1 or value.dtype.kind != "f":
        return None
    return float(value.data.item())


def operands(value: Value, function: str) -> tuple[Value, ...]:
    """The inputs, if `value` is that unary or binary function with no clamp; otherwise none."""
    call = value.producer
    if call is None or not isinstance(op := call.op, ops.Unary | ops.Binary) or op.function != function:
        return ()
    return () if isinstance(op, ops.Binary) and op.clamp else call.inputs


def either_way(value: Value, function: str) -> Iterator[tuple[Value, Value]]:
    """The operands of a commutative function, in both orders."""
    if pair := operands(value, function):
        yield pair[0], pair[1]
        yield pair[1], pair[0]


def scaled(value: Value) -> tuple[Value, float] | None:
    """A tensor and the number that it is multiplied by."""
    for x, other in either_way(value, "mul"):
        if number := scalar(other):
            return x, number
    if (pair := operands(value, "div")) and (number := scalar(pair[1])):
        return pair[0], 1 / number
    return None


def shifted(value: Value) -> tuple[Value, float] | None:
    """A tensor and the number that is added to it."""
    for x, other in either_way(value, "add"):
        if (number := scalar(other)) is not None:
            return x, number
    return None


def unreshaped(value: Value) -> Value:
    match value.producer:
        case Call(op=ops.Reshape(), inputs=(source,)):
            return source
    return value


def padded_shape(value: Value, rank: int) -> Shape:
    """The shape as broadcasting sees it."""
    return (1,) * (rank - value.rank) + value.shape


def channel_vector(value: Value, channels: int) -> Value | None:
    """A constant that varies along the last axis alone, as a vector of `channels`."""
    if not is_fixed(channels):
        return None
    if value.data is None or value.shape[-1:] not in ((), (value.data.size,)) or value.data.size not in (1, channels):
        return None
    vector = reshape(value, (value.data.size,))
    return vector if value.data.size == channels else ops.Broadcast(shape=(channels,))(vector)
