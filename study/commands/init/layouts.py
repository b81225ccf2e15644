"""Telling a data set's task and format from its layout. The format's own reader then has the last word."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from trainables.data.images import ImageList
from trainables.data.listing import image_files, visible
from trainables.data.multilabel.table import MARKS
from trainables.data.segmentation.layouts import SegmentationDataSettings, has_masks, read_folders
from trainables.data.segmentation.masks import are_shades, value_counts
from trainables.data.splitting import split_named
from trainables.data.tables import TABLE_SUFFIXES, MissingHeaderError, Row, read_table, split_tables
from trainables.errors import InputError
from trainables.tasks import TASKS

# A task, and the `data` section for it.
Finding = tuple[str, dict[str, Any]]

PATH_COLUMNS = ("path", "file_name", "filename", "file", "filepath", "file_path", "image", "image_path", "img_name")
LABEL_COLUMNS = ("label", "labels", "class", "class_name", "category", "target", "y")
VOID_NAMES = ("void", "unlabelled", "unlabeled", "ignore")


def recognise(path: Path, given: dict[str, Any]) -> Finding:
    """`given` are the settings of `data` that the user has named."""
    if path.is_file():
        return ("classification", _data("parquet", path)) if path.suffix == ".parquet" else _table(path, given)
    if public := _public_set(path):
        return public
    if has_masks(path):
        return "segmentation", _data("folder", path) | _void(path)
    # What an archive unpacks to.
    if len(entries := visible(path)) == 1 and entries[0].is_dir() and not split_named(entries[0].name):
        return recognise(entries[0], given)
    if not image_files(path):
        if not any(path.rglob("[!.]*.parquet")):
            raise InputError(f"{path} holds no image and no Parquet file.")
        return "classification", _data("parquet", path)
    if "train" in split_tables(path):
        return _table(path, given)
    return _by_tables_or_folders(path, given)


def _data(data_format: str, path: Path) -> dict[str, Any]:
    return {"format": data_format, "path": str(path)}


def _public_set(path: Path) -> Finding | None:
    """By what it has in its own folder, or in one below the path."""
    for name, task in TASKS.items():
        for landmark, data_format in task.landmarks.items():
            entries = (*path.glob(landmark), *path.glob(f"*/{landmark}"))
            # A class of the user's own may be called `meta`, so a folder does not pass for a file.
            if any(entry.is_dir() == landmark.endswith("/") for entry in entries):
                return name, _data(data_format, path)
    return None


def _by_tables_or_folders(path: Path, given: dict[str, Any]) -> Finding:
    """A table that labels images comes first. One that does not may be only notes beside class folders."""
    findings, faults = [], []
    for table in (entry for entry in visible(path) if entry.suffix.lower() in TABLE_SUFFIXES):
        try:
            findings.append(_table(table, given))
        except InputError as fault:
            faults.append(fault)
    if len(findings) > 1:
        raise InputError(f"{' and '.join(data['path'] for _, data in findings)} each label images. Name one of them.")
    if not findings and faults and sum(entry.is_dir() for entry in visible(path)) < 2:
        raise faults[0]
    return findings[0] if findings else ("classification", _data("folder", path))


def _table(path: Path, given: dict[str, Any]) -> Finding:
    images, rows = _listing(path, given.get("image_column"))
    header, data = rows[0].cells, _data("table", path) | ({} if images == "path" else {"image_column": images})
    if images == "img_filename" and "place" in header:
        return "classification", _data("waterbirds", path)
    if "label_column" in given:
        return "classification", data
    if "identity" in header:
        return "reid", _data("table", path)
    rows = [row for row in rows if row.cells.keys() == header.keys()]
    if label := next((name for name in LABEL_COLUMNS if name in header), None):
        # A comma may be part of a name, so it counts only under the plural.
        separators = "[;|,]" if label == "labels" else "[;|]"
        if label in ("label", "labels") and any(re.search(separators, row.cells[label]) for row in rows):
            return "multilabel", data
        return "classification", data | ({} if label == "label" else {"label_column": label})
    others = [name for name in header if name and name not in (images, "split")]
    marks = [[MARKS.get(row.cells[name].lower() or "0") for name in others] for row in rows]
    if len(others) > 1 and "group" not in others and not any(None in row_marks for row_marks in marks):
        if all(row_marks.count(True) == 1 for row_marks in marks):
            raise InputError(
                f"Each row of {path} marks exactly one class. For classification, name it in a column `label`."
            )
        return "multilabel", data
    advice = f" Choose one of {', '.join(others)} with --set data.label_column=NAME." if others else ""
    raise InputError(f"{path} has no column `label`.{advice}")


def _listing(table: Path, column: str | None) -> tuple[str, list[Row]]:
    """The column that names the images, and the rows."""
    for name in [str(column).lower()] if column else (*PATH_COLUMNS, "img_filename"):
        with suppress(MissingHeaderError):
            return name, read_table(table, [name])
    raise InputError(
        f"{table} has no column `{column or 'path'}`. Name the images' column with --set data.image_column=NAME."
    )


def _void(path: Path) -> dict[str, int | None]:
    """The value that is named as void, or the one value in the masks beyond those that are named."""
    layout = read_folders(SegmentationDataSettings(format="folder", path=path, void=None))
    masks = ImageList.of_files(mask for pairs in layout.pairs.values() for _, mask in pairs)
    found, names = np.flatnonzero(value_counts(masks).any(0)).tolist(), layout.names or {}
    if are_shades(found):
        # Black and white are two classes. With more shades, and no names for them, the reader asks.
        return {"void": None} if len(found) == (len(names) or 2) else {}
    candidates = set(found) - names.keys() or {value for value, name in names.items() if name.lower() in VOID_NAMES}
    return {"void": candidates.pop()} if names and len(candidates) == 1 else {}
