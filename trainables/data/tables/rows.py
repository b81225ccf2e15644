"""Which rows a study uses, and the split that each is in."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import numpy as np

from trainables.config import TableSettings
from trainables.data.files.listing import words_of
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


def mark_of(cell: str) -> int | None:
    return MARKS.get(plain_number(cell.lower()))


def matching(cells: np.ndarray, values: Collection[str]) -> np.ndarray:
    return np.fromiter(map(set(values).__contains__, cells), bool, len(cells))


def excluded(
    cells: np.ndarray, values: Collection[str], column: str, parts: Callable[[str], Collection[str]] = lambda cell: ()
) -> np.ndarray:
    """Which `cells` are one of the `values`, or have one among their `parts`."""

    def key(cell: str) -> str:
        return cell.lower() if cell.lower() in ("true", "false") else plain_number(cell)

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


def split_column(table: Table, settings: TableSettings, taken: Collection[str]) -> str | None:
    """`split`, or another that holds splits' names, or a flag such as `is_valid`. Those that are `taken` are not it."""
    if settings.split_column is None:
        return None
    if settings.split_column != "split" or "split" in table.columns:
        return table.find(settings.split_column, "split_column")
    found = []
    for column in (column for column in table.columns if column not in taken):
        counts, name = Counter(table.columns[column].tolist()), table.spelled(column)
        named = sum(count for cell, count in counts.items() if split_named(cell))
        flag = words_of(name)[:1] in (["is"], ["in"]) and split_in(name) and None not in map(mark_of, counts)
        if flag or named > (0 if column in SPLIT_COLUMNS else len(table) / 2):
            found.append(column)
    if len(found) > 1:
        raise InputError(f"data.split_column: {' and '.join(map(table.spelled, found))} could each give the splits.")
    return found[0] if found else None


def with_splits(table: Table, column: str | None, names: Mapping[str, str] = SPLIT_NAMES) -> Table:
    """The column says more than the name of a row's file. A row with an unknown split is a fault."""
    if column is None:
        return table
    cells, has_column = table.columns[column], [column in table.headers[file] for file in table.files]
    flagged = split_in(table.spelled(column))
    if flagged and None not in map(mark_of, set(cells)):
        other = "test" if flagged == "train" else "train"
        meanings = {cell: flagged if mark_of(cell) == 1 else other for cell in set(cells)}
        intake().note(f"The column {table.spelled(column)} marks the {flagged} split.")
    else:
        meanings = {cell: names.get(cell.lower(), "") for cell in set(cells)}
    splits = objects([meanings[cell] for cell in cells])
    for row in np.flatnonzero((splits == "") & has_column).tolist():
        options = dict.fromkeys(names.values())
        table.fault(row, f"unknown split '{cells[row]}'. {suggestion(cells[row], options)}")
    return replace(table, splits=np.where(has_column, splits, table.splits))
