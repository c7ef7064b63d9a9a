"""What a .tflite file states about its inputs and classes.

TFLite metadata is a second flatbuffer, kept in one of the model's buffers. The files that it names, such as labels,
are in a zip archive appended to the model.
"""

from __future__ import annotations

import io
import struct
import zipfile
from contextlib import suppress
from typing import Any

from flatbuffers import flexbuffers

from neurun.errors import ModelError
from neurun.plugin import ModelFile, unique_names
from neurun_tflite import schema
from neurun_tflite.reader import parse
from neurun_tflite.records import Subgraph
from neurun_tflite.tables import Fields, Tables

_MOST_LABEL_BYTES = 16 << 20

# The parts of the model's schema and the metadata's that are read, in the notation of `tables.py`.
_MODEL = "- - - - Buffers:[table] - Metadata:[table]"
_ENTRY = "Name:text Buffer:u32"
_ROOT = "- - - Subgraphs:[table]"
_SUBGRAPH = "- - Inputs:[table] Outputs:[table]"
_TENSOR = "- - - Content:table ProcessUnits:[table] - Files:[table]"
_UNION = "Kind:u8 Value:table"
_FILE = "Name:text - Kind:i8"
_IMAGE, _IMAGE_KIND = "ColourSpace:i8", 2
_AUDIO, _AUDIO_KIND = "SampleRate:u32 Channels:u32", 4
_NORMALISATION, _NORMALISATION_KIND = "Mean:[f32] Std:[f32]", 1
_LABEL_FILE_KINDS = (2, 3)  # For the positions along an axis, and for a tensor's values.
_CHANNELS = {1: 3, 2: 1}  # By colour space: RGB and grey.


def read_metadata(file: ModelFile) -> dict[str, Any]:
    """In the form that docs/plugins.md gives for a loader's `metadata`."""
    model = parse(file.data, file.limits)
    signature = model.signatures.get(file.signature) if file.signature is not None else None
    subgraph = model.subgraphs[signature.subgraph if signature else 0]
    if signature:
        input_names, output_names = signature.inputs, signature.outputs
    else:
        input_names = {subgraph.names[index]: index for index in subgraph.inputs}
        names = unique_names([subgraph.names[index] for index in subgraph.outputs], "output")
        output_names = dict(zip(names, subgraph.outputs, strict=True))
    try:
        inputs, label_files = _describe(file.data, subgraph)
    except (struct.error, TypeError, ValueError, OverflowError, IndexError) as error:
        raise ModelError("its TFLite metadata is damaged", "download or export it again") from error
    packed = {name: _packed_lines(file.data, name) for name in set(label_files.values())}
    labels = {index: lines for index, name in label_files.items() if (lines := packed[name])}
    return {
        "inputs": {name: inputs[index] for name, index in input_names.items() if inputs.get(index)},
        "labels": {name: labels[index] for name, index in output_names.items() if index in labels},
        "detector_classes": _detector_classes(subgraph),
    }


def _describe(data: bytes, subgraph: Subgraph) -> tuple[dict[int, Fields], dict[int, str]]:
    """By tensor index, what each input expects and the name of each output's label file."""
    tables = _metadata_tables(data)
    if tables is None or subgraph.index >= len(subgraphs := tables.read(tables.root, _ROOT)["Subgraphs"]):
        return {}, {}
    described = tables.read(subgraphs[subgraph.index], _SUBGRAPH)
    inputs, outputs = (tables.read_all(described[key], _TENSOR) for key in ("Inputs", "Outputs"))
    return (
        {index: _expectations(tables, tensor) for index, tensor in _paired(subgraph.inputs, inputs)},
        {index: name for index, tensor in _paired(subgraph.outputs, outputs) if (name := _label_file(tables, tensor))},
    )


def _paired(indices: tuple[int, ...], tensors: list[Fields]) -> list[tuple[int, Fields]]:
    """Metadata describes tensors by position. If the counts differ, it was written for some other graph."""
    return list(zip(indices, tensors, strict=True)) if len(indices) == len(tensors) else []


def _metadata_tables(data: bytes) -> Tables | None:
    tables = Tables(data)
    model = tables.read(tables.root, _MODEL)
    for entry in tables.read_all(model["Metadata"], _ENTRY):
        if entry["Name"] == "TFLITE_METADATA":
            buffer = tables.read(model["Buffers"][entry["Buffer"]], schema.BUFFER)
            stored = buffer["Data"].tobytes() or data[buffer["Offset"] : buffer["Offset"] + buffer["Size"]]
            # Another identifier marks a version with another layout.
            return Tables(stored) if stored[4:8] == b"M001" else None
    return None


def _member(tables: Tables, position: int | None, kind: int, layout: str) -> Fields | None:
    """The union that a table begins with, if it holds this kind."""
    union = tables.read(position, _UNION) if position else None
    return tables.read(union["Value"], layout) if union and union["Kind"] == kind and union["Value"] else None


def _expectations(tables: Tables, tensor: Fields) -> Fields:
    stated: Fields = {}
    if (image := _member(tables, tensor["Content"], _IMAGE_KIND, _IMAGE)) and image["ColourSpace"] in _CHANNELS:
        stated |= {"channels": _CHANNELS[image["ColourSpace"]], "bgr": False}
    if audio := _member(tables, tensor["Content"], _AUDIO_KIND, _AUDIO):
        return {"sample_rate": audio["SampleRate"] or None, "channels": audio["Channels"] or None}
    for unit in tensor["ProcessUnits"]:
        if normalisation := _member(tables, unit, _NORMALISATION_KIND, _NORMALISATION):
            stated |= {key.lower(): tuple(normalisation[key].tolist()) or None for key in ("Mean", "Std")}
    return stated


def _label_file(tables: Tables, tensor: Fields) -> str | None:
    """The first is the default; any others are translations."""
    return next((f["Name"] for f in tables.read_all(tensor["Files"], _FILE) if f["Kind"] in _LABEL_FILE_KINDS), None)


def _packed_lines(data: bytes, name: str) -> list[str]:
    """Empty if the file is not there: tools that rewrite a model keep its metadata, but drop the archive."""
    try:
        if not zipfile.is_zipfile(io.BytesIO(data)):
            return []
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if name not in archive.namelist():
                return []
            entry = archive.getinfo(name)
            # zipfile bounds the output of these two methods alone.
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError("its compression is not supported")
            if entry.file_size > _MOST_LABEL_BYTES:
                raise ValueError(f"it has more than {_MOST_LABEL_BYTES:,} bytes")
            with archive.open(entry) as packed:
                lines = packed.read(_MOST_LABEL_BYTES).rstrip().splitlines()
    except Exception as error:  # zipfile has no one exception for a damaged archive.
        raise ModelError(f"its label file {name!r} cannot be read: {error}") from error
    return [line.decode("utf-8-sig", errors="replace").strip() for line in lines]


def _detector_classes(subgraph: Subgraph) -> int | None:
    """Without the background. Damaged options are reported when the operator is lowered."""
    steps = [operator for operator in subgraph.operators if operator.name == "TFLite_Detection_PostProcess"]
    with suppress(LookupError, ValueError, TypeError, OverflowError, struct.error):
        (step,) = steps
        return int(flexbuffers.GetRoot(step.custom_options).AsMap["num_classes"].AsInt)
    return None
