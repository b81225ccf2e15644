"""A table's rows as labelled images, for classification and for multi-label."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from trainables.config import LabelSettings
from trainables.data.images import ImageRef
from trainables.data.intake import DataError, intake
from trainables.data.names import unknown_among
from trainables.data.splitting.names import SPLITS
from trainables.data.tables.discovery import read_tables
from trainables.data.tables.groups import group_columns_named, set_groups, set_traits
from trainables.data.tables.label_cells import labels_in
from trainables.data.tables.labels import (
    LABEL_COLUMNS,
    MULTILABEL,
    Labels,
    class_columns,
    label_column,
    listed_labels,
    marked_labels,
    separators_of,
)
from trainables.data.tables.locating import IMAGE_COLUMNS, Finder, image_column, located_images, split_by_folders
from trainables.data.tables.rows import mark_of, split_columns, with_splits, without_excluded
from trainables.data.tables.table import Table, objects
from trainables.data.tables.units import ask_for_unit, lies_within, plain_unit_columns, unit_columns, units_of
from trainables.validation import existing_path


class LabelledRow(NamedTuple):
    split: str
    image: ImageRef
    labels: list[str]
    # The classes that it may or may not show.
    unknown: list[str]
    # Its cell in a column `group`, whatever the study audits by.
    group: str


def read_label_tables(settings: LabelSettings) -> Table:
    named = [settings.image_column, settings.label_column, *(settings.label_columns or ())]
    expected = {*IMAGE_COLUMNS, *LABEL_COLUMNS, *(name.lower() for name in named if name)}
    return read_tables(existing_path(settings.path, "data.path"), expected)


def labelled_rows(table: Table, settings: LabelSettings, several: bool) -> tuple[list[LabelledRow], list[str] | None]:
    """With the classes, where each has a column. Unless an image may have `several` labels, each row has one."""
    finder = Finder(settings)
    image = image_column(table, settings, finder) if table.images is None else ""
    listing = label_column(table, settings, several)
    groups = group_columns_named(table, settings)
    named = {name.lower() for name in settings.label_columns or ()}
    # Beside a column for each class, one called `group` that holds 0 and 1 is a class too.
    if several and not listing and settings.group_column == "group" and (not named or "group" in named):
        groups = {} if None not in map(mark_of, set(table.cells("group"))) else groups
    splitting = split_columns(table, settings, {image, listing or "", *named}, not listing and not named)
    others = {image, *splitting, *unit_columns(table, settings)}

    # In classification, the rows that look like several labels may be the ones to exclude.
    separators = separators_of(table, listing, settings, several) if listing and several else None
    lists = {listing: partial(labels_in, separators=separators)} if listing and separators is not None else {}
    table = with_splits(without_excluded(table, settings, lists), splitting, settings)
    columns = (
        [listing]
        if listing
        else class_columns(table, settings, others | {*groups.values()} | _constant(table, settings))
    )
    table = _without_unlabelled_test(table, columns, settings)
    if listing:
        separators = separators_of(table, listing, settings, several) if separators is None else separators
        labels = listed_labels(table, listing, separators, settings)
    else:
        labels = marked_labels(table, columns, settings)
    known = (
        np.array([each is not None for each in labels.unknown]) if several else _with_one_label(table, labels, listing)
    )
    intake().leave_out((~known).sum(), "rows whose label is unknown")
    if not any(labels.present):
        raise DataError(f"data.path: no row of {table.path} has a label.")
    rows, table = np.flatnonzero(known), table.take(known)

    refs = located_images(table, image, finder) if table.images is None else list(table.images)
    if table.images is None and settings.split_column and not any(table.splits):
        table = split_by_folders(table, refs)
    table = replace(table, splits=objects([each or "train" for each in table.splits]))
    _describe(
        refs, table, set(table.columns) - others - set(columns), [tuple(labels.present[row]) for row in rows], settings
    )
    set_groups(refs, table, groups, settings)
    by_row = zip(table.splits, refs, rows, table.cells("group"), strict=True)
    found = [
        LabelledRow(split, ref, labels.present[row], labels.unknown[row] or [], group)
        for split, ref, row, group in by_row
    ]
    return found, labels.classes


def _describe(
    refs: list[ImageRef], table: Table, free: set[str], labels: list[tuple[str, ...]], settings: LabelSettings
) -> None:
    """Give each image its unit and its traits, from the `free` columns."""
    # Where each class is one person, the task is to tell them apart.
    like_units = [
        column
        for column in plain_unit_columns(table, free, settings)
        if not lies_within(labels, table.columns[column].tolist())
    ]
    further = any(getattr(settings, key, None) for key in ("fit_share", "reference_per_class"))
    ask_for_unit(table, like_units, settings, makes_splits=further or set(table.splits) < set(SPLITS))
    for ref, unit in zip(refs, units_of(table, settings), strict=True):
        ref.unit = unit
    set_traits(refs, table, free - set(like_units))


def _constant(table: Table, settings: LabelSettings) -> set[str]:
    """The columns that `data.exclude` goes by are there to choose rows, and are no classes."""
    return {name.lower() for name in settings.exclude if len(set(table.cells(name.lower()))) == 1}


def _without_unlabelled_test(table: Table, columns: list[str], settings: LabelSettings) -> Table:
    test = table.splits == "test"
    values = {cell for column in columns for cell in table.columns[column][test]}
    # A table for submissions has a 0 for every class.
    blank = {value for value in values if not value or (columns[1:] and mark_of(value) == 0)}
    if test.any() and not values - unknown_among(values, settings.unknown) - blank:
        intake().leave_out(test.sum(), "test rows that have no labels")
        table = table.take(~test)
    for file in dict.fromkeys(table.files):
        if lacking := [column for column in columns if column not in table.headers[file]]:
            raise DataError(f"{file} has no column '{table.spelled(lacking[0])}', which another split's table has.")
    return table


def _with_one_label(table: Table, labels: Labels, listing: str | None) -> np.ndarray:
    """Which rows have a known label. One that has none, or several, is a fault."""
    counts = np.array([len(names) for names in labels.present])
    known = np.array([each == [] for each in labels.unknown]) | (counts == 1)
    # A further class that is uncertain makes no sense where they exclude each other.
    uncertain = np.array([bool(each) for each in labels.unknown])
    several, none = np.flatnonzero(counts + uncertain > 1), np.flatnonzero(known & (counts == 0))
    if len(several) or (not listing and len(none) > len(table) / 10):
        what = f"{len(several):,} rows have several labels" if len(several) else f"{len(none):,} rows have no label"
        example = table.where((*several, *none)[0])
        raise DataError(f"task: {what}, such as {example}. Mend them, or set task to multilabel.", MULTILABEL)
    for row in none.tolist():
        empty = f"the '{listing and table.spelled(listing)}' cell is empty. To skip such rows, add '' to data.unknown."
        table.fault(row, empty if listing else "no class is marked.")
    return counts == 1
