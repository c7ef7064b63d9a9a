"""Models on Ray Data, with one session in each actor. Needs the extra `ray`."""

from __future__ import annotations

import json
import logging
import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from neurun.errors import InputError, NeurunError
from neurun.ir.types import Array
from neurun.jobs.task import Outcome, Task
from neurun.jsonable import jsonable
from neurun.runtime.session import Session

try:
    import ray.data
except ImportError as error:
    raise NeurunError(f"Ray Data cannot be imported: {error}", "install neurun with its extra `ray`") from error

_FILES_PER_BLOCK = 16


def map_batches(
    dataset: ray.data.Dataset,
    model: str | os.PathLike[str] | bytes,
    *,
    columns: Mapping[str, str] | None = None,
    session_arguments: Mapping[str, Any] | None = None,
    **ray_arguments: Any,
) -> ray.data.Dataset:
    """The dataset with a column added for each output of the model. Each row is one sample.

    `model` is bytes, an `hf://` address or a path that every node can read. `columns` maps an input's name to its
    column's, where they differ. `session_arguments` go to `Session`, and the rest to `Dataset.map_batches`.
    """
    session_arguments = {"threads": max(1, int(ray_arguments.get("num_cpus", 1))), **(session_arguments or {})}
    arguments = (model if isinstance(model, bytes) else _for_any_folder(model), columns or {}, session_arguments)
    return dataset.map_batches(
        _Model,
        fn_constructor_args=arguments,
        batch_format="numpy",
        **{"batch_size": 64, "num_cpus": 1, **ray_arguments},
    )


def _for_any_folder(model: str | os.PathLike[str]) -> str:
    return os.path.abspath(model) if os.path.exists(model) else os.fspath(model)


class _Model:
    def __init__(self, model: str | bytes, columns: Mapping[str, str], session_arguments: Mapping[str, Any]) -> None:
        self.session = Session(model, **session_arguments)
        self.columns = [columns.get(info.name, info.name) for info in self.session.inputs]

    def __call__(self, batch: dict[str, Array]) -> dict[str, Any]:
        if missing := [column for column in self.columns if column not in batch]:
            raise InputError(f"there is no column {missing[0]!r} among {list(batch)}", "name its column in `columns`")
        if taken := [info.name for info in self.session.outputs if info.name in batch]:
            raise InputError(f"the output {taken[0]!r} would replace a column", "rename the column")
        arrays = [batch[column] for column in self.columns]
        if self._takes_whole(arrays):
            return batch | self.session.run(arrays)
        rows = [self._run_row(row) for row in zip(*arrays, strict=True)]
        return batch | {name: [row[name] for row in rows] for name in rows[0]}

    def _takes_whole(self, arrays: list[Array]) -> bool:
        """Whether the samples have one shape, and the model a free batch dimension throughout."""
        session = self.session
        free = all(info.signature and info.signature[0] is None for info in (*session.inputs, *session.outputs))
        stacked = zip(arrays, session.inputs, strict=True)
        even = all(array.dtype != object and array.ndim == len(info.signature or ()) for array, info in stacked)
        return free and even and not session.state

    def _run_row(self, row: tuple[Any, ...]) -> dict[str, Array]:
        """A sample without a batch axis gets one, and its outputs lose theirs."""
        lacking = [np.ndim(x) == len(info.shape or ()) - 1 for x, info in zip(row, self.session.inputs, strict=True)]
        self.session.reset()
        outputs = self.session.run([np.array(x, ndmin=np.ndim(x) + new) for x, new in zip(row, lacking, strict=True)])
        return {name: y[0] if any(lacking) and y.shape[:1] == (1,) else y for name, y in outputs.items()}


def run_on_cluster(task: Task, files: Mapping[str, Path], address: str) -> Iterator[Outcome]:
    """Actors only read and compute, and Ray hands over each row once, so a lost actor loses and repeats nothing."""
    if not files:
        return
    try:
        ray.init(address, ignore_reinit_error=True, logging_level=logging.ERROR)
    except (ConnectionError, ValueError) as error:
        raise InputError(f"cannot join the Ray cluster at {address!r}: {error}") from None
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    # As JSON, a file name need not be valid Unicode.
    rows = [{"file": json.dumps([name, str(path)])} for name, path in files.items()]
    dataset = ray.data.from_items(rows, override_num_blocks=math.ceil(len(rows) / _FILES_PER_BLOCK))
    unopened = replace(task, model=_for_any_folder(task.model))
    threads = task.session_arguments["threads"]
    for row in dataset.map(_Files, fn_constructor_args=(unopened,), num_cpus=threads).iter_rows():
        name, report = json.loads(row["outcome"])
        yield Outcome(name, report, row["archive"])


class _Files:
    def __init__(self, task: Task) -> None:
        self.task = task

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
        name, path = json.loads(row["file"])
        outcome = self.task.attempt(name, Path(path))
        return {"outcome": json.dumps(jsonable([name, outcome.report])), "archive": outcome.archive}
