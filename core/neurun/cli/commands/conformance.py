"""`neurun conformance`."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from neurun.cli.options import JsonOption, backend_options
from neurun.cli.output import print_json, print_table, printable, progress_bar
from neurun.conformance import Check, KnownFailures, Result, Runner, Subject, all_cases, select
from neurun.conformance.isolation import DEFAULT_TIMEOUT
from neurun.conformance.report import Report
from neurun.errors import InputError
from neurun.registry import installed

_FAILURES_SHOWN = 20


def command(
    backend: Annotated[str, typer.Option("--backend", "-b", metavar="NAME", help="The backend to test.")],
    option: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="One of the backend's options; repeatable.")
    ] = None,
    threads: Annotated[int, typer.Option("--threads", "-t", min=1)] = 1,
    op: Annotated[list[str] | None, typer.Option(metavar="A,B", help="Only these operations.")] = None,
    dtype: Annotated[list[str] | None, typer.Option(metavar="A,B", help="Only these: float32, qint8...")] = None,
    case: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="Only names that match this shell pattern; repeatable.")
    ] = None,
    sample: Annotated[int | None, typer.Option(min=1, help="Only this many, always the same, evenly spread.")] = None,
    cts: Annotated[
        Path | None, typer.Option(exists=True, metavar="DIR", help="Run the NNAPI vectors in DIR instead.")
    ] = None,
    known_failures: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Names or patterns of cases that must fail, one a line.")
    ] = None,
    bit_exact: Annotated[bool, typer.Option("--bit-exact", help="Fail integer results that are one step off.")] = False,
    timeout: Annotated[float, typer.Option(min=0.001, max=1e6, help="Seconds for each case.")] = DEFAULT_TIMEOUT,
    in_process: Annotated[
        bool, typer.Option("--in-process", help="Start no worker, as for a debugger. A crash then ends the run.")
    ] = False,
    list_: Annotated[bool, typer.Option("--list", help="Print the names of the cases, and run nothing.")] = False,
    json: JsonOption = False,
    junit: Annotated[Path | None, typer.Option(dir_okay=False, metavar="FILE", help="Also write JUnit XML.")] = None,
    markdown: Annotated[Path | None, typer.Option(dir_okay=False, metavar="FILE", help="Also write the table.")] = None,
) -> None:
    """Test a backend alone, with no fallback and no constant folding."""
    settings = [f"{backend}.{setting.removeprefix(f'{backend}.')}" for setting in option or ()]
    subject = Subject(backend, backend_options(settings).get(backend), threads, bit_exact=bit_exact)
    suite: Sequence[Check] = installed().vector_readers["cts"](cts) if cts else all_cases()
    known = KnownFailures.read(known_failures, suite) if known_failures else KnownFailures()
    checks = select(suite, operations=_split(op), dtypes=_split(dtype), names=case or (), sample=sample)
    if not checks:
        raise InputError(f"none of the {len(suite)} cases passes all the filters", "see their names with --list")
    if list_:
        names = [check.name for check in checks]
        if json:
            print_json(names)
        else:
            print("\n".join(map(printable, names)))
        return
    for path in filter(None, (junit, markdown)):
        # Now, so that a path that cannot be written does not cost a whole run.
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    if in_process:
        subject.require_available()
        results = _run(subject, checks)
    else:
        with Runner(subject, timeout) as runner:
            results = _run(runner, checks)
    report = Report(subject, results, known, ["--cts", str(cts)] if cts else [])
    if json:
        print_json(report.json())
    else:
        _print(report)
    if junit:
        junit.write_text(report.junit(), encoding="utf-8")
    if markdown:
        markdown.write_text(report.markdown(), encoding="utf-8")
    raise typer.Exit(0 if report.succeeded else 1)


def _split(lists: Sequence[str] | None) -> list[str]:
    return [item.strip() for items in lists or () for item in items.split(",")]


def _run(runner: Runner | Subject, checks: Sequence[Check]) -> list[Result]:
    with progress_bar() as progress:
        return [runner.judge(check) for check in progress.track(checks, description="cases")]


def _print(report: Report) -> None:
    columns, rows = report.table()
    print_table(columns, rows, title="Cases passed, out of all:", right=columns[1:])
    # A lone case is shown whatever became of it, since a reason for declining is worth seeing too.
    shown = report.failures or [r for r in report.results if len(report.results) == 1 and r.detail]
    for position, result in enumerate(shown):
        print(f"\n{result.status.upper()} {printable(result.name)}", end="")
        if position < _FAILURES_SHOWN:
            print("\n" + textwrap.indent("\n".join(map(printable, report.explained(result).split("\n"))), "  "))
    print("", *report.summary(), sep="\n")
