"""From a table to each run's `Predictions`, as a run of fairtrial's own would have stored them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from trainables.config import RunConfig
from trainables.data.classification.source import Labelled
from trainables.data.dataset import SplitData
from trainables.data.intake import Intake, intake, new_intake
from trainables.data.names import class_named
from trainables.data.predicted.answers import UNKNOWN, Answers, is_multilabel, multi_labels, single_labels
from trainables.data.predicted.cells import Source, columns_of, read_cells
from trainables.data.predicted.runs import Grid, RunName, describe_run, grid_of, only_test_rows
from trainables.data.predicted.truth import by_item, groups_in, joined_units, require_one_spelling, units_in
from trainables.data.tables.table import Table
from trainables.errors import InputError, first_few, suggestion
from trainables.metrics.labels import DEFAULT_SPECIFICITY, positive_class
from trainables.metrics.predictions import Predictions

TASKS = ("classification", "multilabel")


@dataclass(frozen=True)
class TableOptions:
    # By default as the columns show.
    task: str | None = None
    # Columns to take in place of `unit` and `group`.
    unit: str | None = None
    groups: Sequence[str] = ()
    # Whether the data may lack some of the table's classes.
    subset: bool = False
    # As `data.positive` and `data.specificity`.
    positive: str | int | None = None
    specificity: float | None = None

    def with_settings_of(self, config: RunConfig) -> "TableOptions":
        """What the options leave open comes from a study file."""
        written = config.data.model_dump(include={"positive", "specificity"}, exclude_defaults=True)
        return replace(
            self, task=config.task, **{key: value for key, value in written.items() if getattr(self, key) is None}
        )


@dataclass(frozen=True)
class PredictedRuns:
    task: str
    # All have the same items, in the same order.
    runs: dict[RunName, Predictions]
    intake: Intake


def read_runs(
    sources: Sequence[Source], options: TableOptions, data: SplitData[Any] | None, required: Sequence[str] = ()
) -> PredictedRuns:
    """With `data`, its test split gives the items and their labels."""
    if options.task not in (None, *TASKS):
        raise InputError(f"--task: a table of predictions is for {' or '.join(TASKS)}, not {options.task}.")
    with new_intake() as log:
        table, layout = read_cells(sources)
        _require_columns(table, [*required, "item", *([] if data else ["label"])])
        table = only_test_rows(table)
        several = options.task == "multilabel" if options.task else is_multilabel(table)
        if data:
            images = data.splits["test"].images
            grid = grid_of(table, (data.naming.columns(images)["item"], images))
            # The rows of other images need not be sound.
            table, grid = (
                table.take(grid.rows.ravel()),
                replace(grid, rows=np.arange(grid.rows.size).reshape(grid.rows.shape)),
            )
        else:
            grid = grid_of(table, None)
        require_one_spelling([arm for arm, _ in grid.runs], "arms")
        known = data.classes if data else None
        answers = (
            multi_labels(table, known, options.subset)
            if several
            else single_labels(table, known, options.subset, layout.get("classes", ()))
        )
        log.settle()
        labels = _labels(table, grid, answers, data)
        items = _items(table, grid, layout, options, data, answers.classes)
        if not several:
            items.about.update(_positive(table, layout, options, items, labels))
        elif options.positive is not None or options.specificity is not None:
            raise InputError("--positive and --specificity are for classification, and this table is multi-label.")
        runs = {
            run: _run(items, labels, answers, rows, table, describe_run(run))
            for run, rows in zip(grid.runs, grid.rows, strict=True)
        }
        runs = _with_known_labels(runs, labels, answers.classes)
    return PredictedRuns(TASKS[several], runs, log)


def _items(
    table: Table,
    grid: Grid,
    layout: dict[str, Any],
    options: TableOptions,
    data: SplitData[Any] | None,
    classes: list[str],
) -> Predictions:
    """Their names, units and groups. The data's groups serve unless others are named, and the units of both count."""
    named = data.naming.columns(data.splits["test"].images) if data else {"item": grid.items.astype(str)}
    if not (data and data.naming.unit) or options.unit or "unit" in table.columns:
        named |= joined_units(named, units_in(table, grid, options.unit))
    if data and data.groups and not options.groups:
        groups, about = data.groups.for_predictions("test")
    else:
        groups, about = groups_in(table, grid, options.groups, layout)
    counts = dict(zip(layout.get("classes", ()), layout.get("about", {}).get("train_counts") or (), strict=False))
    if data and not data.intake.for_scoring_only:
        counts = dict(zip(data.classes, data.counts("train").tolist(), strict=True))
    about["train_counts"] = [counts[name] for name in classes] if counts.keys() >= set(classes) else None
    return Predictions(named | groups, classes, {}, about)


