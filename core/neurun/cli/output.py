"""Printing. Text from a model or a file name is never read as markup and cannot steer the terminal."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from neurun.jsonable import jsonable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress

_UNLIMITED_WIDTH = 10_000


def printable(text: object) -> str:
    """One line, with control characters written as escapes."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def console(*, stderr: bool = False) -> Console:
    """A console that takes strings literally, and wraps lines only on a terminal."""
    from rich.console import Console

    width = None if (sys.stderr if stderr else sys.stdout).isatty() else _UNLIMITED_WIDTH
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def print_table(
    columns: Sequence[str], rows: Iterable[Sequence[object]], *, title: str = "", right: Sequence[str] = ()
) -> None:
    """The columns named in `right` are aligned to the right."""
    from rich.table import Table

    table = Table(box=None, pad_edge=False)
    for column in columns:
        table.add_column(printable(column), justify="right" if column in right else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    if title:
        print(printable(title))
    console().print(table)


def progress_bar() -> Progress:
    """Drawn on standard error, and only if that is a terminal."""
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=console(stderr=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),  # Otherwise rich would send what is meant for a pipe to the terminal.
        disable=not sys.stderr.isatty(),
    )


def print_json(report: object) -> None:
    print(json.dumps(jsonable(report), indent=2))


def print_applied(applied: Mapping[str, str]) -> None:
    """How pictures and sounds were prepared. It goes to standard error, which leaves a pipe the results alone."""
    for name, steps in applied.items():
        print(printable(f"input {name!r}: {steps}"), file=sys.stderr)


def print_error(message: str) -> None:
    print("error:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
