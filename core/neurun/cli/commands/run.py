"""`neurun run`."""

from __future__ import annotations

import json as jsonlib
import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from neurun.cli import options, placing
from neurun.cli.output import print_error, print_json, print_table, printable, progress_bar
from neurun.errors import InputError
from neurun.inputs import Preprocessing, read_labels
from neurun.inputs.preprocessing import Layout
from neurun.inputs.reading import split_name
from neurun.jobs.journal import Journal
from neurun.jobs.listing import list_files
from neurun.jobs.reports import Report
from neurun.jobs.saving import npy_bytes, npz_bytes, write_whole
from neurun.jobs.task import Task, run_locally
from neurun.jsonable import jsonable
from neurun.runtime.settings import thread_count

NORMALISATIONS = {
    "-1..1": ("127.5", "127.5"),
    "0..1": ("0", "255"),
    "0..255": ("0", "1"),
    "imagenet": ("123.675,116.28,103.53", "58.395,57.12,57.375"),
}


def command(
    model: options.ModelArgument,
    inputs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="INPUT",
            help="Arrays (.npy, .npz), pictures or sounds: one for each input, in order or as NAME=FILE. "
            "Given a folder, or more files than inputs, the model runs on each file.",
        ),
    ] = None,
    labels: Annotated[Path | None, typer.Option(help="Class names; print the best classes.")] = None,
    top: Annotated[int, typer.Option(min=1, help="How many classes to print.")] = 5,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Save the outputs: a .npz or .npy file, or a folder for many files."),
    ] = None,
    tensor: Annotated[
        list[str] | None, typer.Option(help="Give this tensor instead of the model's outputs; repeatable.")
    ] = None,
    normalize: Annotated[
        Literal["-1..1", "0..1", "0..255", "imagenet"] | None,
        typer.Option(help="What pixels become. By default they fill an 8-bit input's range, or run from -1 to 1."),
    ] = None,
    mean: Annotated[str | None, typer.Option(metavar="M[,M,M]", help="Subtracted from pixels of 0 to 255.")] = None,
    std: Annotated[str | None, typer.Option(metavar="S[,S,S]", help="Then divides them.")] = None,
    bgr: Annotated[bool, typer.Option("--bgr", help="The model takes blue first.")] = False,
    layout: Annotated[Layout | None, typer.Option(help="Where the input's shape allows both.")] = None,
    sample_rate: Annotated[int, typer.Option(min=1000, max=768_000, help="Sounds are resampled to this.")] = 16_000,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run the files on a Ray cluster: `auto`, or HOST:PORT.")
    ] = None,
    signature: options.SignatureOption = None,
    backends: options.BackendsOption = None,
    threads: options.ThreadsOption = None,
    option: options.BackendOptionsOption = None,
    placement: placing.PlacementOption = None,
    executor: placing.ExecutorOption = None,
    json: options.JsonOption = False,
) -> None:
    """Run a model on files, or on all the files in a folder."""
    if normalize:
        if mean or std:
            raise InputError("--normalize already sets --mean and --std", "give one or the others")
        mean, std = NORMALISATIONS[normalize]
    sources = inputs or []
    preprocessing = Preprocessing(_numbers("--mean", mean), _numbers("--std", std), bgr, layout, sample_rate)
    arguments = options.session_arguments(backends, threads, option)
    arguments |= {"signature": signature, "outputs": tensor, "placement": placement, "executor": executor}
    names = read_labels(labels) if labels else None
    task = Task(model, arguments, preprocessing, names, top, keep_outputs=output is not None)
    if ray or any(map(os.path.isdir, sources)) or len(sources) > max(1, len(task.session.inputs)):
        _run_job(task, [Path(source) for source in sources], output, ray, json)
    else:
        _run_once(task, sources, output, json)


