"""The labels, decisions and probabilities in a table of predictions, with a row for each of its rows."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from trainables.conventions import sorted_names
from trainables.data.intake import intake
from trainables.data.names import matched_classes, plain_name, plain_number, unknown_among
from trainables.data.predicted.cells import columns_of, mapped, numbers, unguarded
from trainables.data.predicted.truth import require_one_spelling
from trainables.data.tables.label_cells import SEPARATORS, Likelihood, is_list, labels_in, likeliest_separator
from trainables.data.tables.rows import mark_of
from trainables.data.tables.table import Table
from trainables.errors import InputError, first_few, suggestion

# How far a row of rounded probabilities may be from 1: this, and this for each class.
SUM_TOLERANCE, TOLERANCE_PER_CLASS = 0.02, 0.001
UNKNOWN = -1


@dataclass(frozen=True)
class Answers:
    """In classification a label is a position in `classes`. In multi-label it is a 0 or 1 for each class."""

    classes: list[str]
    # It may be `UNKNOWN`.
    label: np.ndarray | None
    predicted: np.ndarray | None
    # A run without any has NaN.
    p: np.ndarray | None


def is_multilabel(table: Table) -> bool:
    if columns_of(table, "label") or columns_of(table, "predicted"):
        return True
    cells, classes = {*table.cells("label"), *table.cells("predicted")} - {""}, list(columns_of(table, "p"))
    if any(map(is_list, cells - set(classes))):
        return True
    if classes[1:]:
        strays = {cell for cell in cells if _place(_plain(cell), classes) is None}
        joined = (names for names in _lists(strays, classes).values() if names[1:])
        return any(all(_place(name, classes) is not None for name in names) for names in joined)
    likelihood = likeliest_separator(cells, plural=False, several=False)[1]
    if likelihood == Likelihood.MAYBE or (not likelihood and any({*cell} & {";", "|"} for cell in cells)):
        raise InputError("--task: some cells may hold several labels. Give classification or multilabel.")
    return likelihood == Likelihood.YES


def single_labels(table: Table, known: list[str] | None, subset: bool) -> Answers:
    """With the `known` classes of a data set, those come first and in their order."""
    cells = {name: mapped(table.columns[name], _plain) for name in ("label", "predicted") if name in table.columns}
    values = {name: np.unique(column).tolist() for name, column in cells.items()}
    unknown = unknown_among([value for found in values.values() for value in found if value], ["-1"])
    named = [value for found in values.values() for value in found if value and value not in unknown]
    scored = columns_of(table, "p")
    if len(scored) > 1:
        classes = list(scored)
    else:
        require_one_spelling(named, "classes")
        classes = known or sorted_names(named)
        if len(values) == 2 and not {*values["label"]} & {*values["predicted"]}:
            shown = [first_few(found) for found in values.values()]
            raise InputError("The labels ({}) and the predicted classes ({}) have no name in common.".format(*shown))
        if known and subset:
            classes = [*known, *sorted_names(set(named) - {name for name in named if _place(name, known) is not None})]
    p = _probabilities(table, scored)
    if p is not None and len(scored) == 1:
        if len(classes) != 2 or (place := _place(next(iter(scored)), classes)) is None:
            raise InputError(f"{table.path} needs a column p.CLASS for each of its classes: {first_few(classes)}.")
        p = np.hstack([p, 1 - p])[:, [place, 1 - place]]
    elif p is not None and known:
        order = matched_classes(known, classes, "table", subset)
        order += sorted(set(range(len(classes))) - set(order))
        classes, p = [*known, *(classes[place] for place in order[len(known) :])], p[:, order]
    if p is not None:
        tolerance = SUM_TOLERANCE + TOLERANCE_PER_CLASS * min(100, len(classes))
        for row in np.flatnonzero(np.abs(p.sum(1) - 1) > tolerance).tolist():
            table.fault(row, f"the probabilities sum to {p[row].sum():.3g}. Is a class missing, or is it multilabel?")
    found = {
        name: _positions(table, name, column, classes, unknown if name == "label" else ())
        for name, column in cells.items()
    }
    return Answers(classes, found.get("label"), found.get("predicted"), p)


def multi_labels(table: Table, known: list[str] | None) -> Answers:
    """Labels and decisions are lists in one column, or marks in a column for each class."""
    by_class = {name: columns_of(table, name) for name in ("p", "label", "predicted", "counted")}
    written = list(next(filter(None, by_class.values()), ()))
    listing = [name for name in ("label", "predicted") if name in table.columns and not by_class[name]]
    lists = _lists({unguarded(cell) for name in listing for cell in table.columns[name]}, written or known)
    if not (classes := known or written):
        require_one_spelling(classes := sorted_names(name for names in lists.values() for name in names), "classes")
    # Each prefix's columns in the order of the classes.
    ordered = {
        prefix: [
            [*columns.values()][place] for place in matched_classes(classes, [*columns], f"{prefix}.CLASS columns")
        ]
        for prefix, columns in by_class.items()
        if columns
    }
    p = _probabilities(table, dict(zip(classes, ordered.pop("p", ()), strict=False)))
    marks = {prefix: _marks(table, columns, prefix == "label") for prefix, columns in ordered.items()}

    def marks_of(cell: str) -> np.ndarray:
        places = [_place(name, classes) for name in lists[unguarded(cell)]]
        if None in places:
            stray = lists[unguarded(cell)][places.index(None)]
            raise InputError(f"In {table.path}, '{stray}' is no class. {suggestion(stray, classes)}")
        return np.bincount(np.array(places, int), minlength=len(classes)).clip(max=1).astype(np.int8)

    marks |= {name: mapped(table.columns[name], marks_of) for name in listing}
    if "label" in marks and "counted" in marks:
        marks["label"] = np.where(marks["counted"], marks["label"], UNKNOWN)
    return Answers(classes, marks.get("label"), marks.get("predicted"), p)


def _plain(cell: str) -> str:
    return plain_number(unguarded(cell))


def _place(name: str, classes: Sequence[str]) -> int | None:
    if name in classes:
        return classes.index(name)
    alike = [place for place, each in enumerate(classes) if plain_name(each) == plain_name(name)]
    return alike[0] if len(alike) == 1 else None


def _positions(
    table: Table, column: str, cells: np.ndarray, classes: list[str], unknown: Collection[str]
) -> np.ndarray:
    def position(cell: str) -> int:
        place = _place(cell, classes)
        return place if place is not None else UNKNOWN if cell in unknown else len(classes)

    found = mapped(cells, position)
    for row in np.flatnonzero(found == len(classes)).tolist():
        wrong = f"is '{cells[row]}', which is no class" if cells[row] else "is empty"
        table.fault(row, f"the '{column}' cell {wrong}. The classes are {first_few(classes)}.")
    return found


def _lists(cells: set[str], classes: Sequence[str] | None) -> dict[str, list[str]]:
    if not classes:
        separators = likeliest_separator(cells, plural=False, several=True)[0]
        return {cell: [*map(plain_number, labels_in(cell, separators))] for cell in cells}
    readings = [{cell: labels_in(cell, separators) for cell in cells} for separators in ("", *SEPARATORS)]

    def strays(reading: dict[str, list[str]]) -> int:
        return sum(_place(name, classes) is None for name in {name for names in reading.values() for name in names})

    return min(readings, key=strays)


def _marks(table: Table, columns: list[str], may_be_unknown: bool) -> np.ndarray:
    wrong = 2
    marks = np.stack(
        [
            mapped(table.columns[name], lambda cell: wrong if (mark := mark_of(cell)) is None else mark)
            for name in columns
        ],
        1,
    )
    for row, place in np.argwhere(marks == wrong).tolist():
        table.fault(row, f"'{table.spelled(columns[place])}' should be 0 or 1.")
    # Where there is no 0, as in CelebA, -1 means no.
    if not (marks == 0).any():
        marks = marks.clip(min=0)
    for row in () if may_be_unknown else np.flatnonzero((marks == UNKNOWN).any(1)).tolist():
        table.fault(row, "only a label may be -1, for unknown.")
    return marks


def _probabilities(table: Table, columns: dict[str, str]) -> np.ndarray | None:
    if not columns:
        return None
    p = np.stack([numbers(table, column) for column in columns.values()], 1)
    intake().settle()
    if len(wrong := np.flatnonzero(((p < 0) | (p > 1 + 1e-6)).any(1))):
        raise InputError(
            f"{table.where(wrong[0])}: probabilities run from 0 to 1, and {len(wrong):,} rows have other values. "
            "Turn logits or percentages into probabilities."
        )
    return p
