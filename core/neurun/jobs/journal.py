"""A job's folder of results, which a later run of the same job carries on.

job.json          the format's version, and whatever decides the results
results.jsonl     a line for each file, added once its outputs are on disk
outputs/NAME.npz  each file's outputs
.lock             held by the run that is writing
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import filelock

from neurun.errors import InputError
from neurun.jobs.job_settings import require_same_job, settings_of
from neurun.jobs.reports import Report
from neurun.jobs.saving import write_whole
from neurun.jobs.task import Outcome, Task
from neurun.jsonable import jsonable


class Journal:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.job, self.results, self.outputs = folder / "job.json", folder / "results.jsonl", folder / "outputs"
        self._stamps: dict[str, list[int] | None] = {}

    @contextmanager
    def resume(self, task: Task, files: Mapping[str, Path]) -> Iterator[dict[str, Path]]:
        """Hold the folder, and give the files still to do: those that are new, have changed or have failed."""
        with self._locked():
            self._claim(task)
            self._stamps = {name: _stamp(path) for name, path in files.items()}
            kept = {name: line for name, line in self._lines() if name not in files or self._is_done(name, line)}
            write_whole(self.results, "".join(f"{json.dumps(line)}\n" for line in kept.values()).encode())
            yield {name: path for name, path in files.items() if name not in kept}

    def record(self, outcome: Outcome) -> None:
        if outcome.archive:
            write_whole(self._archive(outcome.name), outcome.archive)
        else:
            self._archive(outcome.name).unlink(missing_ok=True)
        line = {"file": outcome.name, **outcome.report, "stamp": self._stamps[outcome.name]}
        with self.results.open("a") as results:
            print(json.dumps(jsonable(line)), file=results)

    def _locked(self) -> AbstractContextManager[object]:
        where = repr(str(self.folder))
        if not self.job.exists() and (self.results.exists() or self.outputs.exists()):
            raise InputError(f"{where} holds results that are not a job's", "choose another --output")
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            return filelock.FileLock(self.folder / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(f"another run is writing to {where}", "wait for it to end") from None
        except OSError as error:
            raise InputError(f"cannot write to {where}: {error.strerror}") from None

    def _claim(self, task: Task) -> None:
        settings = settings_of(task)
        if self.job.exists():
            done = [name for name, line in self._lines() if "error" not in line]
            require_same_job(_parsed(self.job.read_bytes()), settings, task, done, repr(str(self.folder)))
        write_whole(self.job, json.dumps(settings, indent=1).encode())

    def _lines(self) -> Iterator[tuple[str, Report]]:
        """Without a line that an interruption cut short."""
        lines = map(_parsed, self.results.read_bytes().splitlines() if self.results.exists() else [])
        return ((line["file"], line) for line in lines if isinstance(line.get("file"), str))

    def _is_done(self, name: str, line: Report) -> bool:
        return "error" not in line and line.get("stamp") == self._stamps[name] and self._archive(name).exists()

    def _archive(self, name: str) -> Path:
        return self.outputs / f"{name}.npz"


def _stamp(path: Path) -> list[int] | None:
    try:
        status = path.stat()
    except OSError:  # Reading it will fail too, and say why.
        return None
    return [status.st_size, status.st_mtime_ns]


def _parsed(text: bytes) -> Report:
    try:
        parsed = json.loads(text)
    except ValueError:
        return {}
    return parsed if isinstance(parsed, dict) else {}
