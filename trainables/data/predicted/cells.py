"""A table of predictions from a file or a data frame, and its cells as names and numbers."""

import io
import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas
import pyarrow as pa
import pyarrow.parquet as pq

from trainables.data.files.text import read_bytes
from trainables.data.tables.formats import TABLE_SUFFIXES, as_text, read_table
from trainables.data.tables.table import Table, objects
from trainables.errors import InputError
from trainables.metrics.predictions import METADATA_KEY
from trainables.validation import existing_path

SUFFIXES = (*TABLE_SUFFIXES, ".parquet")
COLUMNS = ("arm", "seed", "item", "label", "predicted", "unit", "group")

Source: TypeAlias = str | Path | pandas.DataFrame | pa.Table


def read_cells(sources: Sequence[Source]) -> tuple[Table, dict[str, Any]]:
    """Several tables are joined end to end. Beside them, what fairtrial noted in one that it wrote."""
    tables, layouts = zip(*map(_read, sources), strict=True)
    return Table.joined(tables[0].path, tables) if tables[1:] else tables[0], json.loads(layouts[0] or "{}")


def _read(source: Source) -> tuple[Table, str | bytes | None]:
    if not isinstance(source, str | Path):
        return _of_frame(source, Path("the table"))
    path = existing_path(Path(source).expanduser().absolute(), "TABLE")
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"{path} is no table. Name a file that ends in {', '.join(SUFFIXES)}.")
    if path.suffix.lower() != ".parquet":
        return read_table(path, COLUMNS), None
    try:
        return _of_frame(pq.read_table(io.BytesIO(read_bytes(path))), path)
    except pa.ArrowException as error:
        raise InputError(f"{path} is not a readable Parquet file: {error}") from None


def _of_frame(frame: Any, path: Path) -> tuple[Table, str | bytes | None]:
    layout = None
    if isinstance(frame, pa.Table):
        metadata, frame = frame.schema.metadata or {}, frame.to_pandas()
        layout = metadata.get(METADATA_KEY)
        frame.attrs = json.loads(metadata.get(b"PANDAS_ATTRS", "{}"))
    layout = layout or getattr(frame, "attrs", {}).get(METADATA_KEY.decode())
    frame = pandas.DataFrame(frame)
    frame = frame.reset_index([name for name in frame.index.names if name and name not in frame.columns])
    names = pandas.Index([str(name).strip() for name in frame.columns])
    if frame.empty or names.str.lower().has_duplicates:
        raise InputError(f"{path} has {'no rows' if frame.empty else 'a column twice'}.")
    columns = {name: _cells(name, column) for name, (_, column) in zip(names, frame.items(), strict=True)}
    return Table.of(path, columns, range(len(frame))), layout


def _cells(name: str, column: pandas.Series) -> np.ndarray:
    """As text, but for probabilities, which are most of a table."""
    if name.lower().startswith("p.") and pandas.api.types.is_numeric_dtype(column):
        return column.to_numpy(np.float32 if column.dtype == np.float32 else float, na_value=np.nan)
    if column.dtype == object:
        column = column.map(_plain_value)
    codes, distinct = pandas.factorize(column)
    # A missing value has the code -1.
    return objects([*map(as_text, distinct.tolist()), ""])[codes]


def _plain_value(value: Any) -> Any:
    """Arrays and tensors cannot be told apart by a hash."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return as_text(list(value)) if isinstance(value, list | tuple | set) else value


def mapped(cells: np.ndarray, meaning: Callable[[str], Any]) -> np.ndarray:
    """`meaning` is called once for each distinct cell."""
    codes, distinct = pandas.factorize(cells)
    return np.array([*map(meaning, distinct)])[codes]


def unguarded(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running a name as a formula."""
    return re.sub(r"^'(?=\s*[-=+@])", "", cell)


def columns_of(table: Table, prefix: str) -> dict[str, str]:
    """By class, the columns that are called `PREFIX.CLASS`."""
    start = len(prefix) + 1
    return {table.spelled(name)[start:].strip(): name for name in table.columns if name.startswith(f"{prefix}.")}


def numbers(table: Table, column: str) -> np.ndarray:
    """A blank cell is NaN."""
    if (cells := table.columns[column]).dtype != object:
        return cells
    try:
        return cells.astype(float)
    except ValueError:
        found = np.full(len(cells), np.nan)
    for row, cell in enumerate(cells):
        try:
            found[row] = float(str(cell).replace(",", ".") or "nan")
        except ValueError:
            table.fault(row, f"'{table.spelled(column)}' should be a number, got '{cell}'.")
    return found
