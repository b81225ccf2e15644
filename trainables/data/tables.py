"""CSV files as spreadsheets save them."""

import csv
import io
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path

from trainables.data.images import ImageRef
from trainables.data.items import Columns
from trainables.data.listing import composed, visible
from trainables.data.splitting import SPLITS, split_folders, split_named
from trainables.errors import InputError, suggestion

TABLE_SUFFIXES = (".csv", ".tsv")
SPLIT_COLUMNS = ("subset", "set", "partition", "phase")
DELIMITERS = ",;\t"
LINES_ABOVE_HEADER = 20


class MissingHeaderError(InputError):
    pass


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def read_lines(path: Path) -> list[str]:
    """A list with one entry on each line. Blank lines are passed over."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


@dataclass(frozen=True)
class Row:
    table: Path
    line: int
    # Paths are taken as written, and names from `cells`.
    written: dict[str, str]

    @cached_property
    def cells(self) -> dict[str, str]:
        return {column: composed(cell) for column, cell in self.written.items()}

    def problem(self, message: str) -> InputError:
        return InputError(f"{self.table}, line {self.line}: {message}")

    def text(self, column: str) -> str:
        if not self.cells.get(column):
            raise self.problem(f"the '{column}' cell is empty.")
        return self.cells[column]

    def file(self, column: str) -> Path:
        """The cell as a path, relative to the table."""
        self.text(column)
        written = self.written[column].replace("\\", "/")
        # Files that have been on a Mac may spell their accents the other way.
        spellings = dict.fromkeys([written, composed(written), unicodedata.normalize("NFD", written)])
        for folder, spelling in product((".", self.table.stem, f"{self.table.stem}_images", "images"), spellings):
            if (path := self.table.parent / folder / Path(spelling).expanduser()).exists():
                return path
        raise self.problem(f"{self.table.parent / written} does not exist.")

    def image(self, column: str, columns: Columns) -> ImageRef:
        """Named by its cell, or where each split has its own table and folder, by that folder too."""
        folder = f"{self.table.parent.name}/" if split_named(self.table.parent.name) else ""
        return columns.describe(ImageRef.file(self.file(column)), folder + self.written[column], self.cells)

    def coded(self, column: str, meanings: Sequence[str]) -> str:
        """The cell as a position in `meanings`."""
        if self.cells[column] not in map(str, range(len(meanings))):
            raise self.problem(f"'{column}' should be 0 to {len(meanings) - 1}, got '{self.cells[column]}'.")
        return meanings[int(self.cells[column])]

    def split(self) -> str:
        if "split" not in self.cells:
            return "train"
        if split := split_named(self.text("split")):
            return split
        raise self.problem(f"unknown split '{self.cells['split']}'. {suggestion(self.cells['split'], SPLITS)}")


def read_table(path: Path, required: list[str]) -> list[Row]:
    """The rows under the first line that names the `required` columns. Every cell stays text."""
    if path.is_dir():
        if "train" not in (tables := split_tables(path)):
            raise InputError(f"data.path: {path} is a folder without a train.csv. For one table, name the CSV file.")
        return [
            _in_split(row, split)
            for split, table in tables.items()
            for row in read_table(table, required[:1] if split == "test" else required)
        ]
    text = read_text(path)
    delimiter, header_line, header = _find_header(path, text, required)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = []
    for cells in reader:
        cells = [cell.strip() for cell in cells]
        if reader.line_num <= header_line or not any(cells):
            continue
        row = Row(path, reader.line_num, dict.fromkeys(header, "") | dict(zip(header, cells, strict=False)))
        if any(cells[len(header) :]):
            raise row.problem(f"more cells than the header has. Put quotes around a value that holds {delimiter!r}.")
        rows.append(row)
    if not rows:
        raise InputError(f"{path} has no rows under its header.")
    for column in () if "split" in header else header:
        named = sum(split_named(row.written[column]) is not None for row in rows)
        if column not in required and named > (0 if column in SPLIT_COLUMNS else len(rows) / 2):
            return [_in_split(row, row.written[column], instead_of=column) for row in rows]
    return rows


def split_tables(folder: Path) -> dict[str, Path]:
    """A table for each split: `train.csv`, or `train/metadata.csv` as Hugging Face has it."""
    inner = {split: subfolder / "metadata.csv" for split, subfolder in split_folders(visible(folder)).items()}
    beside = {split_named(entry.stem): entry for entry in visible(folder) if entry.suffix.lower() in TABLE_SUFFIXES}
    return {split: table for split in SPLITS if (table := beside.get(split) or inner.get(split)) and table.is_file()}


def _in_split(row: Row, split: str, instead_of: str | None = None) -> Row:
    kept = {column: cell for column, cell in row.written.items() if column != instead_of}
    return replace(row, written={"split": split} | kept)


def refuse_repeated_files(rows: list[Row], column: str) -> None:
    first_rows: dict[Path, Row] = {}
    for row in rows:
        if (first := first_rows.setdefault(row.file(column).resolve(), row)) is not row:
            table = "" if first.table == row.table else f" of {first.table}"
            raise row.problem(f"{row.cells[column]} is already listed on line {first.line}{table}.")


def _find_header(path: Path, text: str, required: list[str]) -> tuple[str, int, list[str]]:
    for number, line in enumerate(text.split("\n", LINES_ABOVE_HEADER)[:LINES_ABOVE_HEADER], start=1):
        for delimiter in DELIMITERS:
            cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), [])
            header = [composed(cell.strip().lower()) for cell in cells]
            if set(required) <= set(header):
                if repeated := [name for name in header if name and header.count(name) > 1]:
                    raise InputError(f"{path}, line {number}: the column '{repeated[0]}' appears twice.")
                return delimiter, number, header
    raise MissingHeaderError(f"{path} needs a header with the columns {', '.join(required)}.")
