"""What a model answered for each item of a split: all that its scores and their intervals are computed from."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trainables.metrics.estimate import MOST_BLOCKS, Blocks
from trainables.metrics.groups import Grouping, groupings

METADATA_KEY = b"fairtrial"
# Fewer blocks where there are many items, classes or groups, so that no array has more entries than this.
MOST_ENTRIES = 4_000_000
FEWEST_BLOCKS = 30


@dataclass(frozen=True)
class Predictions:
    # Each has a row for each item. `item` names it, and `unit`, if there is one, says which items are drawn together.
    columns: dict[str, np.ndarray]
    classes: list[str] = field(default_factory=list)
    # Each has a column for each class, which is stored as `NAME.CLASS`.
    by_class: dict[str, np.ndarray] = field(default_factory=dict)
    # Whatever else the task's metrics need, as JSON values.
    about: dict[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.columns["item"])

    def take(self, rows: np.ndarray) -> "Predictions":
        columns, by_class = (
            {name: each[rows] for name, each in part.items()} for part in (self.columns, self.by_class)
        )
        return Predictions(columns, self.classes, by_class, self.about)

    def class_numbers(self, column: str) -> np.ndarray:
        """For a column of class names, their positions in `classes`."""
        names = np.array(self.classes)
        order = names.argsort()
        return order[names.searchsorted(self.columns[column], sorter=order)]

    @property
    def item_numbers(self) -> np.ndarray:
        """A different one for each row, by the order of the items' names."""
        return _ranks(self.columns["item"]).argsort(kind="stable").argsort()

    @cached_property
    def units(self) -> np.ndarray:
        """As numbers, which depend neither on the order of the rows nor on the format that they were saved in."""
        return _ranks(self.columns["unit"]) if "unit" in self.columns else self.item_numbers

    def fingerprint(self, only_decisions: bool = False) -> str:
        """The same for two runs on the same items only if they gave the same answers."""
        arrays = self.columns | self.by_class
        hashed = hashlib.sha256()
        for name in ["predicted"] if only_decisions and "predicted" in arrays else sorted(arrays):
            hashed.update(arrays[name].tobytes())
        return hashed.hexdigest()

    def groupings(self) -> dict[str, Grouping]:
        columns = {name: self.columns[name] for name in self.about.get("group_columns", ())}
        return groupings(columns, self.about.get("group_values", ()))

    def groupings_by_class(self) -> dict[str, Grouping]:
        """Each grouping crossed with the classes, where the study's groups are those."""
        if not self.about.get("groups_by_class"):
            return {}
        labels = self.class_numbers("label")
        return {f"class & {name}": each.with_classes(labels, self.classes) for name, each in self.groupings().items()}

    def blocks(self) -> Blocks:
        cells = 2 * len(self.classes) * max(1, len(self.about.get("group_values", ())))
        return Blocks.of_units(self.units, min(MOST_BLOCKS, max(FEWEST_BLOCKS, MOST_ENTRIES // max(len(self), cells))))

    def to_parquet(self) -> bytes:
        columns = {
            name: pa.array(values)
            if values.ndim == 1
            else pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
            for name, values in self.columns.items()
        }
        for prefix, values in self.by_class.items():
            columns |= zip((f"{prefix}.{name}" for name in self.classes), map(pa.array, values.T.copy()), strict=True)
        layout = {"columns": list(self.columns), "classes": self.classes, "by_class": list(self.by_class)}
        noted = json.dumps(layout | {"about": self.about, "rows": len(self)})
        # pandas keeps the second through `read_parquet`, `concat` and `to_parquet`, for `compare` to find.
        metadata = {METADATA_KEY: noted, b"PANDAS_ATTRS": json.dumps({METADATA_KEY.decode(): noted})}
        table = pa.table(columns, metadata=metadata)
        pq.write_table(table, sink := pa.BufferOutputStream(), use_dictionary=list(self.columns))
        return sink.getvalue().to_pybytes()

    @classmethod
    def from_parquet(cls, content: bytes) -> Self:
        table = pq.ParquetFile(pa.BufferReader(content)).read()
        layout = json.loads(table.schema.metadata[METADATA_KEY])
        classes, arrays = layout["classes"], dict(zip(table.column_names, table.columns, strict=True))
        by_class = {
            prefix: np.array([_as_numpy(arrays[f"{prefix}.{name}"]) for name in classes]).T
            for prefix in layout["by_class"]
        }
        return cls({name: _as_numpy(arrays[name]) for name in layout["columns"]}, classes, by_class, layout["about"])


def _ranks(names: np.ndarray) -> np.ndarray:
    distinct, places = np.unique(names, return_inverse=True)
    if distinct.dtype.kind != "U" or not np.char.isdecimal(distinct).all():
        return places
    # Numbers that are written as text.
    return np.char.str_len(distinct).argsort(kind="stable").argsort()[places]


def _as_numpy(column: pa.ChunkedArray) -> np.ndarray:
    if pa.types.is_fixed_size_list(column.type):
        return column.combine_chunks().flatten().to_numpy().reshape(len(column), -1)
    return column.to_numpy().astype(str) if pa.types.is_string(column.type) else column.to_numpy()
