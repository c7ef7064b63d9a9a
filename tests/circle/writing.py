"""Writing .circle files with ONE's own schema classes, and packing them."""

import io
import json
import zipfile

import flatbuffers
import numpy as np

from tests.environment import require_module

circle = require_module("circle_schema").circle


def table(name, /, **fields):
    made = getattr(getattr(circle, name), f"{name}T")()
    for field, value in fields.items():
        assert hasattr(made, field), f"{name} has no field {field}"
        setattr(made, field, value)
    return made


def pack(model):
    builder = flatbuffers.Builder(1024)
    builder.Finish(model.Pack(builder), file_identifier=b"CIR0")
    return bytes(builder.Output())


def one_operator(name, input_shape, constants, output_shape, options=None, **fields):
    """A float model from "x" and some constants to "y", as the schema's objects."""
    buffers = [table("Buffer"), *(table("Buffer", data=np.frombuffer(c.tobytes(), np.uint8)) for c in constants)]
    tensors = [table("Tensor", name="x", shape=list(input_shape))]
    tensors += [table("Tensor", name=f"c{i}", shape=list(c.shape), buffer=i) for i, c in enumerate(constants, 1)]
    tensors.append(table("Tensor", name="y", shape=list(output_shape)))
    operator = table("Operator", inputs=list(range(len(tensors) - 1)), outputs=[len(tensors) - 1])
    if options:
        operator.builtinOptionsType = getattr(circle.BuiltinOptions.BuiltinOptions, options)
        operator.builtinOptions = table(options, **fields)
    number = getattr(circle.BuiltinOperator.BuiltinOperator, name)
    return table(
        "Model",
        buffers=buffers,
        operatorCodes=[table("OperatorCode", deprecatedBuiltinCode=min(number, 127), builtinCode=number)],
        subgraphs=[table("SubGraph", tensors=tensors, inputs=[0], outputs=operator.outputs, operators=[operator])],
    )


def package_files(models, /, **entries):
    """By path. An underscore in the name of one of the MANIFEST's entries stands for a hyphen."""
    manifest = {"major-version": "1", "minor-version": "3", "patch-version": "0", "models": list(models)}
    manifest["model-types"] = [name.rpartition(".")[2] for name in models]
    manifest |= {key.replace("_", "-"): value for key, value in entries.items()}
    return {"metadata/MANIFEST": json.dumps(manifest).encode(), **models}


def as_zip(files, prefix=""):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(prefix + name), data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def as_folder(files, folder):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder
