"""CSV, Excel and JSON Lines files, as spreadsheets and scripts save them."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from trainables.data.files.listing import composed
from trainables.data.files.text import read_bytes, read_text
from trainables.data.splitting.names import split_in
from trainables.data.tables.table import Table
from trainables.errors import InputError

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".jsonl")
DELIMITERS = ",;\t"
LINES_ABOVE_HEADER = 20

# A line's number, and its cells.
Record = tuple[int, list[str]]


class EmptyTableError(InputError):
    pass


def read_table(path: Path, expected: Collection[str], split: str = "") -> Table:
    """The header is the line near the top that has the most of the `expected` names, which are in lower case."""
    if path.suffix.lower() == ".xlsx":
        return _workbook(path, expected, split)
    text = composed(read_text(path))
    if path.suffix.lower() == ".jsonl":
        return _table(path, _json_records(path, text), split)
    # A strict reader would take the spaces that pad a quoted cell for a fault.
    lines = io.StringIO(re.sub(r'" +(?=[,;\t\r\n]|$)', '"', text), newline=None).readlines()
    tops = [
        [
            next(csv.reader([line[:100_000]], delimiter=each, skipinitialspace=True))
            for line in lines[:LINES_ABOVE_HEADER]
        ]
        for each in DELIMITERS
    ]
    headers = {delimiter: _header_among(top, expected) for delimiter, top in zip(DELIMITERS, tops, strict=True)}
    delimiter = max(headers, key=lambda delimiter: headers[delimiter][0])
    return _table(path, _csv_records(path, lines, headers[delimiter][1], delimiter), split)


def as_text(value: object) -> str:
    """A cell of a format that has types, as a CSV file would hold it."""
    if isinstance(value, float):
        return "" if np.isnan(value) else str(int(value)) if value.is_integer() else str(value)
    if isinstance(value, list):
        return json.dumps(list(map(as_text, value)), ensure_ascii=False)
    return "" if value is None else composed(str(value)).strip()


def _header_among(top: Sequence[list[str]], expected: Collection[str]) -> tuple[tuple[int, int], int]:
    """How likely a header there is in these first rows, and how many rows are above it."""
    names = [{cell.strip().lower() for cell in row} - {""} for row in top] or [set()]
    widths = [sum(bool(cell.strip()) for cell in row) for row in top] or [0]
    # A title has fewer cells than the table.
    scores = [
        (len(row.intersection(expected)), width > 0.6 * max(widths)) for row, width in zip(names, widths, strict=True)
    ]
    above = scores.index(max(scores))
    return (scores[above][0], widths[above]), above


def _csv_records(path: Path, lines: list[str], above: int, delimiter: str) -> Iterator[Record]:
    reader = csv.reader(islice(lines, above, None), delimiter=delimiter, skipinitialspace=True, strict=True)
    done, width = above, 0
    try:
        for cells in reader:
            first, done, width = done, above + reader.line_num, width or len(cells)
            if done > first + 1 and any(_is_row(line, cells, width, delimiter) for line in lines[first + 1 : done]):
                done = first
                raise csv.Error
            yield first + 1, list(map(str.strip, cells))
    except csv.Error:
        raise InputError(
            f"{path}, line {done + 1}: a quote is not closed at the end of its cell. Remove it, or write it twice "
            "inside a quoted cell."
        ) from None


def _is_row(line: str, swallowing: list[str], width: int, delimiter: str) -> bool:
    """Whether a line inside a quoted cell is a row of its own, as between two stray quotes."""
    cells = next(csv.reader([line], delimiter=delimiter))
    if len(cells) != width:
        return False
    # A note may have as many commas by chance. Then it does not start as the rows do, with a file's name or an id.
    first, suffix = cells[0].strip(), Path(swallowing[0].strip()).suffix
    return first.endswith(suffix) if suffix else bool(re.fullmatch(r"\S*\d\S*", first)) or delimiter + " " not in line


def _json_records(path: Path, text: str) -> Iterator[Record]:
    rows = {}
    for number, line in enumerate(text.split("\n"), start=1):
        try:
            rows[number] = {**json.loads(line)} if line.strip() else {}
        except (ValueError, TypeError):
            raise InputError(f"{path}, line {number}: expected one JSON object on each line.") from None
    header = list(dict.fromkeys(name for row in rows.values() for name in row))
    yield 1, header
    yield from ((number, [as_text(row.get(name)) for name in header]) for number, row in rows.items())


def _workbook(path: Path, expected: Collection[str], split: str) -> Table:
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(read_bytes(path)))
        texts = {name: _sheet_rows(book.get_sheet_by_name(name, load_merged_cells=True)) for name in book.sheet_names}
    except CalamineError as error:
        raise InputError(f"{path} is not a readable workbook: {error}.") from None
    headers = {name: _header_among(rows[:LINES_ABOVE_HEADER], expected) for name, rows in texts.items()}
    most = max(found for (found, _), _ in headers.values())
    listing = {name: above for name, ((found, width), above) in headers.items() if width and found >= min(1, most)}
    if len(listing) > 1 and not all(map(split_in, listing)):
        raise InputError(f"{path} has the sheets {', '.join(listing)}. Keep one, or name each after its split.")
    tables = [
        _table(
            path, islice(enumerate(texts[name], 1), above, None), split if len(listing) == 1 else str(split_in(name))
        )
        for name, above in listing.items()
    ]
    return Table.joined(path, tables or [_table(path, [], split)])


def _sheet_rows(sheet: CalamineSheet) -> list[list[str]]:
    """A cell that is merged down several rows belongs to each."""
    rows = [list(map(as_text, row)) for row in sheet.to_python(skip_empty_area=False)]
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _table(path: Path, records: Iterable[Record], split: str) -> Table:
    records = iter(records)
    line, header = next(records, (1, []))
    while header and not header[-1]:
        header.pop()
    if repeated := [name for name, count in Counter(map(str.lower, header)).items() if name and count > 1]:
        raise InputError(f"{path}, line {line}: the column '{repeated[0]}' appears twice.")
    width, lines, overfull = len(header), [], []
    rows: list[list[str]] = []
    for line, cells in records:
        # Files that were joined end to end repeat their header.
        if any(cells) and cells[:width] != header:
            if any(cells[width:]):
                overfull.append(len(rows))
            lines.append(line)
            rows.append(cells if len(cells) == width else (cells + [""] * width)[:width])
    if not rows:
        raise EmptyTableError(f"{path} has no rows under its header.")
    names = [name or f"column {number}" for number, name in enumerate(header, 1)]
    table = Table.of(path, dict(zip(names, np.array(rows, object).T, strict=True)), lines, split)
    for row in overfull:
        table.fault(row, "more cells than the header has. Put quotes around a value that holds the delimiter.")
    return table
