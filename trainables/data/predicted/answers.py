"""The labels, decisions and probabilities in a table of predictions, with a row for each of its rows."""

from collections.abc import Collection, Iterable, Sequence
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
    # Where `predicted` is blank.
    undecided: np.ndarray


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


def single_labels(table: Table, known: list[str] | None, subset: bool, own_order: Sequence[str] = ()) -> Answers:
    """A data set's `known` classes come first and in their order. `own_order` is that of a table that we wrote."""
    cells = {name: mapped(table.columns[name], _plain) for name in ("label", "predicted") if name in table.columns}
    values = {name: set(np.unique(column).tolist()) - {""} for name, column in cells.items()}
    named = set().union(*values.values())
    unknown, scored = unknown_among(named, ["-1"]), columns_of(table, "p")
    if len(scored) > 1:
        # Of two equally common classes the second is the positive one, which the order of the columns must not decide.
        classes = sorted_names(scored) if len(scored) == 2 and list(scored) != own_order else list(scored)
        scored = {name: scored[name] for name in classes}
    else:
        require_one_spelling(sorted(named), "classes")
        classes = _classes_without_columns(known or sorted_names(values["label"] - unknown), named - unknown, subset)
    p = _probabilities(table, scored)
    if p is not None and len(scored) == 1:
        if len(classes) != 2 or (place := _place(next(iter(scored)), classes)) is None:
            raise InputError(f"{table.path} needs a column p.CLASS for each of its classes: {first_few(classes)}.")
        if not known:
            classes, place = [classes[1 - place], classes[place]], 1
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
        name: _positions(table, name, column, classes, unknown if name == "label" else [""])
        for name, column in cells.items()
    }
    return Answers(classes, found.get("label"), found.get("predicted"), p, table.cells("predicted") == "")


def multi_labels(table: Table, known: list[str] | None, subset: bool) -> Answers:
    """Labels and decisions are lists of names, lists of marks, or marks in a column for each class."""
    by_class = {name: columns_of(table, name) for name in ("p", "label", "predicted", "counted")}
    written = list(next(filter(None, by_class.values()), ()))
    listing = {
        name: {*table.columns[name]} for name in ("label", "predicted") if name in table.columns and not by_class[name]
    }
    vectors = {name: width for name, cells in listing.items() if (width := _width_of_marks(cells))}
    # A list of marks goes by the order of the table's own columns, or else numbers its classes.
    positions = written or [*map(str, range(max(vectors.values(), default=0)))]
    if wrong := [name for name, width in vectors.items() if width != len(positions)]:
        raise InputError(
            f"Each '{wrong[0]}' cell has {vectors[wrong[0]]} marks, but there are {len(positions)} classes."
        )
    lists = _lists({cell for name in listing.keys() - vectors for cell in listing[name]}, positions or known)
    classes = known or positions
    if not positions:
        require_one_spelling(named := sorted({name for names in lists.values() for name in names}), "classes")
        labelled = known or sorted_names(name for cell in listing.get("label", ()) for name in lists[cell])
        classes = _classes_without_columns(labelled, named, subset and not known)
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
        places = [_place(name, classes) for name in lists[cell]]
        if None in places:
            stray = lists[cell][places.index(None)]
            raise InputError(f"In {table.path}, '{stray}' is no class. {suggestion(stray, classes)}")
        return np.bincount(np.array(places, int), minlength=len(classes)).clip(max=1).astype(np.int8)

    for name in listing:
        if name in vectors:
            found = mapped(
                table.columns[name], lambda cell: [*map(mark_of, labels_in(cell, ""))] or [0] * len(positions)
            )
            marks[name] = _with_minus_one_read(found)[:, matched_classes(classes, positions, "table")]
        else:
            marks[name] = mapped(table.columns[name], marks_of)
    if "label" in marks and "counted" in marks:
        marks["label"] = np.where(marks["counted"], marks["label"], UNKNOWN)
    undecided = np.all([table.cells(column) == "" for column in ordered.get("predicted", ["predicted"])], 0)
    return Answers(classes, marks.get("label"), marks.get("predicted"), p, undecided)


def _classes_without_columns(labelled: list[str], named: Iterable[str], subset: bool) -> list[str]:
    """A class that is predicted but is never a label usually means numbers for names, or counting from 1."""
    strays = sorted_names(name for name in named if _place(name, labelled) is None)
    if strays and not subset:
        raise InputError(
            f"The table has {first_few(strays)}, but the labels are {first_few(labelled)}. Name the classes as "
            "the labels do. If the test images are meant to have only some of them, add --subset."
        )
    return [*labelled, *strays]


def _width_of_marks(cells: set[str]) -> int | None:
    """If each is a list with a 0 or 1 for every class."""
    lists = [labels_in(cell, "") if is_list(cell) else [] for cell in cells - {""}]
    widths = set(map(len, lists))
    only_marks = all(mark_of(mark) is not None for marks in lists for mark in marks)
    return max(widths) if only_marks and len(widths) == 1 and max(widths) > 1 else None


def _with_minus_one_read(marks: np.ndarray) -> np.ndarray:
    """Where there is no 0, as in CelebA, -1 means no."""
    return marks if (marks == 0).any() else marks.clip(min=0)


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
        return {cell: [*map(plain_number, labels_in(unguarded(cell), separators))] for cell in cells}
    readings = [{cell: labels_in(unguarded(cell), separators) for cell in cells} for separators in ("", *SEPARATORS)]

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
    marks = _with_minus_one_read(marks)
    if may_be_unknown and (blank := sum((table.columns[name] == "").sum() for name in columns)):
        intake().note(f"{blank:,} blank cells of labels are read as no. An unknown label is -1.", caveat=True)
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
