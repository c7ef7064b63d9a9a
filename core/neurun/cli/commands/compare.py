"""`neurun compare`."""

from __future__ import annotations

from dataclasses import asdict
from typing import Annotated

import typer

from neurun.cli import options
from neurun.cli.feeding import InputsArgument, ShapeOption, inputs_for
from neurun.cli.output import print_json, print_table, printable
from neurun.compiler.pipeline import REFERENCE_BACKEND
from neurun.errors import InputError
from neurun.runtime.messages import shortened
from neurun.runtime.session import Session
from neurun.tools.comparing import Comparison, compare


def command(
    model: options.ModelArgument,
    backends: Annotated[
        str,
        typer.Option("--backends", "-b", metavar="A,B", help="The reference, then the backend to judge; or B alone."),
    ],
    inputs: InputsArgument = None,
    shape: ShapeOption = None,
    normalize: options.NormalizeOption = None,
    signature: options.SignatureOption = None,
    threads: options.ThreadsOption = None,
    option: options.BackendOptionsOption = None,
    json: options.JsonOption = False,
) -> None:
    """Run each node on two backends from the same inputs. Name the first that diverges, and then exit with 1."""
    names = options.backend_names(backends) or []
    if not 1 <= len(names) <= 2:
        raise InputError(f"--backends names {len(names)} backends", "give the reference and one other, as A,B")
    reference, candidate = [REFERENCE_BACKEND, *names][-2:]
    used = [reference, REFERENCE_BACKEND, candidate]
    with Session(
        model, used, threads, signature=signature, options=options.backend_options(option), placement={}
    ) as session:
        arrays = inputs_for(session, inputs, shape, model=model, signature=signature, normalize=normalize)
        comparison = compare(session, arrays, reference, candidate)
    first = comparison.first_divergence
    if json:
        print_json(asdict(comparison) | {"first_divergence": first and asdict(first)})
    else:
        _print_comparison(comparison)
    if first:
        raise typer.Exit(1)


def _print_comparison(comparison: Comparison) -> None:
    rows = [
        (
            number,
            layer.operation,
            layer.status,
            _error(layer.max_error),
            _error(layer.relative_error),
            shortened(layer.node),
            layer.detail if layer.status == "declined" else "",
        )
        for number, layer in enumerate(comparison.layers)
    ]
    columns = ["#", "operation", "result", "max error", "relative", "node", "declined by"]
    print_table(columns, rows, right=["#", "max error", "relative"])
    print()
    for name, error in comparison.outputs.items():
        print(printable(f"run whole on {comparison.candidate}, output {name!r} has a relative error of {error:.3g}"))
    if first := comparison.first_divergence:
        where = f"#{comparison.layers.index(first)}, {first.node!r} ({first.operation})"
        print(printable(f"first divergence: {where}: {first.detail}"))
    else:
        compared = sum(layer.status != "declined" for layer in comparison.layers)
        print(f"no divergence in the {compared} of {len(rows)} nodes that both backends run")


def _error(error: float | None) -> str:
    return "" if error is None else f"{error:.3g}"
