"""Telling a data set's task and format from its layout. The format's own reader then has the last word."""

from pathlib import Path
from typing import Any

from trainables.config import LabelSettings
from trainables.data.files.listing import image_files, visible
from trainables.data.segmentation.pairing import has_masks
from trainables.data.splitting.names import split_named
from trainables.data.tables.discovery import holds_tables, split_tables, tables_in
from trainables.data.tables.formats import EmptyTableError
from trainables.data.tables.labelled import read_label_tables
from trainables.data.tables.labels import LABEL_COLUMNS
from trainables.data.tables.locating import IMAGE_COLUMNS, Finder, names_images
from trainables.errors import InputError
from trainables.tasks import TASKS
from trainables.validation import validate

# A task, and the `data` section for it.
Finding = tuple[str, dict[str, Any]]


def recognise(path: Path, given: dict[str, Any], task: str | None) -> Finding:
    """`given` are the settings of `data` that the user has named. A table of labels starts as classification."""
    if path.is_file():
        return ("classification", _data("parquet", path)) if path.suffix == ".parquet" else _table(path, given)
    if public := _public_set(path, task):
        return public
    # What an archive unpacks to.
    if len(entries := visible(path)) == 1 and entries[0].is_dir() and not split_named(entries[0].name):
        return recognise(entries[0], given, task)
    if task == "segmentation" or (
        task is None and not given.keys() & {"label_column", "label_columns"} and has_masks(path)
    ):
        return "segmentation", _data("folder", path)
    if not (images := len(image_files(path))) and any(path.rglob("[!.]*.parquet")):
        return "classification", _data("parquet", path)
    for folder in (path, *(entry for entry in entries if entry.is_dir() and holds_tables(entry))):
        places = [folder] if split_tables(folder) else tables_in(folder)
        if len(listings := [place for place in places if _lists_images(place, given, images)]) > 1:
            raise InputError(f"{' and '.join(map(str, listings))} each list images. Name one of them.")
        if listings:
            return _table(listings[0], given)
    if not images:
        raise InputError(f"{path} holds no image and no Parquet file.")
    return "classification", _data("folder", path)


def _data(data_format: str, path: Path) -> dict[str, Any]:
    return {"format": data_format, "path": str(path)}


def _public_set(path: Path, wanted: str | None) -> Finding | None:
    """By what it has in its own folder, or in one below the path."""
    for name, task in TASKS.items():
        for landmark, data_format in task.landmarks.items() if wanted != "segmentation" or name == wanted else ():
            entries = (*path.glob(landmark), *path.glob(f"*/{landmark}"))
            # A class of the user's own may be called `meta`, so a folder does not pass for a file.
            if any(entry.is_dir() == landmark.endswith("/") for entry in entries):
                return name, _data(data_format, path)
    return None


def _settings(path: Path, given: dict[str, Any]) -> LabelSettings:
    known = {key: value for key, value in given.items() if key in LabelSettings.model_fields}
    return validate(LabelSettings, known | _data("table", path), "data")


def _lists_images(path: Path, given: dict[str, Any], images: int) -> bool:
    """Whether a table labels images, or has a row for most. Any other is only notes beside them."""
    settings = _settings(path, given)
    try:
        table = read_label_tables(settings)
    except EmptyTableError:
        if path.is_dir():
            raise
        return False
    named = {name.lower() for name in (settings.image_column, settings.label_column) if name}
    labelled, finder = (
        table.columns.keys() & {*LABEL_COLUMNS, "identity", *named},
        Finder(settings, folders_too="identity" in table.columns),
    )
    if labelled and (path.is_dir() or table.columns.keys() & {*IMAGE_COLUMNS, *named}):
        return "submission" not in path.stem.lower()
    return (bool(labelled) or 2 * len(table) >= images) and any(
        names_images(table, each, finder) for each in table.columns
    )


def _table(path: Path, given: dict[str, Any]) -> Finding:
    columns = read_label_tables(_settings(path, given)).columns
    if {"img_filename", "place", "y", "split"} <= columns.keys() and not given.keys() & {
        "label_column",
        "unit",
        "exclude",
    }:
        return "classification", _data("waterbirds", path)
    labelled = given.keys() & {"label_column", "label_columns"} or "label" in columns
    return "reid" if "identity" in columns and not labelled else "classification", _data("table", path)
