"""Operations that pick by index, key, hash or chance."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal

from neurun import ElementType, Value, constant, ops
from neurun.errors import Invalid
from neurun.recipes import lookup, sampling, shapes
from neurun.recipes.basic import convert, reinterpret, reshape
from neurun_nnapi.codes import OperandCode
from neurun_nnapi.codes import OperationCode as Op
from neurun_nnapi.codes import OperationCodeEx as Ex
from neurun_nnapi.operations.kinds import (
    FLOAT,
    INDICES,
    INT,
    NUMBER,
    SAME,
    Indices,
    Indices1D,
    Int,
    IntInTensor,
    Ints,
    Tensor,
    Tensor2D,
    choice,
    scalars,
    several,
    tensor,
)
from neurun_nnapi.operations.signature import ANY_RANK
from neurun_nnapi.operations.table import operation


@operation(Op.GATHER, NUMBER, arithmetic=False)
def gather(x: Tensor, axis: Int, indices: Indices) -> Value:
    return ops.Gather(axis=axis)(x, indices)


@operation(Op.EMBEDDING_LOOKUP, NUMBER, arithmetic=False)
def embedding_lookup(lookups: Indices1D, values: Annotated[Value, tensor(rank=ANY_RANK[1:])]) -> Value:
    return ops.Gather()(values, lookups)


@operation(Op.HASHTABLE_LOOKUP, NUMBER, several(SAME, tensor([OperandCode.TENSOR_QUANT8_ASYMM])), arithmetic=False)
def hashtable_lookup(lookups: Indices1D, keys: Indices1D, values: Tensor) -> Sequence[Value]:
    found, hits = lookup.hashtable_lookup(lookups, keys, values)
    return found, convert(hits, "float32")


_PROJECTIONS = {1: "sparse_overlapping", 2: "dense", 3: "sparse"}


@operation(Op.LSH_PROJECTION, FLOAT, INDICES, arithmetic=False)
def lsh_projection(
    seeds: Tensor2D,
    x: Annotated[Value, tensor(NUMBER)],
    weights: Annotated[Value | None, tensor(rank=1, optional=True)],
    kind: Annotated[
        Literal["dense", "sparse", "sparse_overlapping"], scalars(INT, read=choice(_PROJECTIONS, "a projection type"))
    ],
) -> Value:
    return lookup.lsh_projection(seeds, x, weights, kind)


@operation(Ex.ONE_HOT_EX, NUMBER, arithmetic=False)
def one_hot(indices: Indices, depth: IntInTensor, on: Tensor, off: Tensor, axis: Int) -> Value:
    return shapes.one_hot(indices, depth, reshape(on, ()), reshape(off, ()), axis)


@operation(Op.RANDOM_MULTINOMIAL, FLOAT, INDICES)
def random_multinomial(logits: Tensor2D, samples: Int, seeds: Indices1D) -> Value:
    words = ops.RandomWords(count=logits.shape[0] * samples * 2)
    key, stream = _two_seeds(seeds)
    return sampling.multinomial(logits, words(_state(key, constant([0], "int64"), stream), logits))


_STATELESS_KEY = 0x02461E293EC8F720


@operation(Ex.STATELESS_RANDOM_UNIFORM_EX, [OperandCode.TENSOR_FLOAT32])
def stateless_random_uniform(shape: Ints, seeds: Indices1D) -> Value:
    """As in TensorFlow, the seeds are first scrambled into a key and a stream."""
    scrambled = ops.RandomWords(count=4)(_state(constant([_STATELESS_KEY], "int64"), *_two_seeds(seeds)))
    key, stream = shapes.split(reinterpret(reshape(scrambled, (2, 2)), ElementType("int64")), 2, 0)
    words = ops.RandomWords(count=math.prod(shape))(_state(key, constant([0], "int64"), stream))
    return reshape(sampling.uniform(words), shape)


def _two_seeds(seeds: Value) -> list[Value]:
    if seeds.shape != (2,):
        raise Invalid(f"expected two seeds, got {seeds.type}")
    return shapes.split(convert(seeds, "int64"), 2, 0)


def _state(key: Value, start: Value, stream: Value) -> Value:
    return shapes.concat([key, start, stream], 0)
