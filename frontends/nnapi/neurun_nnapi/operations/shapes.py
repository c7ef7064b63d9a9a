"""Operations that move elements, or depend on shapes alone."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Literal

from neurun import ElementType, Value, constant, ops
from neurun.errors import Invalid
from neurun.recipes import shapes
from neurun.recipes.basic import reshape, transpose
from neurun_nnapi.codes import OperandCode
from neurun_nnapi.codes import OperationCode as Op
from neurun_nnapi.codes import OperationCodeEx as Ex
from neurun_nnapi.operations.kinds import (
    ANY_TENSOR,
    BOOL8,
    FLOAT,
    INDICES,
    INT,
    INT32,
    NUMBER,
    REAL,
    SAME,
    UP_TO_4D,
    Amounts,
    Bool,
    Image,
    Int,
    IntInTensor,
    Ints,
    OptionalInts,
    Tensor,
    UpTo4D,
    choice,
    element_scalar,
    only_number,
    repeated,
    scalars,
    tensor,
)
from neurun_nnapi.operations.table import operation
from neurun_nnapi.operations.windows import in_layout

movement = partial(operation, arithmetic=False)

Tensors = Annotated[Sequence[Value], repeated(SAME)]
_PARTS = repeated(SAME)


@movement(Op.RESHAPE, NUMBER)
def reshape_(x: UpTo4D, shape: Ints) -> Value:
    return reshape(x, shape)


@movement(Op.SQUEEZE, REAL)
def squeeze(x: UpTo4D, axes: OptionalInts) -> Value:
    return shapes.squeeze(x, axes or None)


@movement(Op.EXPAND_DIMS, NUMBER)
def expand_dims(x: Tensor, axis: Int) -> Value:
    return shapes.expand_dims(x, axis)


@movement(Op.TRANSPOSE, REAL)
def transpose_(x: UpTo4D, permutation: OptionalInts) -> Value:
    return transpose(x, permutation or reversed(range(x.rank)))


@movement(Op.CHANNEL_SHUFFLE, REAL)
def channel_shuffle(x: UpTo4D, groups: Int, axis: Int) -> Value:
    axis = x.type.axis(axis)
    if groups <= 0 or x.shape[axis] % groups:
        raise Invalid(f"{x.shape[axis]} channels do not divide into {groups} groups")
    grouped = reshape(x, (math.prod(x.shape[:axis]), groups, x.shape[axis] // groups, math.prod(x.shape[axis + 1 :])))
    return reshape(transpose(grouped, (0, 2, 1, 3)), x.shape)


@movement(Op.DEPTH_TO_SPACE, REAL)
def depth_to_space(x: Image, block: Int, nchw: Bool = False) -> Value:
    return in_layout(nchw, lambda x: shapes.depth_to_space(x, block), x)


@movement(Op.SPACE_TO_DEPTH, REAL)
def space_to_depth(x: Image, block: Int, nchw: Bool = False) -> Value:
    return in_layout(nchw, lambda x: shapes.space_to_depth(x, block), x)


@movement(Op.BATCH_TO_SPACE_ND, REAL)
def batch_to_space(x: Image, block: Ints, nchw: Bool = False) -> Value:
    return in_layout(nchw, lambda x: shapes.batch_to_space(x, block, [(0, 0)] * 2), x)


@movement(Op.SPACE_TO_BATCH_ND, REAL)
def space_to_batch(x: Image, block: Ints, padding: Amounts, nchw: Bool = False) -> Value:
    return in_layout(nchw, lambda x: shapes.space_to_batch(x, block, padding), x)


@movement(Op.CONCATENATION, REAL)
def concatenation(
    parts: Annotated[Sequence[Value], repeated(tensor(rank=UP_TO_4D))], axis: Int, *, output: ElementType
) -> Value:
    return shapes.concat(parts, axis, output)


@movement(Op.PACK, NUMBER)
def pack(axis: Int, parts: Tensors, *, output: ElementType) -> Value:
    return shapes.stack(parts, axis, output)


@movement(Ex.PACK_EX, NUMBER + BOOL8)
def pack_ex(parts: Tensors, count: Int, axis: Int, *, output: ElementType) -> Value:
    _require_count(count, parts)
    return shapes.stack(parts, axis, output)


def _require_count(count: int, operands: Sequence[object]) -> None:
    if count != len(operands):
        raise Invalid(f"the count is {count}, but there are {len(operands)} operands")


@movement(Op.SPLIT, NUMBER, _PARTS)
def split(x: Tensor, axis: Int, count: Int, *, outputs: Sequence[ElementType]) -> Sequence[Value]:
    _require_count(count, outputs)
    return shapes.split(x, count, axis)


@movement(Ex.SPLIT_V_EX, NUMBER + BOOL8, _PARTS)
def split_v(
    x: Tensor, sizes: Ints, axis: IntInTensor, count: Int, *, outputs: Sequence[ElementType]
) -> Sequence[Value]:
    _require_count(count, outputs)
    # nnfw's callers ask for equal parts with equal sizes, whatever those add up to.
    return shapes.split(x, len(sizes) if len(set(sizes)) == 1 else sizes, axis)


@movement(Ex.UNPACK_EX, NUMBER + BOOL8, _PARTS)
def unpack(x: Tensor, count: Int, axis: Int, *, outputs: Sequence[ElementType]) -> Sequence[Value]:
    _require_count(count, outputs)
    _require_count(x.shape[x.type.axis(axis)], outputs)
    return shapes.unstack(x, axis)


@movement(Op.SLICE, NUMBER)
def slice_(x: Tensor, begin: Ints, size: Ints) -> Value:
    if not len(begin) == len(size) == x.rank:
        raise Invalid(f"begin and size must each have {x.rank} entries")
    sizes = [extent - start if n == -1 else n for extent, start, n in zip(x.shape, begin, size, strict=True)]
    return ops.Slice(start=begin, size=tuple(sizes), step=(1,) * x.rank)(x)


@movement(Op.STRIDED_SLICE, REAL)
def strided_slice(
    x: UpTo4D, begin: Ints, end: Ints, strides: Ints, begin_mask: Int, end_mask: Int, shrink_mask: Int
) -> Value:
    if len(begin) != x.rank:
        raise Invalid(f"begin, end and strides must each have {x.rank} entries")
    cut = shapes.strided_slice(x, begin, end, strides, begin_mask=begin_mask, end_mask=end_mask)
    shrunk = [axis for axis in range(x.rank) if shrink_mask >> axis & 1]
    if any(strides[axis] < 0 for axis in shrunk):
        raise Invalid("an axis that is shrunk away needs a positive stride")
    return shapes.squeeze(cut, shrunk)


@movement(Op.REVERSE, NUMBER)
def reverse(x: Annotated[Value, tensor(rank=range(1, 9))], axis: IntInTensor) -> Value:
    return shapes.reverse(x, [axis])


@movement(Ex.REVERSE_EX, NUMBER + BOOL8)
def reverse_ex(x: Tensor, axes: Ints) -> Value:
    return shapes.reverse(x, axes)


@movement(Op.TILE, NUMBER)
def tile(x: Tensor, multiples: Ints) -> Value:
    return shapes.tile(x, multiples)


@movement(Op.PAD, REAL)
def pad(x: UpTo4D, padding: Amounts) -> Value:
    return ops.Pad(amounts=tuple(padding))(x)


@movement(Op.PAD_V2, REAL)
def pad_v2(x: UpTo4D, padding: Amounts, value: Annotated[float, scalars(element_scalar)]) -> Value:
    return ops.Pad(amounts=tuple(padding), value=value)(x)


_MIRRORS = scalars(INT, read=choice({0: "reflect", 1: "symmetric"}, "a mirroring mode"))


@movement(Op.MIRROR_PAD, NUMBER)
def mirror_pad(x: Tensor, padding: Amounts, mode: Annotated[Literal["reflect", "symmetric"], _MIRRORS]) -> Value:
    return ops.Pad(amounts=tuple(padding), mode=mode)(x)


@movement(Op.FILL, FLOAT + INT32)
def fill(shape: Ints, value: Annotated[Value, tensor(element_scalar)]) -> Value:
    return ops.Broadcast(shape=shape)(value)


@movement(Ex.FILL_EX, NUMBER + BOOL8)
def fill_ex(shape: Ints, value: Tensor) -> Value:
    return fill(shape, reshape(value, ()))


@movement(Ex.ZEROS_LIKE_EX, NUMBER + BOOL8)
def zeros_like(x: Tensor) -> Value:
    return fill(x.shape, constant(x.element.zero_point, x.element))


Bound = Annotated[float, tensor(read=only_number)]


@movement(Ex.RANGE_EX, (OperandCode.TENSOR_FLOAT32, *INT32))
def range_(start: Bound, limit: Bound, delta: Bound, *, output: ElementType) -> Value:
    return shapes.progression(start, limit, delta, output.dtype)


@movement(Op.RANK, ANY_TENSOR, tensor(INT))
def rank(x: Tensor) -> Value:
    return constant(x.rank, "int32")


@movement(Ex.SHAPE_EX, ANY_TENSOR, INDICES)
def shape(x: Tensor) -> Value:
    return constant(x.shape, "int32")
