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
        from neurun_tflite.reader import parse

        return Importer(parse(file.data, file.limits), file.limits).signature_graph(file.signature)

    def signatures(self, file: ModelFile) -> list[str]:
        from neurun_tflite.reader import parse

        return list(parse(file.data, file.limits).signatures)


@hookimpl
def neurun_loaders() -> list[Loader]:
    return [TfliteLoader()]
