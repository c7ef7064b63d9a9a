"""The members of a .pt2 file: JSON, and raw weights. `torch.export.load` would also unpickle, which runs code."""

from __future__ import annotations

import io
import json
import zipfile
import zlib
from typing import Any

from neurun.errors import InputError, ModelError, Unsupported
from neurun.plugin import ModelFile

_SCHEMA_MAJOR = 8
_EXPORT = "write it with torch.export.save(torch.export.export(module, example_inputs), path)"
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError, OverflowError)


class Archive:
    """`program` is the JSON of the program that the file's signature names, by default the first."""

    def __init__(self, file: ModelFile) -> None:
        try:
            self._zip = zipfile.ZipFile(io.BytesIO(file.data))
        except _DAMAGE as error:
            raise ModelError(f"the archive is damaged: {error}") from None
        file.limits.check("memory_bytes", sum(member.file_size for member in self._zip.filelist), "the unpacked size")
        paths = self._zip.namelist()
        marks = [path for path in paths if path.rpartition("/")[2] == "archive_format"]
        if not marks:
            raise Unsupported("it is a pickle from torch.save or torch.jit.save, which could run any code", _EXPORT)
        self._root, self._read = marks[0].removesuffix("archive_format"), dict[str, bytes]()
        models = f"{self._root}models/"
        names = [path[len(models) : -5] for path in paths if path.startswith(models) and path.endswith(".json")]
        if not names:
            raise Unsupported("it holds no exported program, perhaps only compiled code", _EXPORT)
        if file.signature not in (None, *names):
            raise InputError(f"there is no signature {file.signature!r}", f"choose from {names}")
        self._name = file.signature or names[0]
        self.program = self._json(f"models/{self._name}.json")
        version = self.program.get("schema_version")
        if not isinstance(version, dict) or version.get("major") != _SCHEMA_MAJOR:
            raise Unsupported(f"its schema has version {version}, not {_SCHEMA_MAJOR}", "export it again")
        if f"{self._root}byteorder" in paths and self._member("byteorder") != b"little":
            raise Unsupported("it was saved on a big-endian machine")

    def tensors(self) -> dict[str, tuple[Any, bytes]]:
        """For each parameter, buffer and constant, its description and its storage."""
        found = {}
        for kind in ("weights", "constants"):
            for name, entry in self._json(f"data/{kind}/{self._name}_{kind}_config.json")["config"].items():
                if entry["use_pickle"]:
                    raise Unsupported(f"{name!r} is pickled, and unpickling could run any code", "use plain tensors")
                found[name] = entry["tensor_meta"], self._member(f"data/{kind}/{entry['path_name']}")
        return found

    def _member(self, path: str) -> bytes:
        try:
            if path not in self._read:
                self._read[path] = self._zip.read(self._root + path)
        except KeyError:
            raise ModelError(f"the archive lacks {path!r}", "export it again with a recent PyTorch") from None
        except _DAMAGE as error:
            raise ModelError(f"{path!r} is damaged: {error}") from None
        return self._read[path]

    def _json(self, path: str) -> dict[str, Any]:
        try:
            return dict(json.loads(self._member(path)))
        except (ValueError, TypeError, RecursionError) as error:
            raise ModelError(f"{path!r} is no JSON object: {error}") from None
