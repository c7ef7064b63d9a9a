"""Class names in a table with a header, as a spreadsheet or a data set's authors save it."""

from __future__ import annotations

import csv
import re
from collections.abc import Sequence

_DELIMITERS = ",;\t|"
_MOST_TITLE_LINES = 10
# Headings without case, spaces and punctuation, best first.
NAME_HEADINGS = ("displayname", "classname", "labelname", "name", "names", "label", "labels", "class", "category")
_INDEX_HEADINGS = ("index", "classindex", "idx", "classid", "labelid", "categoryid", "id", "class", "label")


def plain_heading(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell).lower()


def read_table(lines: Sequence[str]) -> dict[int, str] | None:
    """Names by class index, or None if the lines have no header."""
    for start in range(min(len(lines), _MOST_TITLE_LINES)):
        for delimiter in _DELIMITERS:
            header, below = _headings(lines[start], delimiter), lines[start + 1 :]
            names = [header.index(heading) for heading in NAME_HEADINGS if heading in header]
            indices = [header.index(heading) for heading in _INDEX_HEADINGS if heading in header]
            # A column such as `class` holds names in one table and numbers in another.
            first_row = _split(below[:_MOST_TITLE_LINES], delimiter)[:1]
            numbers = [column for row in first_row for column, cell in enumerate(row) if _is_index(cell)]
            index = next((column for column in indices if column in numbers), None)
            # Further down and without indices, a line such as "label, tag" is more likely a class than a header.
            if len(header) > 1 and (index is not None or (names and start == 0)):
                name = next((column for column in names if column != index), None)
                name = _unusual_name_column(header, index, lines[start]) if name is None else name
                return _from_rows(_rows(below, delimiter, header), name, index)
    return None


def _unusual_name_column(header: Sequence[str], index: int | None, line: str) -> int:
    others = [column for column, heading in enumerate(header) if heading and column != index]
    columns = [column for column in others if header[column].endswith("name")] or others
    if len(columns) != 1:
        raise ValueError(f"the header {line!r} does not tell which column holds the names; head that one `name`")
    return columns[0]


def _split(lines: Sequence[str], delimiter: str) -> list[list[str]]:
    """A line break within quotes becomes a space."""
    rows = csv.reader((f"{line} " for line in lines), delimiter=delimiter, skipinitialspace=True)
    return [cells for row in rows if any(cells := [cell.strip() for cell in row])]


def _headings(line: str, delimiter: str) -> list[str]:
    return [plain_heading(cell) for row in _split([line], delimiter) for cell in row]


def _rows(lines: Sequence[str], delimiter: str, header: Sequence[str]) -> list[list[str]]:
    """Spreadsheets add and drop empty cells at the ends of rows."""
    width = max(column for column, heading in enumerate(header) if heading) + 1
    rows = [row for row in _split(lines, delimiter) if list(map(plain_heading, row)) != header]
    if ragged := [row for row in rows if len(row) < width or any(row[len(header) :])]:
        raise ValueError(f"the row {delimiter.join(ragged[0])!r} does not have the header's {width} columns")
    return rows


def _from_rows(rows: Sequence[Sequence[str]], name: int, index: int | None) -> dict[int, str]:
    if index is None:
        return {position: row[name] for position, row in enumerate(rows)}
    table: dict[int, str] = {}
    for row in rows:
        if not _is_index(row[index]):
            raise ValueError(f"the class {row[name]!r} has {row[index]!r} where the others have an index")
        number = int(row[index].partition(".")[0])
        if table.setdefault(number, row[name]) != row[name]:
            raise ValueError(f"the class index {number} is given to both {table[number]!r} and {row[name]!r}")
    return table


def _is_index(cell: str) -> bool:
    return re.fullmatch(r"\d{1,9}(\.0{1,2})?", cell) is not None
