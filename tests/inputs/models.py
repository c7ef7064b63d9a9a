"""Small .tflite models with metadata, written slot by slot as metadata_schema.fbs orders them."""

import io
import zipfile

import flatbuffers
import numpy as np

from tests.tflite.building import Op, Subgraph, Tensor, assemble, const, options, pack, schema


def _write(builder, item):
    """A dictionary is a table by slot, a list a vector of tables, and a NumPy scalar a number of its type."""
    if isinstance(item, str):
        return builder.CreateString(item)
    if isinstance(item, np.ndarray):
        return builder.CreateNumpyVector(item)
    if isinstance(item, list):
        offsets = [_write(builder, each) for each in item]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    offsets = {slot: _write(builder, each) for slot, each in item.items() if not isinstance(each, np.generic)}
    builder.StartObject(max(item, default=-1) + 1)
    for slot, each in item.items():
        if slot in offsets:
            builder.PrependUOffsetTRelativeSlot(slot, offsets[slot], 0)
        else:
            getattr(builder, f"Prepend{each.dtype.name.capitalize()}Slot")(slot, each.item(), 0)
    return builder.EndObject()


def picture(mean, std):
    normalisation = {0: np.float32(mean), 1: np.float32(std)}
    return {3: {0: np.uint8(2), 1: {0: np.int8(1)}}, 4: [{0: np.uint8(1), 1: normalisation}]}


def sound(rate, channels=1):
    return {3: {0: np.uint8(4), 1: {0: np.uint32(rate), 1: np.uint32(channels)}}}


def with_metadata(subgraph, inputs, labels=None):
    """`labels` is the text of the first output's label file."""
    files = [{0: "README", 2: np.int8(1)}, {0: "labels.txt", 2: np.int8(2)}, {0: "fr.txt", 2: np.int8(2)}]
    outputs = [{6: files}, *[{}] * (len(subgraph.outputs) - 1)]
    builder = flatbuffers.Builder()
    builder.Finish(_write(builder, {3: [{2: inputs, 3: outputs}]}), file_identifier=b"M001")
    model = assemble(subgraph)
    model.metadata = [schema.MetadataT("TFLITE_METADATA", len(model.buffers))]
    model.buffers.append(schema.BufferT(np.frombuffer(builder.Output(), np.uint8)))
    file = io.BytesIO(pack(model))
    if labels is not None:
        with zipfile.ZipFile(file, "a") as archive:
            for name, text in {"README": "about", "fr.txt": "rouge", "labels.txt": labels}.items():
                archive.writestr(name, text)
    return file.getvalue()


def passing(shape, dtype="float32", signature=None, **quantization):
    """Gives its input `x` as `y`, which shows what it was fed."""
    x, y = (Tensor(dtype, shape, name=name, **quantization) for name in "xy")
    return Subgraph([Op("RESHAPE", [x, const(list(shape))], [y])], [x], signature=signature)


def colour_classifier():
    """Scores red, green and blue by their means."""
    x, y = Tensor(shape=(1, 5, 6, 3), name="x"), Tensor(shape=(1, 3), name="y")
    return Subgraph([Op("MEAN", [x, const([1, 2])], [y], options("Reducer"))], [x])
