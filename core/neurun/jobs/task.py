"""From input files to outputs and a report on them."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from neurun.errors import InputError, NeurunError
from neurun.inputs import Metadata, Preprocessing
from neurun.inputs.preprocessing import combine, require_scaling
from neurun.inputs.reading import PICTURE_SUFFIXES, InputReader, Source
from neurun.ir.types import Array
from neurun.jobs import predictions
from neurun.jobs.reports import Report, real_values, summary
from neurun.jobs.saving import npz_bytes
from neurun.jobs.segmentation import Segmenter
from neurun.runtime.interface import TensorInfo
from neurun.runtime.messages import quoted
from neurun.runtime.session import Session

log = logging.getLogger(__name__)


class Outcome(NamedTuple):
    """Of one file. The report holds "error" if it failed; `archive` is its outputs as .npz, if they are kept."""

    name: str
    report: Report
    archive: bytes = b""


class Result(NamedTuple):
    """`png` shows the mask or the boxes, if that was asked for."""

    outputs: dict[str, Array]
    report: Report
    png: bytes = b""


@dataclass
class Task:
    """`preprocessing`, `labels` and `top` are what the user chose."""

    model: str
    session_arguments: Mapping[str, Any]
    metadata: Metadata
    preprocessing: Preprocessing
    labels: Sequence[str] | None
    top: int | None
    keep_outputs: bool

    @cached_property
    def session(self) -> Session:
        return Session(self.model, **self.session_arguments)

    def preprocessing_for(self, info: TensorInfo) -> Preprocessing:
        return combine(self.preprocessing, self.metadata.preprocessing_for(info.name), info)

    def check(self, files: Iterable[Path]) -> None:
        """Raises now what would otherwise make a job fail file by file."""
        inputs, outputs = self.session.inputs, self.session.outputs
        if len(inputs) == 1 and any(path.suffix.lower() in PICTURE_SUFFIXES for path in files):
            from neurun.inputs.images import picture_axes

            try:
                picture_axes(inputs[0], preprocessing := self.preprocessing_for(inputs[0]))
            except InputError:
                pass  # The pictures are strays among arrays or sounds, and only they will fail.
            else:
                require_scaling(inputs[0], preprocessing)
        shapes = {info.name: info.signature or info.shape or (None,) for info in outputs}
        if self.labels and not any(None in (shape[1:] or shape) for shape in shapes.values()):
            predictions.recognise(shapes, self._integer_outputs, self.labels, self.metadata)

    @property
    def _integer_outputs(self) -> list[str]:
        return [info.name for info in self.session.outputs if info.dtype.kind in "iu" and not info.quantization]

    def run(self, sources: Sequence[Source], *, draw: bool = False) -> Result:
        """The outputs for the windows of a long sound are stacked along a new first axis."""
        session, reader = self.session, InputReader(self.preprocessing, self.metadata)
        if session.state:
            session.reset()
        windows = reader.read(sources, session.inputs)
        try:
            runs = [session.run(inputs) for inputs in windows]
        except NeurunError as error:
            error.locate(quoted(map(str, sources)) or repr(self.model))
            raise
        outputs = runs[0] if len(runs) == 1 else {name: _stacked(name, runs) for name in runs[0]}
        report: Report = {"outputs": [summary(outputs[info.name], info) for info in session.outputs]}
        if reader.applied:
            report["applied"] = reader.applied
        try:
            named, png = self._name_and_draw(runs, reader.pictures if draw else None)
        except InputError as error:
            if self.labels or draw:
                raise
            log.warning("the model's own labels are not used: %s", error.cause)
            return Result(outputs, report)
        return Result(outputs, report | named, png)

    def _name_and_draw(
        self, runs: Sequence[Mapping[str, Array]], pictures: Mapping[str, Path] | None
    ) -> tuple[Report, bytes]:
        """Nothing is drawn if `pictures` is None."""
        shapes = {name: array.shape for name, array in runs[0].items()}
        kind = predictions.recognise(shapes, self._integer_outputs, self.labels, self.metadata)
        # Without labels, only a wish to draw says that outputs of these shapes are masks or boxes.
        if pictures is None and not (kind and kind.labels):
            return {}, b""
        if kind is None:
            kind = predictions.recognise_drawable(shapes, self._integer_outputs)
        real = [{info.name: real_values(run[info.name], info) for info in self.session.outputs} for run in runs]
        found = predictions.predict(kind, real, self.top)
        return {"top": found}, b"" if pictures is None else self._draw(kind, real[0], found, pictures)

    def _draw(
        self, kind: predictions.Kind, real: Mapping[str, Array], found: Sequence[Report], pictures: Mapping[str, Path]
    ) -> bytes:
        from neurun.inputs.images import picture_seen
        from neurun.jobs import painting

        source = next((info for info in self.session.inputs if info.name in pictures), None)
        picture = picture_seen(pictures[source.name], self.preprocessing_for(source)) if source else None
        if isinstance(kind, Segmenter):
            masks = kind.masks(real[kind.output])
            if len(masks) != 1 or not masks.size:
                raise InputError(f"a PNG file cannot show masks of the shape {list(masks.shape)}", "name a .npz file")
            return painting.mask_png(masks[0], picture)
        if not isinstance(kind, predictions.Detector):
            raise InputError("a classifier gives no mask or boxes to draw", "name a .npz file")
        if picture is None:
            raise InputError("there is no picture to draw the boxes on", "give one as the input")
        return painting.boxes_png(found, picture)

    def attempt(self, name: str, path: Path) -> Outcome:
        try:
            outputs, report, _ = self.run([path])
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
