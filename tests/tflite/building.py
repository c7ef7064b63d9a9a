"""Writing .tflite models with LiteRT's own schema classes."""

from dataclasses import dataclass, field

import flatbuffers
import numpy as np

from tests.environment import require_module

schema = require_module("ai_edge_litert.schema_py_generated")


@dataclass(eq=False)
class Tensor:
    """With `data`, a constant, unless it is `fed` as an input. `stored` overrides the buffer's bytes."""

    dtype: str = "float32"
    shape: tuple = ()
    data: np.ndarray | None = None
    fed: bool = False
    scale: float | np.ndarray | None = None
    zero_point: int = 0
    axis: int = 0
    name: str | None = None
    signature: tuple | None = None
    variable: bool = False
    stored: bytes | None = None
    sparsity: object = None


def const(data, dtype=None, **fields):
    """Python's integers become int32 and its floats float32."""
    array = np.asarray(data, dtype)
    if dtype is None and not isinstance(data, np.ndarray | np.generic) and array.dtype.kind in "if":
        array = array.astype(array.dtype.kind + "4")
    return Tensor(array.dtype.name, array.shape, array, **fields)


def fed(data, dtype=None, **fields):
    return const(data, dtype, fed=True, **fields)


@dataclass
class Op:
    """`options` is a table of the schema, or the bytes of a custom operator."""

    name: str
    inputs: list
    outputs: list
    options: object = None
    intermediates: list = field(default_factory=list)


@dataclass
class Subgraph:
    """By default the inputs are the fed tensors, and the outputs those of the last operator."""

    ops: list
    inputs: list | None = None
    outputs: list | None = None
    signature: str | None = None

    def __post_init__(self):
        if self.inputs is None:
            self.inputs = list(dict.fromkeys(t for op in self.ops for t in op.inputs if t and t.fed))
        if self.outputs is None:
            self.outputs = self.ops[-1].outputs


def options(kind, **fields):
    table = getattr(schema, f"{kind}OptionsT")()
    for name, value in fields.items():
        assert hasattr(table, name), f"{kind} has no option {name}"
        setattr(table, name, value)
    return table


def assemble(*subgraphs):
    """The model as the schema's objects, for tests that go on to alter it."""
    model = schema.ModelT(version=3, operatorCodes=[], subgraphs=[], buffers=[schema.BufferT()], signatureDefs=[])
    for subgraph in subgraphs:
        _add_subgraph(model, subgraph)
    return model


def pack(model):
    builder = flatbuffers.Builder(1024)
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def build(*subgraphs):
    return pack(assemble(*subgraphs))


def _add_subgraph(model, subgraph):
    used = [t for op in subgraph.ops for t in (*op.inputs, *op.outputs, *op.intermediates) if t]
    positions = {tensor: i for i, tensor in enumerate(dict.fromkeys([*subgraph.inputs, *used, *subgraph.outputs]))}

    def indices(tensors):
        return [positions.get(tensor, -1) for tensor in tensors]

    def by_name(tensors):
        return [schema.TensorMapT(name=f"{t.name}_alias", tensorIndex=positions[t]) for t in tensors]

    if subgraph.signature:
        ends = by_name(subgraph.inputs), by_name(subgraph.outputs)
        model.signatureDefs.append(schema.SignatureDefT(*ends, subgraph.signature, subgraphIndex=len(model.subgraphs)))
    tensors = [_tensor(model, tensor, position) for tensor, position in positions.items()]
    operators = [_operator(model, op, indices) for op in subgraph.ops]
    model.subgraphs.append(schema.SubGraphT(tensors, indices(subgraph.inputs), indices(subgraph.outputs), operators))


def _tensor(model, tensor, position):
    table = schema.TensorT(list(tensor.shape), getattr(schema.TensorType, tensor.dtype.upper()))
    table.name = f"t{position}" if tensor.name is None else tensor.name
    table.isVariable, table.sparsity, table.shapeSignature = tensor.variable, tensor.sparsity, tensor.signature
    if tensor.scale is not None:
        scales = np.atleast_1d(tensor.scale).tolist()
        table.quantization = schema.QuantizationParametersT(
            scale=scales, zeroPoint=[tensor.zero_point] * len(scales), quantizedDimension=tensor.axis
        )
    if tensor.data is not None and not tensor.fed:
        table.buffer = len(model.buffers)
        model.buffers.append(schema.BufferT(np.frombuffer(tensor.stored or tensor.data.tobytes(), np.uint8)))
    return table


def _operator(model, op, indices):
    number = getattr(schema.BuiltinOperator, op.name, schema.BuiltinOperator.CUSTOM)
    is_custom = number == schema.BuiltinOperator.CUSTOM
    version = 2 if op.name == "BROADCAST_TO" else 1
    model.operatorCodes.append(schema.OperatorCodeT(min(number, 127), op.name if is_custom else None, version, number))
    table = schema.OperatorT(len(model.operatorCodes) - 1, indices(op.inputs), indices(op.outputs))
    table.intermediates = indices(op.intermediates)
    kind = type(op.options).__name__.removesuffix("T")
    if is_custom:
        table.customOptions = list(op.options or b"")
    elif hasattr(schema.BuiltinOptions, kind):
        table.builtinOptionsType, table.builtinOptions = getattr(schema.BuiltinOptions, kind), op.options
    elif op.options is not None:
        table.builtinOptions2Type, table.builtinOptions2 = getattr(schema.BuiltinOptions2, kind), op.options
    return table
