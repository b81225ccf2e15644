"""The groups that a table puts its images in."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from trainables.config import LabelSettings
from trainables.data.images import ImageRef
from trainables.data.intake import intake
from trainables.data.names import UNKNOWN_WORDS, one_spelling, plain_name, unknown_among
from trainables.data.splitting.strata import ROWS_PER_GROUP
from trainables.data.tables.table import Table
from trainables.errors import first_few


def group_columns_named(table: Table, settings: LabelSettings) -> dict[str, str]:
    """By the names that the settings give them."""
    wanted = settings.group_column
    if wanted is None or (wanted == "group" and wanted not in table.columns):
        return {}
    by_column = {table.find(name, "group_column"): name for name in ([wanted] if isinstance(wanted, str) else wanted)}
    return {name: column for column, name in by_column.items()}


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
