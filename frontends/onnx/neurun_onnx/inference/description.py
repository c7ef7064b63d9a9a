"""What a session tells of its model: inputs, outputs and metadata, in ONNX Runtime's terms."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial

from onnx import ModelProto, ValueInfoProto, shape_inference

from neurun_onnx.tensors import Kind, kind_name

Sizes = list[int | str | None]
"""A free size has its name, or None. An unknown rank looks like that of a scalar."""

# Shape inference reads only small constants, such as axes and sizes.
_LARGEST_KEPT = 128
_NO_VERSION = (1 << 63) - 1


def type_string(kind: Kind) -> str:
    return f"tensor({kind_name(kind)})"


class NodeArg:
    """An output's type and shape may take shape inference, which few programs ask for, so they are found late."""

    def __init__(self, name: str, describe: Callable[[], ValueInfoProto]) -> None:
        self.name, self._describe = name, describe

    @property
    def type(self) -> str:
        return type_string(self._describe().type.tensor_type.elem_type)

    @property
    def shape(self) -> Sizes:
        dims = self._describe().type.tensor_type.shape.dim
        return [
            dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None for dim in dims
        ]

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class Description:
    """It takes the weights out of `model`, and keeps a copy of the rest."""

    def __init__(self, model: ModelProto) -> None:
        graph = model.graph
        attributes = (attribute for node in graph.node for attribute in node.attribute)
        for tensor in (*graph.initializer, *(attribute.t for attribute in attributes if attribute.HasField("t"))):
            if math.prod(tensor.dims) > _LARGEST_KEPT:
                for contents in ("raw_data", "float_data", "int32_data", "int64_data", "double_data", "uint64_data"):
                    tensor.ClearField(contents)
        # A parsed message frees nothing until all of it goes.
        self._model = model = ModelProto.FromString(model.SerializeToString())
        constants = {tensor.name for tensor in model.graph.initializer}
        inputs = [NodeArg(info.name, partial(model.graph.input.__getitem__, i)) for i, info in enumerate(graph.input)]
        self.inputs = [arg for arg in inputs if arg.name not in constants]
        self.overridable = [arg for arg in inputs if arg.name in constants and model.ir_version >= 4]
        self.outputs = [NodeArg(info.name, partial(self._output, i)) for i, info in enumerate(graph.output)]
        self.metadata = ModelMetadata(
            producer_name=model.producer_name,
            graph_name=graph.name,
            domain=model.domain,
            description=model.doc_string,
            graph_description=graph.doc_string,
            version=model.model_version if model.HasField("model_version") else _NO_VERSION,
            custom_metadata_map={entry.key: entry.value for entry in model.metadata_props},
        )

    def fix_sizes(self, by_name: Mapping[str, int], by_denotation: Mapping[str, int]) -> set[str]:
        """Gives the names of the inputs that have such a size."""
        changed = set()
        for info in self._model.graph.input:
            for dim in info.type.tensor_type.shape.dim:
                size = by_name.get(dim.dim_param, by_denotation.get(dim.denotation.lower()))
                if size is not None and not dim.HasField("dim_value"):
                    dim.dim_value = size
                    changed.add(info.name)
        return changed

    def _output(self, position: int) -> ValueInfoProto:
        return self._inferred_outputs[position]

    @cached_property
    def _inferred_outputs(self) -> list[ValueInfoProto]:
        graph = self._model.graph
        stated = {dim.dim_param for info in (*graph.input, *graph.output) for dim in info.type.tensor_type.shape.dim}
        outputs = list(shape_inference.infer_shapes(self._model, data_prop=True).graph.output)
        for info in outputs:
            for dim in info.type.tensor_type.shape.dim:
                # Inference makes up a name for each size that it cannot tell.
                if dim.dim_param.startswith("unk__") and dim.dim_param not in stated:
                    dim.ClearField("dim_param")
        return outputs
