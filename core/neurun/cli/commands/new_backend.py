"""`neurun new-backend`."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Annotated

import typer

from neurun.cli.output import printable
from neurun.scaffold import write_backend


def command(
    name: Annotated[str, typer.Argument(metavar="NAME", help="What users will pass to --backends.")],
    directory: Annotated[
        Path | None, typer.Option("--directory", "-d", metavar="DIR", help="Where to write it; by default ./NAME.")
    ] = None,
) -> None:
    """Write an installable backend package that already passes conformance for one operation."""
    directory = directory or Path(name)
    write_backend(name, directory)
    # pip takes a bare word for the name of a project on the index, not for a folder.
    place = printable(shlex.quote(str(directory) if directory.is_absolute() else f"./{directory}"))
    print(f"Wrote {place}. Next:\n  pip install -e {place}\n  neurun conformance --backend {name}")
