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

MAX_CLASSES = 10_000_000

_NUMBERED = re.compile(r"(\d{1,9})(?:\s*[:,;]\s*|\.?\s+)(.+)")
_NAME_COLUMNS = ("display_name", "class_name", "name", "label", "class")
_INDEX_COLUMNS = ("index", "id", "class_id")


def read_labels(path: str | os.PathLike[str]) -> list[str]:
    """Names by class index, with "" for an index that has none.

    The file has a name on each line, with or without its index before it; or is a table with a header; or is JSON.
    """
    try:
        data = Path(path).read_bytes()
        text = data.decode(json.detect_encoding(data)).rstrip()
        labels = _from_structure(text) if re.match(r"""\s*[{[]\s*(["']|\d+\s*:)""", text) else _from_lines(text)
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
    return next((reading for reading in (labels, named, without_background(named)) if len(reading) == classes), None)


def without_background(labels: Sequence[str]) -> Sequence[str]:
    """Without a first label that names no class: the background's, a gap, or the header of a single column."""
    return labels[1:] if labels[0].strip("_?").lower() in ("", "background", *_NAME_COLUMNS) else labels


def _from_structure(text: str) -> list[str]:
    """JSON, or the same as Python prints it."""
    try:
        labels: Any = json.loads(text)
    except json.JSONDecodeError:
        labels = ast.literal_eval(text.strip())
    if not isinstance(labels, dict):
        return [str(label) for label in labels]
    labels = labels.get("id2label", labels)
    if all(isinstance(index, int) for index in labels.values()):
        return _by_index({index: str(name) for name, index in labels.items()})
    return _by_index({int(key): str(name[-1] if isinstance(name, list) else name) for key, name in labels.items()})


def _from_lines(text: str) -> list[str]:
    lines = [line.strip() for line in re.split(r"\r\n|\r|\n", text)]
    filled = [line for line in lines if line]
    if table := _from_table(filled):
        return table
    numbered = {int(match[1]): _unquoted(match[2]) for line in filled if (match := _NUMBERED.fullmatch(line))}
    # Numbers that do not count the classes belong to the names, as in "30 km/h".
    if len(numbered) == len(filled) and (0 in numbered or max(numbered, default=None) == len(filled)):
        return _by_index(numbered)
    return [_unquoted(line) for line in lines]


def _from_table(lines: Sequence[str]) -> list[str] | None:
    for delimiter in ",;\t":
        header = [cell.strip().lower() for cell in next(csv.reader(lines[:1], delimiter=delimiter), [])]
        name = next((header.index(column) for column in _NAME_COLUMNS if column in header), None)
        if name is None or len(header) == 1:
            continue
        rows = [row for row in csv.reader(lines[1:], delimiter=delimiter, skipinitialspace=True) if any(row)]
        if ragged := [row for row in rows if len(row) != len(header)]:
            raise ValueError(f"the row {delimiter.join(ragged[0])!r} does not have the header's {len(header)} columns")
        index = next((header.index(column) for column in _INDEX_COLUMNS if column in header), None)
        if index is None or not all(row[index].strip().isdecimal() for row in rows):
            return [row[name].strip() for row in rows]
        return _by_index({int(row[index]): row[name].strip() for row in rows})
    return None


def _by_index(names: Mapping[int, str]) -> list[str]:
    if outside := [index for index in names if not 0 <= index < MAX_CLASSES]:
        raise ValueError(f"the class index {outside[0]} is not from 0 to {MAX_CLASSES:,}")
    return [names.get(index, "") for index in range(max(names, default=-1) + 1)]


def _unquoted(name: str) -> str:
    return name[1:-1].replace('""', '"') if len(name) > 2 and name[0] == name[-1] == '"' else name
