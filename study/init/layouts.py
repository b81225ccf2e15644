"""Telling a data set's task and format from its layout. The format's own reader then has the last word."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from trainables.data.images import ImageList, image_files, visible
from trainables.data.multilabel.table import MARKS
from trainables.data.segmentation.layouts import SegmentationDataSettings, has_masks, read_folders
from trainables.data.segmentation.masks import value_counts
from trainables.data.tables import Row, read_table
from trainables.errors import InputError

# A task, and the `data` section for it.
Finding = tuple[str, dict[str, Any]]

# What a public set has in its own folder, or in one below the path.
LANDMARKS = {
    "list_attr_celeba.*": ("classification", "celeba"),
    "data_batch_1": ("classification", "cifar10"),
    "cifar-100-python": ("classification", "cifar100"),
    "meta": ("classification", "cifar100"),
    "VOC*/Annotations": ("multilabel", "voc"),
    "JPEGImages": ("multilabel", "voc"),
    "objectInfo150.*": ("segmentation", "ade20k"),
    "ADEChallengeData2016": ("segmentation", "ade20k"),
    "bounding_box_train": ("reid", "market1501"),
    "rgb/test/A": ("reid", "prcc"),
    "gallery.txt": ("reid", "ccvid"),
    "query/*-*-*-*.*": ("reid", "vc_clothes"),
    "query/*_*_c*_*.*": ("reid", "ltcc"),
    "query/*_*_*.*": ("reid", "celeb_reid"),
}
TABLE_SUFFIXES = (".csv", ".tsv")
PATH_COLUMNS = ("path", "file_name", "filename", "file", "filepath", "file_path", "image", "image_path", "img_name")
LABEL_COLUMNS = ("label", "labels", "class", "class_name", "category", "target")
VOID_NAMES = ("void", "unlabelled", "unlabeled", "ignore")


def recognise(path: Path) -> Finding:
    if path.is_file():
        return ("classification", _data("parquet", path)) if path.suffix == ".parquet" else _table(path)
    if any(path.glob("train-images-idx3-ubyte*")):
        return "classification", _data("fashion_mnist", path)
    for landmark, (task, data_format) in LANDMARKS.items():
        # A class of the user's own may be called `meta`.
        found = (entry for pattern in (landmark, f"*/{landmark}") for entry in path.glob(pattern))
        if any(landmark != "meta" or entry.is_file() for entry in found):
            return task, _data(data_format, path)
    if any(path.rglob("[!.]*.parquet")):
        return "classification", _data("parquet", path)
    if has_masks(path):
        return "segmentation", _data("folder", path) | _void(path)
    tables = [table for table in visible(path) if table.suffix.lower() in TABLE_SUFFIXES and _listing(table)]
    if len(tables) > 1:
        raise InputError(f"{path} has several tables of images: {', '.join(each.name for each in tables)}. Name one.")
    if tables:
        return _table(tables[0])
    if not image_files(path):
        raise InputError(f"{path} holds no image, Parquet file or table of images.")
    return "classification", _data("folder", path)


def image_column_of(table: Path) -> dict[str, str]:
    """The setting that names the table's column of images, if it needs one."""
    column = (_listing(table) or ["path"])[0]
    return {} if column == "path" else {"image_column": column}


def _data(data_format: str, path: Path) -> dict[str, Any]:
    return {"format": data_format, "path": str(path)}


def _listing(table: Path) -> tuple[str, list[Row]] | None:
    """The column that names the images, and the rows."""
    for column in (*PATH_COLUMNS, "img_filename"):
        try:
            return column, read_table(table, [column])
        except InputError as error:
            if "needs a header" not in str(error):
                raise
    return None


def _table(path: Path) -> Finding:
    if not (listing := _listing(path)):
        raise InputError(f"{path} needs a header with a column `path`, and one for the labels.")
    (images, rows), data = listing, _data("table", path)
    header = rows[0].cells
    if images == "img_filename" and "place" in header:
        return "classification", _data("waterbirds", path)
    if "identity" in header:
        return "reid", data
    if label := next((name for name in LABEL_COLUMNS if name in header), None):
        # A comma may be part of a name, so it counts only under the plural.
        separators = "[;|,]" if label == "labels" else "[;|]"
        if label in ("label", "labels") and any(re.search(separators, row.cells[label]) for row in rows):
            return "multilabel", data
        renamed = {"image_column": images, "label_column": label}
        return "classification", data | {key: name for key, name in renamed.items() if name not in ("path", "label")}
    others = [name for name in header if name and name not in (images, "split")]
    if len(others) > 1 and all(row.cells[name].lower() in (*MARKS, "") for row in rows for name in others):
        return "multilabel", data
    if len(others) == 1:
        return "classification", data | {"image_column": images, "label_column": others[0]}
    raise InputError(
        f"{path} has no column `label`. Choose one of {', '.join(others)} with --set data.label_column=NAME."
    )


def _void(path: Path) -> dict[str, int]:
    """The value that is named as void, or the one value in the masks beyond those that are named."""
    with suppress(InputError):
        layout = read_folders(SegmentationDataSettings(format="folder", path=path))
        if layout.names:
            masks = ImageList.of_files(mask for pairs in layout.pairs.values() for _, mask in pairs)
            unnamed = set(np.flatnonzero(value_counts(masks).any(0)).tolist()) - layout.names.keys()
            candidates = unnamed or {value for value, name in layout.names.items() if name.lower() in VOID_NAMES}
            if len(candidates) == 1:
                return {"void": candidates.pop()}
    return {}
