"""Which run and which item each row belongs to. Every run must have every item, once."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas

from trainables.data.files.listing import IMAGE_SUFFIXES
from trainables.data.images import ImageList
from trainables.data.intake import intake
from trainables.data.names import plain_number
from trainables.data.predicted.cells import mapped, unguarded
from trainables.data.splitting.names import split_named
from trainables.data.tables.rows import SPLIT_COLUMNS
from trainables.data.tables.table import Table
from trainables.errors import InputError, first_few

# An arm and a seed. Either is "" where the table has no such column.
RunName = tuple[str, str]


@dataclass(frozen=True)
class Grid:
    runs: list[RunName]
    items: np.ndarray
    # The table's row for each run and item.
    rows: np.ndarray


def describe_run(run: RunName) -> str:
    arm, seed = run
    return ", ".join(filter(None, [arm, seed and f"seed {seed}"])) or "the table"


def only_test_rows(table: Table) -> Table:
    """Where a column says which split each row is in."""
    for column in (name for name in ("split", *SPLIT_COLUMNS) if name in table.columns):
        splits = mapped(table.columns[column], lambda cell: split_named(cell) or "")
        if (splits == "test").any():
            intake().leave_out((splits != "test").sum(), f"rows whose {table.spelled(column)} is not test")
            return table.take(splits == "test")
        if (splits == "validation").all():
            intake().note("The rows are of a validation split. If it chose the models, scores are too high.", True)
        elif (splits != "").any():
            raise InputError(f"The column '{table.spelled(column)}' marks no row as test. Keep only the rows to score.")
    return table


def grid_of(table: Table, test: tuple[np.ndarray, ImageList] | None) -> Grid:
    """With the names and images of a data set's `test` split, those are the items. Otherwise they are the table's."""
    for column in {"arm", "seed", "item"} & table.columns.keys():
        for row in np.flatnonzero(table.columns[column] == "").tolist():
            table.fault(row, f"the '{table.spelled(column)}' cell is empty.")
    intake().settle()
    arms, seeds, written = (mapped(table.cells(name), _plain_cell) for name in ("arm", "seed", "item"))
    run_numbers, runs = pandas.MultiIndex.from_arrays([arms, seeds]).factorize()
    item_numbers, items = pandas.factorize(written)
    if test:
        item_numbers, items = _places(items.tolist(), *test)[item_numbers], test[0]
        intake().leave_out((item_numbers < 0).sum(), "rows of the table that are no test images")
    used = np.flatnonzero(item_numbers >= 0)
    cells = run_numbers[used] * len(items) + item_numbers[used]
    if len(runs) * len(items) > 10 * len(table) and not test:
        raise InputError(
            f"{table.path} has {len(runs):,} runs and {len(items):,} items, but only {len(table):,} rows. "
            "A run is an arm with a seed, and each needs a row for every item."
        )
    counts = np.bincount(cells, minlength=len(runs) * len(items)).reshape(len(runs), -1)
    _require_once(counts, list(runs), items, bool(test))
    return Grid(list(runs), items, used[cells.argsort()].reshape(counts.shape))


def _plain_cell(cell: str) -> str:
    return plain_number(unguarded(cell))


def _require_once(counts: np.ndarray, runs: list[RunName], items: np.ndarray, from_data: bool) -> None:
    # An item that few runs have is more likely a stray than something that all the others lack.
    expected = from_data | (2 * (counts > 0).sum(0) >= len(runs))
    for run, found in zip(runs, counts, strict=True):
        for wrong, what in [
            (found > 1, "has several rows for"),
            ((found == 0) & expected, "has no row for"),
            ((found > 0) & ~expected, "has a row, which most runs lack, for"),
        ]:
            if wrong.any():
                kind = "test images" if from_data else "items"
                text = f"{describe_run(run)} {what} {wrong.sum():,} of the {kind}: {first_few(items[wrong])}."
                intake().fault(text, "faults keep the rows from pairing up:")
    intake().settle()


def _places(written: Sequence[str], names: np.ndarray, images: ImageList) -> np.ndarray:
    """Each one's position among the `images`, or -1. It may be the image's name, or any ending of its path."""
    exact = {_plain_cell(str(name)): place for place, name in enumerate(names.tolist())}
    numbered = names.tolist() == list(range(len(names)))
    if numbered and (beyond := [item for item in written if item.isdecimal() and item not in exact]):
        raise InputError(
            f"The test split's rows run from 0 to {len(names) - 1}, but the table has {first_few(beyond)}."
        )
    if exact.keys() <= set(written):
        return np.array([exact.get(item, -1) for item in written])
    endings: dict[tuple[str, ...], set[int]] = {}
    for place, ref in enumerate(images.refs):
        for path in map(_parts, filter(None, (ref.name, ref.stored_path))):
            for start in range(len(path)):
                endings.setdefault(path[start:], set()).add(place)
    whole = {_parts(str(name)): place for place, name in enumerate(names.tolist())}
    return np.array([exact[item] if item in exact else _place(item, endings, whole) for item in written])


def _place(item: str, endings: Mapping[tuple[str, ...], set[int]], whole: Mapping[tuple[str, ...], int]) -> int:
    parts = _parts(item)
    if len(found := endings.get(parts, ())) > 1:
        raise InputError(f"The item '{item}' fits {len(found)} test images. Give more of each path.")
    # A path from another machine ends in the image's name in the data set.
    longer = (whole[parts[start:]] for start in range(len(parts)) if parts[start:] in whole)
    return next(iter(found), next(longer, -1))


def _parts(path: str) -> tuple[str, ...]:
    stem, dot, suffix = path.rpartition(".")
    path = stem if (dot + suffix).lower() in IMAGE_SUFFIXES else path
    return tuple(part for part in re.split(r"[/\\]", path) if part not in ("", ".", ".."))
