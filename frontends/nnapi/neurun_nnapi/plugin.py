"""The entry point: the `nnapi-lib` command, and the reader of conformance vectors."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from neurun.plugin import hookimpl

if TYPE_CHECKING:
    from neurun.conformance import Check

NEURUN_INTERFACE = 1


def nnapi_lib(directory: Path) -> None:
    """Build libneuralnetworks.so and its header in DIRECTORY, with the C compiler $CC."""
    from neurun_nnapi.library.build import build_library

    print(build_library(directory))


def _read_vectors(path: Path) -> Sequence[Check]:
    from neurun_nnapi.cts.vectors import read_vectors

    return read_vectors(path)


@hookimpl
def neurun_commands() -> Mapping[str, Callable[..., Any]]:
    return {"nnapi-lib": nnapi_lib}


@hookimpl
def neurun_vector_readers() -> Mapping[str, Callable[[Path], Sequence[Check]]]:
    return {"cts": _read_vectors}
