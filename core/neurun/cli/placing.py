"""The options that say where nodes run. Each is passed to Session as it is."""

from __future__ import annotations

from typing import Annotated

import typer

PlacementOption = Annotated[
    str | None,
    typer.Option(
        "--placement",
        metavar="NAME=BACKEND,...|FILE.json",
        help="Pins for nodes or types of operation, or a file from `neurun schedule`.",
    ),
]
ExecutorOption = Annotated[
    str | None,
    typer.Option("--executor", metavar="linear|dataflow", help="With dataflow, backends work at the same time."),
]
