"""The inputs of the commands that measure a model, where files are optional."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated

import typer

from neurun.cli.output import print_applied
from neurun.errors import InputError
from neurun.ir.types import Array, Shape
from neurun.runtime.session import Session
from neurun.tools.feeding import random_inputs

InputsArgument = Annotated[
    list[str] | None,
    typer.Argument(metavar="INPUT", help="Files for the inputs, as for `neurun run`. By default, seeded noise."),
]
ShapeOption = Annotated[
    list[str] | None,
    typer.Option("--shape", metavar="[NAME=]N,N,...", help="An input's shape, in order or by name; repeatable."),
]


def inputs_for(
    session: Session,
    files: Sequence[str] | None,
    shapes: Sequence[str] | None,
    *,
    model: str,
    signature: str | None,
    normalize: str | None,
) -> dict[str, Array]:
    """Pictures and sounds are prepared as `model` states."""
    if files and shapes:
        raise InputError("the input files already decide the shapes", "leave out --shape")
    if files:
        from neurun.inputs import Preprocessing, read_metadata
        from neurun.inputs.preprocessing import NORMALISATIONS
        from neurun.inputs.reading import InputReader

        chosen = Preprocessing(*NORMALISATIONS[normalize]) if normalize else Preprocessing()
        reader = InputReader(chosen, read_metadata(model, signature=signature))
        arrays = reader.read(files, session.inputs)[0]
        print_applied(reader.applied)
        return arrays
    return random_inputs(session, _read_shapes(shapes or (), [info.name for info in session.inputs]))


def _read_shapes(settings: Sequence[str], names: Sequence[str]) -> dict[str, Shape]:
    shapes = {}
    for position, setting in enumerate(settings):
        name, _, sizes = setting.rpartition("=")
        parts = [part.strip() for part in sizes.split(",") if sizes]
        if not all(part.isdecimal() for part in parts):
            raise InputError(f"cannot read --shape {setting!r}", "write it like 1,224,224,3 or NAME=1,16")
        if not name and position >= len(names):
            raise InputError(f"no input is left for --shape {setting!r}", f"the model has {len(names)}")
        shapes[name or names[position]] = tuple(map(int, parts))
    return shapes
