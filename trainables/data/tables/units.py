"""The columns of a table that name units, such as patients."""

import re
from collections import Counter
from collections.abc import Collection, Hashable, Sequence

import numpy as np

from trainables.config import TableSettings
from trainables.data.files.listing import words_of
from trainables.data.intake import intake
from trainables.data.items import report_shared_units
from trainables.data.names import PEOPLE, UNKNOWN_WORDS, plain_name, plain_number
from trainables.data.splitting.names import SPLITS
from trainables.data.splitting.strata import linked
from trainables.data.tables.table import Table, objects

# These name a unit only as an id, since `scene` may as well hold `beach`.
THINGS = "lesion|case|study|exam|series|scan|slide|volume|session|scene|sequence|seq|clip|track|animal|family|owner"
ID = "(instance)?(u?id|no|nr|num|number|code|key|idx|index)"
UNIT_NAME = re.compile(
    rf"({PEOPLE}|video|unit)(name)?|.*({PEOPLE}|{THINGS}|video|unit){ID}|id({PEOPLE}|{THINGS})|pid|mrn"
)


def unit_columns(table: Table, settings: TableSettings) -> list[str]:
    named = [settings.unit] if isinstance(settings.unit, str) else settings.unit
    return [table.find(name, "unit") for name in named] if isinstance(named, list | tuple) else []


def units_of(table: Table, settings: TableSettings) -> Sequence[str | None]:
    """For each row. Rows that share a value in any of the columns are one unit. "" is unknown."""
    if not (columns := unit_columns(table, settings)):
        return [None] * len(table)
    cells = [_known(table, column, settings) for column in columns]
    names = [next(filter(None, row), "") for row in zip(*cells, strict=True)]
    if unknown := names.count(""):
        intake().note(
            f"{unknown:,} rows have no known {table.spelled(columns[0])}, so each is a unit of its own.", caveat=True
        )
    if not columns[1:]:
        return names
    clusters = linked(*([plain_name(cell) or row for row, cell in enumerate(each)] for each in cells))
    # Named by the earliest column that it has a value in. Two columns may use the same numbers.
    firsts: dict[int, str] = {}
    for column, each in zip(columns, cells, strict=True):
        for cluster, cell in zip(clusters.tolist(), each, strict=True):
            if cell and cluster not in firsts:
                firsts[cluster] = f"{table.spelled(column)} {cell}"
    return [firsts.get(cluster, "") for cluster in clusters.tolist()]


def plain_unit_columns(table: Table, free: Collection[str], settings: TableSettings) -> list[str]:
    """Those of the `free` columns that are named after a unit and repeat it, the one with the fewest first."""
    named = (column for column in free if UNIT_NAME.fullmatch("".join(words_of(table.spelled(column)))))
    units = {column: Counter(filter(None, _known(table, column, settings))) for column in named}
    found = [column for column, counts in units.items() if 2 < len(counts) < counts.total()]
    return sorted(found, key=lambda column: (len(units[column]), column))


def lies_within(inner: Sequence[Hashable], outer: Sequence[Hashable]) -> bool:
    """Whether rows that share an `inner` value always share an `outer` one. A blank is shared with none."""
    pairs = {(value, other or row) for row, (value, other) in enumerate(zip(inner, outer, strict=True)) if value}
    return len(pairs) == len({value for value, _ in pairs})


def ask_for_unit(table: Table, columns: list[str], settings: TableSettings, makes_splits: bool) -> None:
    """`columns` look like units. If the settings are silent on them, splits that fairtrial makes would leak."""
    cells = {column: _known(table, column, settings).tolist() for column in (*unit_columns(table, settings), *columns)}
    needed = unit_columns(table, settings)
    for column in columns:
        if not any(lies_within(cells[column], cells[other]) for other in needed):
            needed.append(column)
    names = [table.spelled(column) for column in needed]
    shown = f"[{', '.join(names)}]" if names[1:] else "".join(names)
    answer = names if names[1:] else shown
    if "unit" in settings.model_fields_set:
        if (given := unit_columns(table, settings)) and needed != given:
            intake().note(
                f"Rows that share a {names[len(given)]} may be in different splits. `unit: {shown}` joins them.",
                caveat=True,
            )
    elif needed and makes_splits:
        intake().fault(
            f"data.unit: several rows of {table.path} share a {names[0]}, so one could be in both training and test. "
            f"Set `unit: {shown}` to keep each in one split, or `unit: null` if its images are unrelated.",
            answers={"data.unit": answer},
        )
    elif needed:
        intake().note(
            f"Several images share a {names[0]}. Without `unit: {shown}`, intervals may be too narrow.", caveat=True
        )
        intake().answers["data.unit"] = answer
        by_split = {split: set(objects(cells[needed[0]])[table.splits == split]) - {""} for split in SPLITS}
        report_shared_units(by_split, f"values of {names[0]}")


def _known(table: Table, column: str, settings: TableSettings) -> np.ndarray:
    unknown = UNKNOWN_WORDS | set(map(plain_number, settings.unknown))
    meanings = {
        cell: "" if plain_number(cell.lower()) in unknown or cell in unknown else cell
        for cell in set(table.columns[column])
    }
    return objects([meanings[cell] for cell in table.columns[column]])
