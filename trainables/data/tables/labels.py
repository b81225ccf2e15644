"""Each row's labels: from one column, or from a 0/1 column for each class."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from trainables.config import LabelSettings
from trainables.data.intake import DataError, intake
from trainables.data.names import PEOPLE, unknown_among
from trainables.data.splitting.strata import ROWS_PER_GROUP
from trainables.data.tables.label_cells import Likelihood, is_list, labels_in, likeliest_separator
from trainables.data.tables.rows import mark_of, matching
from trainables.data.tables.table import Table
from trainables.errors import InputError, first_few

LABEL_COLUMNS = ("label", "fine_label", "labels", "class", "class_name", "category", "target", "y", "tags", "classes")
NO_LABELS = re.compile(rf"(?<![a-z])(sex|gender|age|race|ethnicity|fold|{PEOPLE})(?![a-z])|id$", re.IGNORECASE)
MULTILABEL = {"task": "multilabel"}


@dataclass(frozen=True)
class Labels:
    """For each row."""

    present: list[list[str]]
    # The classes that it may or may not show. None if nothing is known of it.
    unknown: list[list[str] | None]
    # In their own order, where each has a column.
    classes: list[str] | None = None


def label_column(table: Table, settings: LabelSettings, several: bool) -> str | None:
    """None where there is a column for each class instead."""
    if settings.label_column and settings.label_columns:
        raise InputError("data.label_columns: give either this or data.label_column.")
    if settings.label_column or settings.label_columns:
        return settings.label_column and table.find(settings.label_column, "label_column")
    usual = [name for name in LABEL_COLUMNS if name in table.columns]
    if several:
        usual = [name for name in usual if None in map(mark_of, set(table.columns[name])) or name.startswith("label")]
        usual.sort(key=lambda name: name != "labels")
    if usual[1:] and usual[0] not in LABEL_COLUMNS[:4]:
        raise InputError(f"data.label_column: {' and '.join(map(table.spelled, usual))} could each hold the labels.")
    if usual and usual[0] not in ("label", "labels"):
        intake().note(f"The labels are those of the column {table.spelled(usual[0])}.")
    return usual[0] if usual else None


def class_columns(table: Table, settings: LabelSettings, others: Collection[str]) -> list[str]:
    """Those that are named, or else all that hold marks and are not among the `others`."""
    if settings.label_columns:
        return list(dict.fromkeys(table.find(name, "label_columns") for name in settings.label_columns))
    free = [column for column in table.columns if column not in others]
    found = [column for column in free if _mostly_marks(table.columns[column])]
    if len(found) < 2:
        choices = f"Choose one of {first_few(map(table.spelled, free))} with data.label_column. " if free else ""
        raise InputError(
            f"data.label_column: {table.path} has no column `label`. {choices}"
            "If each class has a 0/1 column, list those in data.label_columns."
        )
    unused = [table.spelled(column) for column in free if column not in found]
    if rivals := [name for name in unused if _may_hold_labels(table, name)]:
        marked = ", ".join(map(table.spelled, found[:40]))
        raise InputError(
            f"data.label_column: {table.path} has no column `label`. Choose one of {first_few(rivals)} with "
            f"data.label_column, or set data.label_columns to the classes among [{marked}]."
        )
    if unused:
        intake().note(f"Each 0/1 column is a class. These are not: {first_few(unused)}.")
    return found


def separators_of(table: Table, column: str, settings: LabelSettings, several: bool) -> str:
    if settings.label_separators is not None:
        return settings.label_separators
    values, name = set(table.columns[column]), table.spelled(column)
    plural = bool(re.search(r"(label|tag|finding|genre|attribute|classe|categorie|target)s(?![a-z])", column))
    separators, likelihood = likeliest_separator(values, plural, several)
    if likelihood == Likelihood.MAYBE or (likelihood == Likelihood.YES and not several):
        example = min(value for value in values if len(labels_in(value, separators)) > 1)
        raise DataError(
            f"data.label_separators: some labels in the column {name} look made of others, such as '{example}'. "
            f"If they are, set {'' if several else 'task to multilabel and '}data.label_separators to "
            f"'{separators}'. If each is one class, set data.label_separators to ''.",
            MULTILABEL if likelihood == Likelihood.YES else {},
        )
    if separators and separators not in ";|,":
        intake().note(f"The labels in the column {name} are separated by '{separators}'.")
    return separators


def listed_labels(table: Table, column: str, separators: str, settings: LabelSettings) -> Labels:
    cells = table.columns[column]
    parsed = {cell: labels_in(cell, separators) for cell in set(cells)}
    width, *other_widths = {len(names) for names in parsed.values()}
    one_hot = width > 1 and not other_widths and all(map(is_list, parsed))
    if one_hot and None not in {mark_of(name) for names in parsed.values() for name in names}:
        intake().note(f"Each list in the column {table.spelled(column)} has a mark for each of {width} classes.")
        marks = np.array([[mark_of(name) for name in parsed[cell]] for cell in cells])
        return _from_marks(marks, [str(number) for number in range(width)], settings)
    unknown = unknown_among({name for names in parsed.values() for name in names}, settings.unknown)
    known = {cell: list(dict.fromkeys(name for name in names if name not in unknown)) for cell, names in parsed.items()}
    unlabelled = {cell for cell, names in parsed.items() if not known[cell] and (names or cell in settings.unknown)}
    return Labels([known[cell] for cell in cells], [None if cell in unlabelled else [] for cell in cells])


def marked_labels(table: Table, columns: list[str], settings: LabelSettings) -> Labels:
    marks = np.zeros((len(table), len(columns)), np.int8, order="F")
    for number, column in enumerate(columns):
        cells = table.columns[column].tolist()
        meanings = {cell: mark_of(cell) for cell in set(cells)}
        meanings |= {cell: -2 for cell in meanings if cell in settings.unknown and meanings[cell] != -1}
        wrong = {cell for cell, mark in meanings.items() if mark is None}
        for row in np.flatnonzero(matching(table.columns[column], wrong)).tolist() if wrong else ():
            table.fault(
                row,
                f"the column '{table.spelled(column)}' holds '{cells[row]}', not 0 or 1. "
                "List that in data.unknown, or if this is no class, list the classes in data.label_columns.",
            )
        marks[:, number] = list(map({cell: mark or 0 for cell, mark in meanings.items()}.__getitem__, cells))
    return _from_marks(marks, [table.spelled(column) for column in columns], settings)


def _from_marks(marks: np.ndarray, classes: list[str], settings: LabelSettings) -> Labels:
    """A mark of -1 may stand for unknown or for no, and one of -2 is unknown."""
    minus_one = unknown_among([str(mark) for mark in (-1, 0, 1) if (marks == mark).any()], settings.unknown)
    if (marks == -1).any() and "-1" not in minus_one:
        intake().note("A mark of -1 is read as no.")
    names, unknown = np.array(classes, object), (marks == -2) | ((marks == -1) & ("-1" in minus_one))
    if never := names[~(marks == 1).any(0)].tolist():
        intake().note(f"No row marks {first_few(never)}, so {'they are' if never[1:] else 'it is'} no class.")
    return Labels(
        [names[row].tolist() for row in marks == 1],
        [None if row.all() else names[row].tolist() for row in unknown],
        names[(marks == 1).any(0)].tolist(),
    )


def _may_hold_labels(table: Table, name: str) -> bool:
    return 1 < len(set(table.columns[name.lower()])) <= len(table) / ROWS_PER_GROUP and not NO_LABELS.search(name)


def _mostly_marks(cells: np.ndarray) -> bool:
    """With a few other values it is still a class, so that they are faults and do not make it vanish."""
    counts = Counter(filter(None, cells.tolist()))
    others = [count for cell, count in counts.items() if mark_of(cell) is None]
    return len(others) < len(counts) and (len(others) <= 2 or sum(others) <= 0.1 * counts.total())
