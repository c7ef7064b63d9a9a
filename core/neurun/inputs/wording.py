"""Preprocessing in words, for `neurun inspect` and for the note on what `neurun run` applied."""

from __future__ import annotations

from collections.abc import Sequence

from neurun.inputs.preprocessing import USUAL_SAMPLE_RATE, Preprocessing, combine
from neurun.runtime.interface import TensorInfo

_STATED, _CHOSEN, _ASSUMED = "as the model states", "as chosen", "by default"


def stated_in_words(stated: Preprocessing) -> str:
    if stated.sample_rate:
        return ", ".join([f"{stated.sample_rate} Hz", *["standardized"] * bool(stated.standardize)])
    colours = "grey" if stated.channels == 1 else None if stated.bgr is None else _order(stated)
    return ", ".join(filter(None, [_scaling(stated), colours, _geometry(stated)]))


def picture_in_words(info: TensorInfo, chosen: Preprocessing, stated: Preprocessing, channels: int) -> str:
    """Each step, with who decided on it."""
    used = combine(chosen, stated, info)
    if used.scaling:
        steps = [f"{_scaling(used)} {_origin(chosen.scaling, stated.scaling)}"]
    else:
        steps = ["pixels less 128" if info.dtype == "int8" else "pixels from 0 to 255"]
    steps.append("grey" if channels == 1 else f"{_order(used)} {_origin(chosen.bgr, stated.bgr)}")
    if geometry := _geometry(used):
        steps.append(f"{geometry} {_origin(chosen.resize or chosen.crop, geometry)}")
    return "; ".join(steps)


def sound_in_words(info: TensorInfo, chosen: Preprocessing, stated: Preprocessing) -> str:
    used = combine(chosen, stated, info)
    steps = [f"mono at {used.sample_rate or USUAL_SAMPLE_RATE} Hz {_origin(chosen.sample_rate, stated.sample_rate)}"]
    if used.standardize:
        steps.append(f"standardized {_origin(chosen.standardize, stated.standardize)}")
    return "; ".join(steps)


def _origin(chosen: object, stated: object) -> str:
    return _CHOSEN if chosen is not None else _STATED if stated is not None else _ASSUMED


def _order(preprocessing: Preprocessing) -> str:
    return "BGR" if preprocessing.bgr else "RGB"


def _scaling(preprocessing: Preprocessing) -> str:
    return "(pixel - {}) / {}".format(*map(_numbers, preprocessing.scaling)) if preprocessing.scaling else ""


def _numbers(numbers: Sequence[float]) -> str:
    return f"{numbers[0]:g}" if len(set(numbers)) == 1 else f"[{', '.join(f'{number:g}' for number in numbers)}]"


def _geometry(preprocessing: Preprocessing) -> str:
    resize, longest, crop = preprocessing.resize, preprocessing.longest_side, preprocessing.crop
    steps = [
        resize and ("size {}x{}".format(*resize) if isinstance(resize, tuple) else f"shorter side {resize}"),
        longest and f"longer side at most {longest}",
        crop and "middle {}x{}".format(*crop),
    ]
    return ", ".join(step for step in steps if step)