def _numbers(option: str, text: str | None) -> tuple[float, ...] | None:
    try:
        return None if text is None else tuple(map(float, text.split(",")))
    except ValueError:
        raise InputError(f"cannot read {option} {text!r}", "give one number, or several with commas") from None


def _run_once(task: Task, sources: Sequence[str], output: Path | None, json: bool) -> None:
    outputs, report = task.run(sources)
    if output:
        _check_destination(output, task, sources)
        write_whole(output, npy_bytes(*outputs.values()) if output.suffix == ".npy" else npz_bytes(outputs))
    if json:
        print_json(report)
    elif "top" in report:
        rows = [[_cell(value) for value in best.values()] for best in report["top"]]
        print_table(list(report["top"][0]) if rows else ["nothing was found"], rows, right=["row", "class", "score"])
    else:
        cells = [(out["name"], f"{out['dtype']}{out['shape']}", _values(out)) for out in report["outputs"]]
        print_table(["output", "type", "values"], cells)


def _check_destination(output: Path, task: Task, sources: Sequence[str]) -> None:
    count = len(task.session.outputs)
    if output.suffix not in (".npy", ".npz"):
        raise InputError(f"cannot save to {str(output)!r}", "name a .npz file, or a .npy file for a single output")
    if output.suffix == ".npy" and count > 1:
        raise InputError(f"a .npy file holds one array, but the model has {count} outputs", "name a .npz file")
    if output.resolve() in [split_name(source, task.session.inputs)[1].resolve() for source in sources]:
        raise InputError(f"saving to {str(output)!r} would overwrite an input", "choose another --output")


def _run_job(task: Task, sources: Sequence[Path], output: Path | None, cluster: str | None, json: bool) -> None:
    if not sources:
        raise InputError("no files were given", "name files or folders")
    if output and (output.is_file() or output.suffix in (".npy", ".npz")):
        raise InputError(f"the results for many files do not fit in {str(output)!r}", "name a folder as --output")
    journal = Journal(output) if output else None
    files = list_files(sources, excluded=[journal.job, journal.results, journal.outputs] if journal else [])
    threads = task.session_arguments["threads"]
    task = replace(task, session_arguments={**task.session_arguments, "threads": (cluster and threads) or 1})
    task.check_labels()
    failed = 0
    with journal.resume(task, files) if journal else nullcontext(files) as waiting, progress_bar() as progress:
        if cluster:
            from neurun.ray import run_on_cluster

            outcomes = run_on_cluster(task, waiting, cluster)
        else:
            outcomes = run_locally(task, waiting, thread_count(threads))
        bar = progress.add_task("files", total=len(files), completed=len(files) - len(waiting))
        for outcome in outcomes:
            if journal:
                journal.record(outcome)
            if "error" in outcome.report:
                failed += 1
                print_error(outcome.report["error"])
            if json:
                print(jsonlib.dumps(jsonable({"file": outcome.name, **outcome.report})), flush=True)
            elif not journal and "error" not in outcome.report:
                print(printable(f"{outcome.name}: {_in_one_line(outcome.report)}"), flush=True)
            progress.advance(bar)
    print(f"{len(waiting) - failed} done, {len(files) - len(waiting)} done before, {failed} failed", file=sys.stderr)
    if failed:
        raise typer.Exit(1)


def _values(summary: Report) -> str:
    if "values" in summary:
        return " ".join(map(_number, summary["values"]))
    return ", ".join(f"{key} {_number(summary[key])}" for key in ("min", "max", "mean"))


def _cell(value: object) -> str:
    if isinstance(value, list):
        return " ".join(map(_cell, value))
    return f"{value:.3f}" if isinstance(value, float) else str(value)


def _number(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float | complex) else str(value)


def _in_one_line(report: Report) -> str:
    if "top" in report:
        return "; ".join(f"{best['label']} ({_cell(best['score'])})" for best in report["top"])
    return "; ".join(f"{summary['name']}: {_values(summary)}" for summary in report["outputs"])
