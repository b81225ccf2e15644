"""Which rows a study uses, and the split that each is in."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import lru_cache

import numpy as np

from trainables.config import TableSettings
from trainables.data.files.listing import composed, words_of
from trainables.data.intake import intake
from trainables.data.names import plain_name, plain_number
from trainables.data.splitting.names import SPLIT_NAMES, split_in, split_named
from trainables.data.tables.table import Table, objects
from trainables.errors import InputError, suggestion

SPLIT_COLUMNS = ("subset", "set", "partition", "phase")
MARKS = {
    **dict.fromkeys(["1", "true", "yes"], 1),
    **dict.fromkeys(["0", "false", "no", ""], 0),
    "-1": -1,
}


@lru_cache(1024)
def mark_of(cell: str) -> int | None:
    return MARKS.get(plain_number(cell.lower()))


def matching(cells: np.ndarray, values: Collection[str]) -> np.ndarray:
    return np.fromiter(map(set(values).__contains__, cells), bool, len(cells))


def excluded(
    cells: np.ndarray, values: Collection[str], column: str, parts: Callable[[str], Collection[str]] = lambda cell: ()
) -> np.ndarray:
    """Which `cells` are one of the `values`, or have one among their `parts`."""

    def key(cell: str) -> str:
        return cell.lower() if cell.lower() in ("true", "false") else plain_number(composed(cell))

    held = {cell: {key(each) for each in (cell, *parts(cell))} for cell in set(cells)}
    present, wanted = set().union(*held.values()), set(map(key, values))
    for value in sorted(wanted - present):
        message = f"data.exclude.{column}: no row has '{value}'."
        if plain_name(value) in map(plain_name, present - wanted) or not wanted & present:
            intake().fault(f"{message} {suggestion(value, sorted(present))}")
        else:
            intake().note(message)
    return matching(cells, [cell for cell, keys in held.items() if keys & wanted])


def without_excluded(
    table: Table, settings: TableSettings, parts: Mapping[str, Callable[[str], Collection[str]]] | None = None
) -> Table:
    """`parts` divide the cells of the columns that list several values."""
    out = np.zeros(len(table), bool)
    for name, values in settings.exclude.items():
        column = table.find(name, "exclude")
        out |= excluded(table.columns[column], values, name, (parts or {}).get(column, lambda cell: ()))
    if out.all():
        raise InputError(f"data.exclude: this leaves no row of {table.path}.")
    intake().leave_out(out.sum(), "rows that data.exclude names")
    return table.take(~out) if out.any() else table


def split_columns(table: Table, settings: TableSettings, taken: Collection[str], marks_are_classes: bool) -> list[str]:
    """One that holds splits' names, or flags such as `is_valid`. Those that are `taken` are neither."""
    if settings.split_column is None:
        return []
    if settings.split_column != "split" or "split" in table.columns:
        return [table.find(settings.split_column, "split_column")]
    naming, flags = [], []
    for column in (column for column in table.columns if column not in taken):
        counts = Counter(table.columns[column].tolist())
        named = sum(count for cell, count in counts.items() if split_named(cell) or cell in settings.split_names)
        if named > (0 if column in SPLIT_COLUMNS else len(table) / 2):
            naming.append(column)
        # `train` may be a vehicle, and `valid` may say that a row is sound.
        bare = split_named(column) and column != "valid" and not (column == "train" and marks_are_classes)
        if _flagged(table, column) and (bare or words_of(table.spelled(column))[0] in ("is", "in")):
            flags.append(column)
    if naming[1:] or len({_flagged(table, column) for column in flags}) < len(flags):
        raise InputError(
            f"data.split_column: {' and '.join(map(table.spelled, naming + flags))} could each give the splits."
        )
    return naming or flags


def with_splits(
    table: Table, columns: list[str], settings: TableSettings, names: Mapping[str, str] = SPLIT_NAMES
) -> Table:
    """The columns say more than the name of a row's file. A row with an unknown split is a fault."""
    if not columns:
        return table
    cells, options = table.columns[columns[0]], dict.fromkeys(names.values())
    has_column = [columns[0] in table.headers[file] for file in table.files]
    if _flagged(table, columns[0]):
        marked = {
            str(_flagged(table, column)): np.array([mark_of(cell) == 1 for cell in table.columns[column]])
            for column in columns
        }
        rest = next((split for split in ("train", "test", "validation") if split not in marked), "")
        splits = np.select(list(marked.values()), list(marked), rest).astype(object)
        for row in np.flatnonzero(sum(marked.values()) > 1).tolist():
            table.fault(row, "it is marked for two splits.")
        intake().note(f"The splits are marked in {' and '.join(map(table.spelled, columns))}.")
    else:
        for meaning in set(settings.split_names.values()) - names.keys():
            raise InputError(f"data.split_names: '{meaning}' is no split. {suggestion(meaning, options)}")
        meanings = {
            cell: names.get(settings.split_names.get(plain_number(cell), cell).lower(), "") for cell in set(cells)
        }
        splits = objects([meanings[cell] for cell in cells])
    for row in np.flatnonzero((splits == "") & has_column).tolist():
        advice = "Say which it is in data.split_names, or leave it out with data.exclude."
        table.fault(row, f"unknown split '{cells[row]}'. {suggestion(cells[row], options)} {advice}")
    return replace(table, splits=np.where(has_column, splits, table.splits))


def _flagged(table: Table, column: str) -> str | None:
    """The split that a column of marks is named after."""
    split = split_in(table.spelled(column))
    return split if split and None not in map(mark_of, set(table.columns[column])) else None
