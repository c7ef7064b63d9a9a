"""From the bytes of a .tflite file to records. Weights stay views of those bytes."""

from __future__ import annotations

import inspect
import struct
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, TypeVar

import flatbuffers
import numpy as np
import tflite

from neurun import Limits
from neurun.errors import ModelError, Unsupported
from neurun.plugin import Array
from neurun_tflite.records import Model, Operator, Options, Scales, Signature, SparseLevel, Sparsity, Subgraph, Tensor

T = TypeVar("T")

_SCHEMA_VERSION = 3
_MOST_AXES = 16


def _enum_names(enum: type) -> dict[int, str]:
    return {number: name for name, number in vars(enum).items() if isinstance(number, int)}


# The schema has grown since the `tflite` bindings were generated; the additions are spelled out here.
_OPERATORS = _enum_names(tflite.BuiltinOperator) | {209: "STABLEHLO_CASE"}
_TYPES = _enum_names(tflite.TensorType) | {19: "INT2", 20: "UINT4", 21: "FLOAT8_E4M3FN", 22: "FLOAT8_E5M2"}
_QUANTIZATION_DETAILS = {1: "custom quantization", 2: "blockwise quantization", 3: "multi-axis quantization"}
_EXTERNAL_BUFFER_SLOT = 4 + 2 * 10

_OPTIONS, _OPTIONS_2 = _enum_names(tflite.BuiltinOptions), _enum_names(tflite.BuiltinOptions2)
_INDEX_VECTORS = _enum_names(tflite.SparseIndexVector)
_CALLED_SUBGRAPHS = {
    "IF": ("ThenSubgraphIndex", "ElseSubgraphIndex"),
    "WHILE": ("CondSubgraphIndex", "BodySubgraphIndex"),
    "CALL_ONCE": ("InitSubgraphIndex",),
    "STABLEHLO_COMPOSITE": ("DecompositionSubgraphIndex",),
    "STABLEHLO_SCATTER": ("UpdateComputationSubgraphIndex",),
    "STABLEHLO_REDUCE_WINDOW": ("BodySubgraphIndex",),
}


def parse(data: bytes, limits: Limits) -> Model:
    try:
        return _Reader(data, limits).model()
    except (struct.error, IndexError, TypeError, ValueError, OverflowError) as error:
        # The bindings check nothing themselves: these are how a stray offset shows.
        raise _damaged(f"its {len(data):,} bytes do not hold all that it refers to") from error


def _damaged(cause: str) -> ModelError:
    return ModelError(f"the .tflite file is truncated or damaged: {cause}", "download or export it again")


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


def _integers(vector: Array | int) -> tuple[int, ...]:
    """The bindings give 0 for an absent vector."""
    return () if isinstance(vector, int) else tuple(vector.tolist())


def _checked(indices: Iterable[int], count: int, what: str) -> tuple[int, ...]:
    indices = tuple(indices)
    for index in indices:
        if not 0 <= index < count:
            raise _damaged(f"it refers to {what} {index} of {count}")
    return indices


def _pick(items: Sequence[T], index: int, what: str) -> T:
    return items[_checked([index], len(items), what)[0]]


def _union_member(name: str | None, table: Any) -> Any:
    if table is None or name in (None, "NONE"):
        return None
    member = getattr(tflite, name)()
    member.Init(table.Bytes, table.Pos)
    return member


@cache
def _option_readers(kind: type) -> dict[str, Callable[[Any], Any]]:
    return {
        name.removesuffix("AsNumpy"): method
        for name, method in vars(kind).items()
        if inspect.isfunction(method) and method.__code__.co_argcount == 1 and not name.endswith(("Length", "IsNone"))
    }


def _options(operator: Any) -> Options:
    table = _union_member(_OPTIONS.get(operator.BuiltinOptionsType()), operator.BuiltinOptions())
    table = table or _union_member(_OPTIONS_2.get(operator.BuiltinOptions2Type()), operator.BuiltinOptions2())
    return Options({name: read(table) for name, read in _option_readers(type(table)).items()} if table else {})


def _scales(quantization: Any) -> Scales | None:
    scales = quantization.ScaleAsNumpy()
    if isinstance(scales, int) or not scales.size:
        return None
    return Scales(scales, np.atleast_1d(quantization.ZeroPointAsNumpy()), quantization.QuantizedDimension())


def _sparse_level(level: Any) -> SparseLevel:
    if level.Format() == tflite.DimensionType.DENSE:
        return SparseLevel(level.DenseSize())
    segments = _union_member(_INDEX_VECTORS.get(level.ArraySegmentsType()), level.ArraySegments())
    indices = _union_member(_INDEX_VECTORS.get(level.ArrayIndicesType()), level.ArrayIndices())
    if segments is None or indices is None:
        raise _damaged("a sparse tensor lacks its indices")
    return SparseLevel(0, np.atleast_1d(segments.ValuesAsNumpy()), np.atleast_1d(indices.ValuesAsNumpy()))


