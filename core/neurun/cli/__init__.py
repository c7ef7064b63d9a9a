"""The `neurun` command."""

from __future__ import annotations

import importlib.metadata
import io
import logging
import pkgutil
import sys
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer

from neurun.cli import commands
from neurun.cli.output import print_error
from neurun.errors import NeurunError
from neurun.registry import installed


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command, then raise SystemExit with its status."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For labels that the locale cannot spell.
    logging.basicConfig(format="neurun: %(message)s")
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(_root)
    for name, function in _commands(arguments[0] if arguments else None).items():
        app.command(name)(function)
    try:
        app(arguments, prog_name="neurun")
    except (NeurunError, OSError) as error:
        print_error(str(error))
        sys.exit(1)


def _commands(invoked: str | None) -> dict[str, Callable[..., Any]]:
    """Only the invoked command if it is built in, so that the others cost no start-up time; otherwise all."""
    modules = {
        module.name.replace("_", "-"): f"{commands.__name__}.{module.name}"
        for module in pkgutil.iter_modules(commands.__path__)
    }
    if invoked in modules:
        return {invoked: importlib.import_module(modules[invoked]).command}
    built_in = {name: importlib.import_module(module).command for name, module in modules.items()}
    return dict(sorted((installed().commands | built_in).items()))


def _print_version(wanted: bool) -> None:
    if wanted:
        print("neurun", importlib.metadata.version("neurun"))
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Run, measure and inspect neural networks."""
