"""Which of a folder's tables list its splits."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from trainables.data.files.listing import visible, words_of
from trainables.data.splitting.names import SPLITS, split_folders, split_in, without_split
from trainables.data.tables.formats import TABLE_SUFFIXES, read_table
from trainables.data.tables.table import Table
from trainables.errors import InputError

# A folder with one of these words in its name holds tables, and the images lie beside it.
TABLE_FOLDERS = {"annotation", "annotations", "label", "labels", "metadata", "meta", "csv", "csvs", "splits", "lists"}


def read_tables(path: Path, expected: Collection[str]) -> Table:
    """One file, or a folder with one for each split."""
    if not path.is_dir():
        return read_table(path, expected)
    if not (by_split := split_tables(path)):
        if len(tables := tables_in(path)) != 1:
            raise InputError(f"data.path: {path} is a folder without a train.csv. For one table, name the file.")
        return read_table(tables[0], expected)
    return Table.joined(path, [read_table(table, expected, split) for split, table in by_split.items()])


def tables_in(folder: Path) -> list[Path]:
    return [entry for entry in visible(folder) if entry.suffix.lower() in TABLE_SUFFIXES and entry.is_file()]


def holds_tables(folder: Path) -> bool:
    return bool(TABLE_FOLDERS.intersection(words_of(folder.name)))


def split_tables(folder: Path) -> dict[str, Path]:
    """Those whose names differ only in the split, as `NAME_train.csv` and `NAME_val.csv`, or `SPLIT/NAME.csv`."""
    found = [(split, table) for table in tables_in(folder) if (split := split_in(table.stem))]
    found += [(split, table) for split, inner in split_folders(visible(folder)).items() for table in tables_in(inner)]
    families: dict[tuple[str, ...], list[tuple[str, Path]]] = defaultdict(list)
    for split, table in found:
        name = without_split(table.stem)
        families[() if name == ("metadata",) and table.parent != folder else name].append((split, table))
    training = {name: dict(tables)["train"] for name, tables in families.items() if "train" in dict(tables)}
    if not training:
        return {}
    if len(training) > 1 and () not in training:
        raise InputError(f"data.path: {' and '.join(map(str, training.values()))} could each list training. Keep one.")
    chosen: dict[str, Path] = {}
    for split, table in families[min(training)]:
        if chosen.setdefault(split, table) != table:
            raise InputError(f"data.path: both {chosen[split]} and {table} could be the {split} split. Keep one.")
    for split, table in found:
        # Left out, it would be replaced by images from training.
        if split not in chosen and without_split(table.stem) not in training and "submission" not in table.stem.lower():
            others = [other for its_split, other in found if its_split == split and other != table]
            if others:
                raise InputError(f"data.path: both {table} and {others[0]} could be the {split} split. Keep one.")
            chosen[split] = table
    return {split: chosen[split] for split in SPLITS if split in chosen}
