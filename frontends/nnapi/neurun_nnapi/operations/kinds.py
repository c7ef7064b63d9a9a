"""The annotations from which an operation's signatures are read. Several slots on one are alternatives."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, TypeVar

from neurun import Value, ops
from neurun.errors import Invalid
from neurun_nnapi.codes import FuseCode, OperandCode
from neurun_nnapi.operations.signature import ANY_RANK, Codes, Expected, Slot

T = TypeVar("T")

FLOAT = (OperandCode.TENSOR_FLOAT32, OperandCode.TENSOR_FLOAT16)
QUANT8 = (OperandCode.TENSOR_QUANT8_ASYMM, OperandCode.TENSOR_QUANT8_ASYMM_SIGNED)
INT32 = (OperandCode.TENSOR_INT32,)
BOOL8 = (OperandCode.TENSOR_BOOL8,)
PER_CHANNEL = (OperandCode.TENSOR_QUANT8_SYMM_PER_CHANNEL,)
QUANT8_SYMM = (OperandCode.TENSOR_QUANT8_SYMM,)
QUANT16_SYMM = (OperandCode.TENSOR_QUANT16_SYMM,)
QUANT16_ASYMM = (OperandCode.TENSOR_QUANT16_ASYMM,)
REAL = FLOAT + QUANT8
NUMBER = REAL + INT32
ANY_TENSOR = NUMBER + BOOL8 + PER_CHANNEL + QUANT8_SYMM + QUANT16_SYMM + QUANT16_ASYMM

UP_TO_4D = range(1, 5)


def tensor(
    codes: Codes | Callable[[OperandCode], Codes] | None = None,
    rank: int | range = ANY_RANK,
    *,
    optional: bool = False,
    read: Callable[[Any], Any] = lambda value: value,
) -> Slot:
    return Slot((Expected(codes, [rank] if isinstance(rank, int) else rank, optional),), read)


def several(*slots: Slot, read: Callable[..., Any] = lambda *values: values) -> Slot:
    return Slot(tuple(expected for slot in slots for expected in slot.expected), read)


def repeated(slot: Slot) -> Slot:
    return Slot(slot.expected, lambda *values: values, repeated=True)


def scalars(
    codes: Codes | Callable[[OperandCode], Codes], count: int = 1, read: Callable[..., Any] = lambda number: number
) -> Slot:
    """`read` gets Python numbers."""
    return Slot((Expected(codes),) * count, lambda *values: read(*[value.known().item() for value in values]))


def optional(slot: Slot, default: Any) -> Slot:
    """One operand that is in the list but may have no value."""
    (expected,) = slot.expected
    return Slot(
        (Expected(expected.codes, expected.ranks, optional=True),),
        lambda value: default if value is None else slot.read(value),
    )


def choice(options: Mapping[int, T], what: str) -> Callable[[int], T]:
    def read(number: int) -> T:
        if number not in options:
            raise Invalid(f"{number} is not {what}", remedy=f"choose from {', '.join(str(int(n)) for n in options)}")
        return options[number]

    return read


def if_quantized(codes: Codes) -> Callable[[OperandCode], Codes]:
    """`codes` in a quantized operation, else the operation's own type."""
    return lambda lead: (lead,) if lead in FLOAT else codes


def float_scalar(lead: OperandCode) -> Codes:
    return (OperandCode.FLOAT16 if lead is OperandCode.TENSOR_FLOAT16 else OperandCode.FLOAT32,)


def element_scalar(lead: OperandCode) -> Codes:
    return float_scalar(lead) if lead in FLOAT else INT


def numbers(value: Value) -> tuple[Any, ...]:
    return tuple(value.known().ravel().tolist())


def only_number(value: Value) -> Any:
    if value.type.size != 1:
        raise Invalid(f"expected one number, got {value.type}")
    return value.known().item()


def _amounts(value: Value) -> tuple[tuple[int, int], ...]:
    if value.shape[1] != 2:
        raise Invalid(f"expected two amounts for each axis, got {value.type}")
    return tuple(map(tuple, value.known().tolist()))


INT = (OperandCode.INT32,)
BOOL = (OperandCode.BOOL,)
CLAMPS: dict[int, tuple[float, float] | None] = {
    FuseCode.FUSED_NONE: None,
    FuseCode.FUSED_RELU: ops.RELU,
    FuseCode.FUSED_RELU1: ops.RELU1,
    FuseCode.FUSED_RELU6: ops.RELU6,
}

SAME = tensor()
INDICES = tensor(INT32)

Tensor = Annotated[Value, SAME]
Tensor2D = Annotated[Value, tensor(rank=2)]
Tensor3D = Annotated[Value, tensor(rank=3)]
Image = Annotated[Value, tensor(rank=4)]
UpTo4D = Annotated[Value, tensor(rank=UP_TO_4D)]
Mask = Annotated[Value, tensor(BOOL8)]
Indices = Annotated[Value, INDICES]
Indices1D = Annotated[Value, tensor(INT32, 1)]

Int = Annotated[int, scalars(INT)]
Bool = Annotated[bool, scalars(BOOL)]
Float = Annotated[float, scalars(float_scalar)]
Clamp = Annotated[tuple[float, float] | None, scalars(INT, read=choice(CLAMPS, "a FuseCode"))]

Ints = Annotated[tuple[int, ...], tensor(INT32, 1, read=numbers)]
OptionalInts = Annotated[tuple[int, ...] | None, optional(tensor(INT32, read=numbers), None)]
IntInTensor = Annotated[int, tensor(INT32, read=only_number)]
Amounts = Annotated[Sequence[tuple[int, int]], tensor(INT32, 2, read=_amounts)]

# Pairs are read as (height, width), whichever comes first among the operands.
WIDTH_HEIGHT = scalars(INT, 2, lambda width, height: (height, width))
WidthHeight = Annotated[tuple[int, int], WIDTH_HEIGHT]
HeightWidth = Annotated[tuple[int, int], scalars(INT, 2, lambda *pair: pair)]
