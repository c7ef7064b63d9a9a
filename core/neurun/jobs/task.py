"""From input files to outputs and a report on them."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from neurun.errors import InputError, NeurunError
from neurun.inputs import Preprocessing, read_runs
from neurun.inputs.reading import Source
from neurun.ir.types import Array
from neurun.jobs.ranking import check_labels, rank
from neurun.jobs.reports import Report, real_values, summary
from neurun.jobs.saving import npz_bytes
from neurun.runtime.messages import quoted
from neurun.runtime.session import Session


class Outcome(NamedTuple):
    """Of one file. The report holds "error" if it failed; `archive` is its outputs as .npz, if they are kept."""

    name: str
    report: Report
    archive: bytes = b""


@dataclass
class Task:
    model: str
    session_arguments: Mapping[str, Any]
    preprocessing: Preprocessing
    labels: Sequence[str] | None
    top: int
    keep_outputs: bool

    @cached_property
    def session(self) -> Session:
        return Session(self.model, **self.session_arguments)

    def check_labels(self) -> None:
        """Where the outputs' shapes are known, so that a job does not fail file by file."""
        shapes = {info.name: info.signature or (None,) for info in self.session.outputs}
        if self.labels and not any(None in (shape[1:] or shape) for shape in shapes.values()):
            check_labels(shapes, self.labels)

    def run(self, sources: Sequence[Source]) -> tuple[dict[str, Array], Report]:
        """The outputs for the windows of a long sound are stacked along a new first axis."""
        session = self.session
        if session.state:
            session.reset()
        windows = read_runs(sources, session.inputs, self.preprocessing)
        try:
            runs = [session.run(inputs) for inputs in windows]
        except NeurunError as error:
            error.locate(quoted(map(str, sources)) or repr(self.model))
            raise
        outputs = runs[0] if len(runs) == 1 else {name: _stacked(name, runs) for name in runs[0]}
        report: Report = {"outputs": [summary(outputs[info.name], info) for info in session.outputs]}
        if self.labels:
            real = [{info.name: real_values(run[info.name], info) for info in session.outputs} for run in runs]
            report["top"] = rank(real, self.labels, self.top)
        return outputs, report

    def attempt(self, name: str, path: Path) -> Outcome:
        try:
            outputs, report = self.run([path])
        except NeurunError as error:
            return Outcome(name, {"error": str(error)})
        return Outcome(name, report, npz_bytes(outputs) if self.keep_outputs else b"")


def _stacked(name: str, runs: Sequence[Mapping[str, Array]]) -> Array:
    if len({run[name].shape for run in runs}) > 1:
        raise InputError(f"the shape of {name!r} differs between the sound's windows", "cut the sound into files")
    return np.stack([run[name] for run in runs])


def run_locally(task: Task, files: Mapping[str, Path], threads: int) -> Iterator[Outcome]:
    """In order, a file to each thread: decoding a picture often takes longer than the model does."""
    from concurrent.futures import Future, ThreadPoolExecutor

    pending: deque[Future[Outcome]] = deque()
    pool = ThreadPoolExecutor(1 if task.session.state else threads)
    try:
        for name, path in files.items():
            pending.append(pool.submit(task.attempt, name, path))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
    finally:
        pool.shutdown(cancel_futures=True)
