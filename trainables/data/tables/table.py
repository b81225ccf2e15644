"""A table in which every cell is text, and each row knows where it was written."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from trainables.data.files.listing import composed
from trainables.data.intake import intake
from trainables.errors import InputError, suggestion


def objects(values: Sequence[object]) -> np.ndarray:
    return np.fromiter(values, object, len(values))


@dataclass(frozen=True)
class Table:
    path: Path
    # By their names in lower case.
    columns: dict[str, np.ndarray]
    # For each file that went into it: its columns, each with its name as written.
    headers: dict[Path, dict[str, str]]
    # These have a value for each row. A split of "" is not known yet.
    files: np.ndarray
    lines: np.ndarray
    splits: np.ndarray
    # Where the table holds the images themselves.
    images: np.ndarray | None = None

    @classmethod
    def of(cls, path: Path, columns: dict[str, np.ndarray], lines: Sequence[int], split: str = "") -> Self:
        header = {composed(name).lower(): composed(name) for name in columns}
        files, splits = (np.full(len(lines), value, object) for value in (path, split))
        return cls(
            path, dict(zip(header, columns.values(), strict=True)), {path: header}, files, np.array(lines), splits
        )

    @classmethod
    def joined(cls, path: Path, tables: Sequence["Table"]) -> "Table":
        """A column that one of them lacks is blank there."""
        names = dict.fromkeys(name for table in tables for name in table.columns)
        columns = {name: np.concatenate([table.cells(name) for table in tables]) for name in names}
        headers = {file: header for table in tables for file, header in table.headers.items()}
        by_row = ([getattr(table, part) for table in tables] for part in ("files", "lines", "splits", "images"))
        return cls(path, columns, headers, *(np.concatenate(parts) for parts in by_row if parts[0] is not None))

    def __len__(self) -> int:
        return len(self.lines)

    def take(self, rows: np.ndarray) -> Self:
        return replace(
            self,
            columns={name: cells[rows] for name, cells in self.columns.items()},
            files=self.files[rows],
            lines=self.lines[rows],
            splits=self.splits[rows],
            images=None if self.images is None else self.images[rows],
        )

    def cells(self, column: str) -> np.ndarray:
        return self.columns[column] if column in self.columns else np.full(len(self), "", object)

    def rows(self, *columns: str) -> Iterator[tuple[str, ...]]:
        return zip(*(self.columns[self.find(name, "path")] for name in columns), strict=True)

    def spelled(self, column: str) -> str:
        return next(header[column] for header in self.headers.values() if column in header)

    def find(self, name: str, key: str) -> str:
        """The column that the setting `key` of `data` names."""
        if (column := composed(name).lower()) not in self.columns:
            options = map(self.spelled, self.columns)
            raise InputError(f"data.{key}: {self.path} has no column '{name}'. {suggestion(name, options)}")
        return column

    def where(self, row: int) -> str:
        file = self.files[row]
        return f"{file}, {'row' if file.suffix.lower() in ('.xlsx', '.parquet', '') else 'line'} {self.lines[row]}"

    def fault(self, row: int, text: str) -> None:
        intake().fault(f"{self.where(row)}: {text}", "of the rows cannot be used:")
