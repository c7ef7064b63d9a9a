"""Registers the .tflite format. Imported at every start, so the parser is imported only when needed."""

from __future__ import annotations

from neurun.plugin import Graph, Loader, ModelFile, hookimpl

NEURUN_INTERFACE = 1


class TfliteLoader:
    name = ".tflite"

    def recognises(self, data: bytes) -> bool:
        return data[4:8] == b"TFL3"

    def load(self, file: ModelFile) -> Graph:
        from neurun_tflite.importer import Importer
        from neurun_tflite.reader import read_model

        return Importer(read_model(file.data, file.limits), file.limits).signature_graph(file.signature)


@hookimpl
def neurun_loaders() -> list[Loader]:
    return [TfliteLoader()]