def _positive(
    table: Table, layout: dict[str, Any], options: TableOptions, items: Predictions, labels: np.ndarray
) -> dict[str, Any]:
    """The option's positive class, or that of a table that we wrote, or the only one that has probabilities."""
    noted, classes, scored = layout.get("about", {}), items.classes, [*columns_of(table, "p")]
    specificity = options.specificity if options.specificity is not None else noted.get("specificity")
    if specificity is not None and not (isinstance(specificity, float) and 0 < specificity < 1):
        raise InputError(f"--specificity: give a rate between 0 and 1, such as 0.9, not {specificity!r}.")
    named = noted.get("positive") if noted.get("positive") in classes else scored[0] if len(scored) == 1 else None
    named = named if options.positive is None else str(options.positive)
    counts = items.about["train_counts"] or np.bincount(labels[labels != UNKNOWN], minlength=len(classes))
    positive = positive_class(named and class_named(named, classes, "--positive"), classes, counts)
    return {"positive": positive, "specificity": specificity or DEFAULT_SPECIFICITY}


def _require_columns(table: Table, names: Sequence[str]) -> None:
    for name in [*names, *([] if columns_of(table, "p") else ["predicted"])]:
        if name not in table.columns and not columns_of(table, name):
            advice = " For the labels of a study file, give --data." if name == "label" else ""
            others = [table.spelled(column) for column in table.columns if column not in names]
            raise InputError(f"{table.path} has no column '{name}'. {suggestion(name, others)}{advice}")


def _labels(table: Table, grid: Grid, answers: Answers, data: SplitData[Any] | None) -> np.ndarray:
    written = None if answers.label is None else by_item(answers.label, table, grid, "label")
    if data is None:
        assert written is not None
        return written
    test = data.splits["test"]
    labels = test.labels if isinstance(test, Labelled) else np.where(test.counted, test.positive, UNKNOWN)
    if written is not None:
        wrong = ((written != labels) & (written != UNKNOWN) & (labels != UNKNOWN)).reshape(len(labels), -1).any(1)
        if wrong.any():
            raise InputError(f"The table's labels are not the data's, for {first_few(grid.items[wrong])}.")
    return labels


def _run(
    items: Predictions, labels: np.ndarray, answers: Answers, rows: np.ndarray, table: Table, name: str
) -> Predictions:
    p, predicted = (None if each is None else each[rows] for each in (answers.p, answers.predicted))
    undecided = answers.undecided[rows]
    if undecided.all() and p is not None:
        # Another run's table has brought the column.
        predicted = None
    elif undecided.all() or (undecided.any() and labels.ndim == 1):
        lacking = rows[undecided]
        raise InputError(f"{table.where(lacking[0])}: 'predicted' is empty in {len(lacking):,} rows of {name}.")
    if p is not None and (blank := np.isnan(p)).any():
        if predicted is None or not blank.all():
            lacking = rows[blank.any(1)]
            raise InputError(f"{table.where(lacking[0])}: {len(lacking):,} rows of {name} lack a probability.")
        p = None
    by_class = {} if p is None else {"p": p}
    if labels.ndim == 2:
        decided = {} if predicted is None else {"predicted": predicted == 1}
        return replace(items, by_class={"label": labels == 1, "counted": labels != UNKNOWN} | by_class | decided)
    if predicted is None:
        predicted = by_class["p"].argmax(1)
    elif p is not None and (other := p[np.arange(len(p)), predicted] < p.max(1)).any():
        intake().note(
            f"In {name}, {other.sum():,} items are predicted as another class than their likeliest. Accuracies go by "
            "`predicted`, and AUROC, calibration and the Brier score by the probabilities.",
            caveat=True,
        )
    names = np.array(answers.classes)
    columns = {"item": items.columns["item"], "label": names[labels], "predicted": names[predicted]}
    return replace(items, columns=columns | items.columns, by_class=by_class)


def _with_known_labels(
    runs: dict[RunName, Predictions], labels: np.ndarray, classes: list[str]
) -> dict[RunName, Predictions]:
    unknown = labels == UNKNOWN
    if unknown.all() or len(classes) < 2:
        raise InputError("The table needs known labels, and at least 2 classes.")
    present = (labels == 1).any(0) if labels.ndim == 2 else np.isin(range(len(classes)), labels)
    if not present.all():
        absent = first_few(np.array(classes)[~present])
        intake().note(f"The test split has no image of {absent}, so they have no accuracy there.", caveat=True)
    if labels.ndim == 2 and unknown.any():
        intake().note(f"{unknown.sum():,} labels are unknown, and count in no score.", caveat=True)
    elif unknown.any():
        intake().leave_out(unknown.sum(), "items whose label is unknown")
        return {run: predictions.take(~unknown) for run, predictions in runs.items()}
    return runs
