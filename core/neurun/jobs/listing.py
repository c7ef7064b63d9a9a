"""The files of a job."""

from __future__ import annotations

import logging
import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from neurun.errors import InputError
from neurun.inputs.reading import SUFFIXES

log = logging.getLogger(__name__)


def list_files(sources: Sequence[Path], excluded: Collection[Path] = ()) -> dict[str, Path]:
    """The files named, and those of known kinds under the folders named, by path from their common folder."""
    sources = [Path(os.path.abspath(source)) for source in sources]
    if len({source.drive.lower() for source in sources}) > 1:
        raise InputError("the files are on several drives, so they have no common folder", "run a job for each drive")
    root = os.path.commonpath([source if source.is_dir() else source.parent for source in sources])
    skipped = {path.resolve() for path in excluded}
    files: list[Path] = []
    others: list[Path] = []
    for source in sources:
        if not source.is_dir():
            files.append(source)
            continue
        for path in _walk(source, skipped):
            (files if path.suffix.lower() in SUFFIXES else others).append(path)
    if others:
        log.warning(
            "files that are no arrays, pictures or sounds are left out: %d, such as %r",
            len(others),
            os.path.relpath(others[0], root),
        )
    if not files:
        raise InputError(f"there is no array, picture or sound in {root!r}")
    return {path.relative_to(root).as_posix(): path for path in files}


def _walk(folder: Path, skipped: set[Path]) -> Iterator[Path]:
    """Links are followed, but into no folder that is already being walked."""
    skipped = skipped | {folder.resolve()}
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.resolve() in skipped:
            continue
        if path.is_dir():
            yield from _walk(path, skipped)
        else:
            yield path