class _Reader:
    def __init__(self, data: bytes, limits: Limits) -> None:
        self._data, self._limits = data, limits
        self._root = root = tflite.Model.GetRootAs(data)
        # Tables may be shared, so a small file could name far more than it holds.
        self._entries_left = len(data)
        if root.Version() != _SCHEMA_VERSION:
            raise Unsupported(f"the file has schema version {root.Version()}, not {_SCHEMA_VERSION}")
        self._buffers = self._each(root.Buffers, root.BuffersLength(), self._buffer)
        self._codes = self._each(root.OperatorCodes, root.OperatorCodesLength(), self._code)

    def model(self) -> Model:
        root = self._root
        subgraphs = tuple([self._subgraph(index) for index in range(root.SubgraphsLength())])
        if not subgraphs:
            raise _damaged("it has no subgraph")
        signatures = self._each(root.SignatureDefs, root.SignatureDefsLength(), lambda s: self._signature(s, subgraphs))
        return Model(subgraphs, dict(signatures))

    def _spend(self, entries: int) -> None:
        self._entries_left -= entries
        if self._entries_left < 0:
            raise _damaged("it lists more entries than it has bytes")

    def _each(self, table_at: Callable[[int], Any], count: int, read: Callable[[Any], T]) -> tuple[T, ...]:
        self._spend(count)
        return tuple([read(table_at(index)) for index in range(count)])

    def _appended(self, offset: int, size: int) -> Array | None:
        """Bytes stored after the flatbuffer. The offsets 0 and 1 mean that there are none."""
        return np.frombuffer(self._data, np.uint8, size, offset) if offset > 1 else None

    def _buffer(self, buffer: Any) -> Array | None:
        data: Array | int = buffer.DataAsNumpy()
        if isinstance(data, int) or not data.size:
            return self._appended(buffer.Offset(), buffer.Size())
        return data

    def _code(self, code: Any) -> tuple[str, bool]:
        number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
        if number == tflite.BuiltinOperator.CUSTOM:
            return _text(code.CustomCode()), True
        return _OPERATORS.get(number, f"builtin operator {number}"), False

    def _subgraph(self, index: int) -> Subgraph:
        subgraph = self._root.Subgraphs(index)
        self._limits.check("nodes", subgraph.OperatorsLength(), "the number of operators")
        tensors = self._each(subgraph.Tensors, subgraph.TensorsLength(), self._tensor)
        count = len(tensors)
        operators = self._each(subgraph.Operators, subgraph.OperatorsLength(), lambda op: self._operator(op, count))
        inputs = _checked(_integers(subgraph.InputsAsNumpy()), count, "tensor")
        outputs = _checked(_integers(subgraph.OutputsAsNumpy()), count, "tensor")
        self._spend(len(inputs) + len(outputs))
        if len(set(inputs)) < len(inputs):
            raise _damaged("it lists an input twice")
        return Subgraph(index, tensors, operators, inputs, outputs)

    def _tensor(self, tensor: Any) -> Tensor:
        name, shape = _text(tensor.Name()), _integers(tensor.ShapeAsNumpy())
        signature = _integers(tensor.ShapeSignatureAsNumpy())
        if len(shape) > _MOST_AXES or len(signature) > _MOST_AXES or min(shape, default=0) < -1:
            raise _damaged(f"tensor {name[:200]!r} has the shape {list(shape[: _MOST_AXES + 1])}")
        quantization, sparsity, buffer = tensor.Quantization(), tensor.Sparsity(), tensor.Buffer()
        unreadable = None
        if quantization and (details := quantization.DetailsType()):
            unreadable = _QUANTIZATION_DETAILS.get(details, "an unknown kind of quantization")
        if tensor._tab.GetSlot(_EXTERNAL_BUFFER_SLOT, 0, flatbuffers.number_types.Uint32Flags):
            unreadable = "an external buffer"
        return Tensor(
            name=name,
            type_name=_TYPES.get(tensor.Type(), "an unknown type"),
            shape=tuple([1 if size == -1 else size for size in shape]),
            signature=signature if len(signature) == len(shape) else shape,
            scales=_scales(quantization) if quantization else None,
            sparsity=self._sparsity(sparsity) if sparsity else None,
            data=_pick(self._buffers, buffer, "buffer") if buffer else None,
            is_variable=tensor.IsVariable(),
            unreadable=unreadable,
        )

    def _sparsity(self, sparsity: Any) -> Sparsity:
        levels = self._each(sparsity.DimMetadata, sparsity.DimMetadataLength(), _sparse_level)
        return Sparsity(_integers(sparsity.TraversalOrderAsNumpy()), _integers(sparsity.BlockMapAsNumpy()), levels)

    def _operator(self, operator: Any, tensor_count: int) -> Operator:
        name, is_custom = _pick(self._codes, operator.OpcodeIndex(), "operator code")
        inputs, outputs = _integers(operator.InputsAsNumpy()), _integers(operator.OutputsAsNumpy())
        intermediates = _integers(operator.IntermediatesAsNumpy())
        self._spend(len(inputs) + len(outputs) + len(intermediates))
        _checked([*(index for index in inputs if index != -1), *outputs, *intermediates], tensor_count, "tensor")
        options = _options(operator)
        called = [] if is_custom else [options[key] for key in _CALLED_SUBGRAPHS.get(name, ())]
        return Operator(
            name=name,
            is_custom=is_custom,
            inputs=tuple([None if index == -1 else index for index in inputs]),
            outputs=outputs,
            intermediates=intermediates,
            options=options,
            custom_options=self._custom_options(operator) if is_custom else b"",
            subgraphs=_checked(called, self._root.SubgraphsLength(), "subgraph") if called else (),
        )

    def _custom_options(self, operator: Any) -> bytes:
        options = self._appended(operator.LargeCustomOptionsOffset(), operator.LargeCustomOptionsSize())
        return bytes(operator.CustomOptionsAsNumpy() if options is None else options)

    def _signature(self, signature: Any, subgraphs: Sequence[Subgraph]) -> tuple[str, Signature]:
        count = len(_pick(subgraphs, signature.SubgraphIndex(), "subgraph").tensors)

        def entry(mapping: Any) -> tuple[str, int]:
            return _text(mapping.Name()), _checked([mapping.TensorIndex()], count, "tensor")[0]

        inputs = self._each(signature.Inputs, signature.InputsLength(), entry)
        outputs = self._each(signature.Outputs, signature.OutputsLength(), entry)
        return _text(signature.SignatureKey()), Signature(signature.SubgraphIndex(), dict(inputs), dict(outputs))
