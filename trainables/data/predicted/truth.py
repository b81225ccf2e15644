"""What a table of predictions says of its items: their labels, units and groups. All runs must agree on those."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from trainables.config import UnitInPath
from trainables.data import path_units
from trainables.data.files.listing import words_of
from trainables.data.intake import intake
from trainables.data.items import Groups
from trainables.data.names import UNKNOWN_WORDS, plain_name, plain_number, unknown_among
from trainables.data.predicted.cells import COLUMNS, mapped, unguarded
from trainables.data.predicted.runs import Grid
from trainables.data.splitting.strata import ROWS_PER_GROUP, linked
from trainables.data.tables.table import Table
from trainables.data.tables.units import UNIT_NAME
from trainables.errors import InputError, first_few, suggestion
from trainables.validation import validate

NO_COLUMN = "none"


def by_item(values: np.ndarray, table: Table, grid: Grid, column: str) -> np.ndarray:
    """From `values`, which have a row for each of the table's."""
    first = values[grid.rows[0]]
    for rows in grid.rows[1:]:
        if len(wrong := np.flatnonzero((values[rows] != first).reshape(len(first), -1).any(1))):
            places = " and ".join(table.where(each[wrong[0]]) for each in (grid.rows[0], rows))
            raise InputError(
                f"The runs disagree on the {column} of {first_few(grid.items[wrong])}, as in {places}. "
                "An item must be the same image in every run."
            )
    return first


def require_one_spelling(names: Sequence[str], what: str) -> None:
    firsts: dict[str, str] = {}
    for name in dict.fromkeys(names):
        if (other := firsts.setdefault(plain_name(name), name)) != name:
            raise InputError(f"The {what} '{other}' and '{name}' look like one. Spell them alike, or further apart.")


def units_in(table: Table, grid: Grid, named: str | None) -> dict[str, np.ndarray]:
    if named == NO_COLUMN:
        return {}
    if named is None and "unit" not in table.columns:
        for column in _free_columns(table):
            counts = Counter(filter(None, table.columns[column][grid.rows[0]]))
            if UNIT_NAME.fullmatch("".join(words_of(table.spelled(column)))) and 2 < len(counts) < counts.total():
                name = table.spelled(column)
                raise InputError(
                    f"--unit: several items share a {name}, so intervals over single items would be too narrow. "
                    f"Give `--unit {name}`, or `--unit {NO_COLUMN}` if its images are unrelated."
                )
        if pattern := path_units.pattern_of_units(grid.items.astype(str).tolist()):
            raise InputError(
                "--unit: several items share a numbered part of their name, so intervals over single items would be "
                f"too narrow. Give `--unit 'pattern={pattern}'`, or `--unit {NO_COLUMN}` if they are unrelated."
            )
        return {}
    key, _, value = (named or "").partition("=")
    if value and key in ("pattern", "folder"):
        paths = [item.replace("\\", "/") for item in grid.items.astype(str).tolist()]
        parts = path_units.units_in(paths, validate(UnitInPath, {key: value}, "--unit"), "--unit")
        return {"unit": np.array([*map(plain_name, parts)])}
    cells = mapped(table.columns[_column(table, named or "unit", "--unit")], unguarded)
    keys = by_item(mapped(cells, plain_name), table, grid, "unit")
    unknown = np.isin(keys, [*UNKNOWN_WORDS, "", "-1"])
    if unknown.any():
        intake().note(f"{unknown.sum():,} items have no known unit, so each is a unit of its own.", caveat=True)
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    units = mapped(cells[grid.rows[0]][firsts], plain_number)[places]
    return {"unit": np.where(unknown, np.char.add("image ", grid.items.astype(str)), units)}


def joined_units(ours: dict[str, np.ndarray], theirs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Items that share a unit in either are one unit."""
    if "unit" not in ours or not theirs:
        return theirs
    first, second = ours["unit"].tolist(), theirs["unit"].tolist()
    return {} if len({*zip(first, second, strict=True)}) == len({*second}) else {"unit": linked(first, second)}


def groups_in(
    table: Table, grid: Grid, named: Sequence[str], layout: dict[str, Any]
) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The columns, and their part of `Predictions.about`. `layout` is from a table that fairtrial wrote."""
    noted = layout.get("about", {})
    own = noted.get("group_columns", [])
    if not named and own and all(name.lower() in table.columns for name in own):
        named = own
    if list(named) == [NO_COLUMN]:
        return {}, {}
    if not (named := named or ["group"] * ("group" in table.columns)):
        if likely := [
            table.spelled(column) for column in _free_columns(table) if _could_be_groups(table, grid, column)
        ]:
            intake().note(f"No groups are scored. To score some, name their column with --group: {first_few(likely)}.")
        return {}, {}
    columns = {}
    for name in named:
        cells = mapped(table.columns[_column(table, name, "--group")], lambda cell: plain_number(unguarded(cell)))
        cells = by_item(cells, table, grid, name)
        values = np.unique(cells).tolist()
        require_one_spelling(values, f"groups of {name}")
        if doubtful := [value for value in values if value.lower() in UNKNOWN_WORDS]:
            intake().note(f"In {name}, {first_few(doubtful)} is taken for a group. A blank cell is none.", caveat=True)
        columns[name.removeprefix("group.")] = np.where(np.isin(cells, [*unknown_among(values, ["-1"])]), "", cells)
    if not any(map(all, zip(*columns.values(), strict=True))):
        intake().note(f"No item has a known {' and '.join(named)}, so no groups are scored.", caveat=True)
        return {}, {}
    groups = Groups.of({"test": columns})
    assert groups is not None
    for note in groups.notes("test"):
        intake().note(note, caveat=True)
    found, about = groups.for_predictions("test")
    if list(named) == own:
        # The study's groups that have no test image count too, unless rows have been taken out.
        others = noted["group_values"] if layout.get("rows") == len(grid.items) else ()
        values = {*map(tuple, about["group_values"]), *map(tuple, others)}
        about |= {"groups_by_class": noted["groups_by_class"], "group_values": sorted(map(list, values))}
    return found, about


def _column(table: Table, name: str, option: str) -> str:
    if name.lower() not in table.columns:
        options = map(table.spelled, _free_columns(table))
        raise InputError(f"{option}: {table.path} has no column '{name}'. {suggestion(name, options)}")
    return name.lower()


def _free_columns(table: Table) -> list[str]:
    by_class = ("p.", "label.", "predicted.", "counted.")
    return [name for name in table.columns if name not in COLUMNS[:6] and not name.startswith(by_class)]


def _could_be_groups(table: Table, grid: Grid, column: str) -> bool:
    cells = table.columns[column][grid.rows]
    return bool((cells == cells[0]).all()) and 1 < len(set(cells[0])) <= len(grid.items) / ROWS_PER_GROUP
