"""Class names, from the files in which people keep them."""

from __future__ import annotations

import ast
import csv
import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from neurun.errors import InputError
from neurun.inputs.label_tables import NAME_HEADINGS, plain_heading, read_table

MAX_CLASSES = 10_000_000

_NUMBERED = re.compile(r"(\d{1,9})(?:\s*[:,;]\s*|\.?\s+)(.+)")
_JSON = re.compile(r"""\s*[{[]\s*(["']|\d+\s*:)""")
_YAML = re.compile(r"""^["']?names["']?[ \t]*:""", re.MULTILINE)


def read_labels(path: str | os.PathLike[str]) -> list[str]:
    """Names by class index, with "" for an index that has none.

    The file has a name on each line, with or without its index before it; or is a table with a header, JSON, or
    YAML with `names`.
    """
    try:
        data = Path(path).read_bytes()
        text = re.sub(r"\r\n?", "\n", data.decode(json.detect_encoding(data))).rstrip()
        labels = (_from_json if _JSON.match(text) else _from_yaml if _YAML.search(text) else _from_lines)(text)
    except OSError as error:
        raise InputError(f"cannot read {os.fspath(path)!r}: {error.strerror}", "check the path") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{os.fspath(path)!r} is not Unicode text at byte {error.start}", "save it as UTF-8") from None
    except (ValueError, TypeError, SyntaxError, LookupError, RecursionError, csv.Error) as error:
        raise InputError(f"cannot read labels from {os.fspath(path)!r}: {error}", "put one name on each line") from None
    if not any(labels):
        raise InputError(f"{os.fspath(path)!r} holds no labels", "put one name on each line")
    return labels


def fit_labels(labels: Sequence[str], classes: int) -> Sequence[str] | None:
    """The labels for exactly so many classes. None if that would take a guess, which could shift every name."""
    named = [label for label in labels if label]
    readings = (labels, without_background(labels), named, without_background(named))
    return next((reading for reading in readings if len(reading) == classes), None)


def without_background(labels: Sequence[str]) -> Sequence[str]:
    """Without a first label that names no class: the background's, a gap, or the header of a single column."""
    first = labels[0] if labels else "?"
    is_no_class = first.strip("_?").lower() in ("", "n/a") or plain_heading(first) in ("background", *NAME_HEADINGS)
    return labels[1:] if is_no_class else labels


def _from_json(text: str) -> list[str]:
    """JSON, or the same as Python prints it."""
    try:
        labels: Any = json.loads(text)
    except json.JSONDecodeError:
        labels = ast.literal_eval(text.strip())
    if not isinstance(labels, dict):
        return list(map(_text, labels))
    labels = labels.get("id2label", labels)
    if not isinstance(labels, dict):
        raise ValueError("its `id2label` does not map indices to names")
    if all(isinstance(index, int) for index in labels.values()):
        return by_index({index: _text(name) for name, index in labels.items()})
    return by_index({_index(key): _text(name[-1] if isinstance(name, list) else name) for key, name in labels.items()})


def _from_yaml(text: str) -> list[str]:
    """A data set's description for YOLO. Every scalar is read as text, since `no` and `null` may be names."""
    import yaml  # type: ignore[import-untyped]

    try:
        description = yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise ValueError(f"it is not valid YAML: {' '.join(str(error).split())}") from None
    names = description["names"]
    numbered = dict(enumerate(names)) if isinstance(names, list) else names
    if not isinstance(numbered, dict) or not all(isinstance(name, str) for name in numbered.values()):
        raise ValueError("its `names` are neither a list of names nor names by index")
    labels = by_index({_index(index): name for index, name in numbered.items()})
    if description.get("nc", str(len(labels))) != str(len(labels)):
        raise ValueError(f"it has {len(labels)} `names`, which is not its `nc`")
    return labels


def _from_lines(text: str) -> list[str]:
    lines = text.split("\n")
    if (table := read_table([line for line in lines if line.strip()])) is not None:
        return by_index(table)
    lines = [line.strip() for line in lines]
    filled = [line for line in lines if line]
    numbered = {int(match[1]): _unquoted(match[2]) for line in filled if (match := _NUMBERED.fullmatch(line))}
    # Numbers that do not count the classes belong to the names, as in "30 km/h".
    if len(numbered) == len(filled) and (0 in numbered or max(numbered, default=None) == len(filled)):
        return by_index(numbered)
    return [_unquoted(line) for line in lines]


def by_index(names: Mapping[int, str]) -> list[str]:
    if outside := [index for index in names if not 0 <= index < MAX_CLASSES]:
        raise ValueError(f"the class index {outside[0]} is not from 0 to {MAX_CLASSES:,}")
    return [names.get(index, "") for index in range(max(names, default=-1) + 1)]


def _index(key: object) -> int:
    if not re.fullmatch(r"\s*-?\d+\s*", str(key)):
        raise ValueError(f"the key {key!r} is not a class index")
    return int(str(key))


def _text(name: object) -> str:
    return "" if name is None else str(name).strip()


def _unquoted(name: str) -> str:
    return name[1:-1].replace('""', '"') if len(name) > 2 and name[0] == name[-1] == '"' else name
