"""What a table says of an image besides its labels: its unit and its groups."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from trainables.config import LabelSettings, TableSettings
from trainables.data.files.listing import words_of
from trainables.data.images import ImageRef
from trainables.data.intake import intake
from trainables.data.items import report_shared_units
from trainables.data.names import one_spelling, plain_name, unknown_among
from trainables.data.splitting.names import SPLITS
from trainables.data.splitting.strata import ROWS_PER_GROUP
from trainables.data.tables.rows import mark_of
from trainables.data.tables.table import Table
from trainables.errors import first_few

# These name a unit by themselves. The second kind does so only as an id, since `scene` may as well hold `beach`.
PEOPLE = (
    "patient|subject|person|participant|individual|identity|photographer|sender|uploader|author|writer|speaker|user"
)
THINGS = (
    "lesion|case|study|exam|series|scan|slide|volume|session|scene|sequence|seq|clip|track|animal|family|owner|actor"
)
ID = "(instance)?(u?id|no|nr|num|number|code|key|idx|index)"
UNIT_NAME = re.compile(
    rf"({PEOPLE}|video|unit)(name)?|.*({PEOPLE}|{THINGS}|video|unit){ID}|id({PEOPLE}|{THINGS})|pid|mrn"
)
UNKNOWN_WORDS = {"na", "n/a", "nan", "none", "null", "unknown", "?"}


def group_columns_named(table: Table, settings: LabelSettings) -> dict[str, str]:
    """By the names that the settings give them."""
    wanted = settings.group_column
    if wanted is None or (wanted == "group" and wanted not in table.columns):
        return {}
    by_column = {table.find(name, "group_column"): name for name in ([wanted] if isinstance(wanted, str) else wanted)}
    return {name: column for column, name in by_column.items()}


def unit_column(table: Table, settings: TableSettings) -> str | None:
    return table.find(settings.unit, "unit") if isinstance(settings.unit, str) else None


def plain_unit_columns(table: Table, free: Collection[str]) -> list[str]:
    """Those of the `free` columns that are named after a unit and repeat it, the one with the fewest first."""
    named = (column for column in free if UNIT_NAME.fullmatch("".join(words_of(table.spelled(column)))))
    units = {column: Counter(filter(None, table.columns[column])) for column in named}
    found = [
        column for column, counts in units.items() if None in map(mark_of, counts) and 2 < len(counts) < counts.total()
    ]
    return sorted(found, key=lambda column: (len(units[column]) + (table.columns[column] == "").sum(), column))


def ask_for_unit(table: Table, columns: list[str], settings: TableSettings) -> None:
    """`columns` look like units. If the settings are silent on them, splits that fairtrial makes would leak."""
    if not columns or "unit" in settings.model_fields_set:
        return
    name, cells = table.spelled(columns[0]), table.columns[columns[0]]
    if set(table.splits) < set(SPLITS):
        intake().fault(
            f"data.unit: several rows of {table.path} share a {name}, so one could be in both training and test. "
            f"Set `unit: {name}` to keep each in one split, or `unit: null` if its images are unrelated.",
            answers={"data.unit": name},
        )
        return
    intake().note(
        f"Several images share a {name}. Unless data.unit names it, intervals may be too narrow.", caveat=True
    )
    intake().answers["data.unit"] = name
    report_shared_units({split: set(cells[table.splits == split]) - {""} for split in SPLITS}, f"values of {name}")


def set_units(refs: Sequence[ImageRef], table: Table, column: str | None) -> None:
    if column is None:
        return
    for ref, unit in zip(refs, table.columns[column], strict=True):
        ref.unit = unit
    if blank := (table.columns[column] == "").sum():
        intake().note(f"{blank:,} rows have no {table.spelled(column)}, so each is a unit of its own.", caveat=True)


def set_groups(refs: Sequence[ImageRef], table: Table, columns: dict[str, str], settings: LabelSettings) -> None:
    meanings: dict[str, dict[str, str]] = {}
    for name, column in columns.items():
        counts = Counter(filter(None, table.columns[column]))
        unknown = unknown_among(counts, settings.unknown)
        known = Counter({value: count for value, count in counts.items() if value not in unknown})
        meanings[name] = defaultdict(str, one_spelling(known, f"groups of {name}", settings))
        if doubtful := [value for value in known if value.lower() in UNKNOWN_WORDS]:
            intake().note(
                f"In {name}, {first_few(doubtful)} is taken for a group. If it is none, list it in data.unknown."
            )
    for row, ref in enumerate(refs):
        ref.groups = {name: meanings[name][table.columns[column][row]] for name, column in columns.items()}


def set_traits(refs: Sequence[ImageRef], table: Table, free: Collection[str]) -> None:
    """From those of the `free` columns that could be groups: few values, and most training rows have one."""
    training, columns = table.splits == "train", []
    for column in sorted(free):
        counts = Counter(filter(None, table.columns[column][training]))
        filled = 2 * counts.total() >= training.sum() and ROWS_PER_GROUP * len(counts) <= counts.total()
        if len(counts) > 1 and (filled or column == "group"):
            plain = {value: plain_name(value) for value in counts}
            columns.append([plain.get(cell, "") for cell in table.columns[column]])
    for ref, traits in zip(refs, zip(*columns, strict=True), strict=False):
        ref.traits = traits
