"""One model's scores, overall and by class and group, with intervals over the test items."""

from collections.abc import Mapping, Sequence

from pydantic import BaseModel

from study.findings.caveats import auroc_classes_caveat, left_out_caveat, positive_class_caveat, small_caveats
from study.findings.differences import ERROR_RATE, by_name
from study.findings.interval import ROUNDING, interval_of_model
from study.findings.judging import small_groups
from study.findings.scoring import ScoredItems
from study.findings.spread import Spread
from study.record.summary import Difference, Gap, GroupScore
from trainables.metrics import Breakdown, Metric
from trainables.metrics.estimate import FEWEST_UNITS
from trainables.metrics.predictions import Predictions
from trainables.storage.migration import FORMAT
from trainables.tasks import Scores, Task


class Subject(BaseModel):
    format: int = FORMAT
    model: str
    data: str
    task: str
    main_metric: str


class ModelAudit(Subject):
    """What `audit.json` holds. Each interval is at 95%, by itself."""

    test_images: int | None = None
    test_units: int | None = None
    positive_class: str | None = None
    specificity: float | None = None
    group_columns: list[str] = []
    metrics: dict[str, Difference]
    # By breakdown, then by class or group.
    classes: dict[str, dict[str, GroupScore]]
    groups: dict[str, dict[str, GroupScore]]
    # By group, the column or the intersection that it belongs to.
    columns_of: dict[str, str]
    gaps: dict[str, dict[str, Gap]]
    # The groups that are shown to score below the whole test set, at 95% for all together. The worst is first.
    underserved: list[str] | None
    small_groups: dict[str, int]
    # The classes, groups and classes within groups that decide no minimum or gap.
    small_cells: dict[str, int] = {}
    left_out: dict[str, int]
    caveats: list[str]


def audit_of(
    subject: Subject, task: type[Task], scores: Scores, caveats: Sequence[str], left_out: Mapping[str, int]
) -> ModelAudit:
    items = ScoredItems(task)
    spreads = items.spreads(scores.predictions) if scores.predictions else {}
    metrics = {
        name: _overall(score, spreads.get(name), task.metrics[name])
        for name, score in scores.metrics.items()
        if score is not None
    }
    breakdowns = {key: breakdown for key, breakdown in task.breakdowns.items() if key in spreads}
    parts = {key: _parts(spreads[key], breakdown, ERROR_RATE) for key, breakdown in breakdowns.items()}
    harm = next((key for key, each in breakdowns.items() if each.by_group and each.shows_harm), None)
    small = small_groups(spreads[harm]) if harm else {}
    said = [*caveats, *left_out_caveat(left_out), *positive_class_caveat(items.facts.get("positive_class"))]
    said += small_caveats(small, items.facts.get("small_cells", {}))
    said += auroc_classes_caveat(items.facts.get("auroc_classes", {}))
    said += [f"Take care: {doubt}." for doubt in dict.fromkeys(scores.doubts.values())]
    if items.facts.get("test_units", FEWEST_UNITS) < FEWEST_UNITS:
        said.append(f"An interval needs test images from {FEWEST_UNITS} units.")
    main = subject.main_metric if subject.main_metric in metrics else next(iter(metrics))
    return ModelAudit(
        **vars(subject.model_copy(update={"main_metric": main})),
        **items.facts,
        metrics=metrics,
        classes={key: found for key, found in parts.items() if not breakdowns[key].by_group},
        groups={key: found for key, found in parts.items() if breakdowns[key].by_group},
        columns_of=_columns_of(scores.predictions) if scores.predictions else {},
        gaps=items.gaps(spreads, tested=True),
        underserved=_underserved(spreads[harm], breakdowns[harm], metrics.get(harm.removeprefix("group_")))
        if harm
        else None,
        small_groups=small,
        left_out=dict(left_out),
        caveats=list(dict.fromkeys(said)),
    )


def _columns_of(predictions: Predictions) -> dict[str, str]:
    groupings = predictions.groupings_by_class() or predictions.groupings()
    return {name: column for column, grouping in groupings.items() for name in grouping.names}


def _overall(score: float, spread: Spread | None, metric: Metric) -> Difference:
    if spread is not None and spread.units >= FEWEST_UNITS:
        low, high = map(float, interval_of_model(spread, ERROR_RATE, metric.is_rate))
        if high - low > ROUNDING * abs(score):
            return Difference(mean=score, low=low, high=high).clipped(*metric.range)
    return Difference(mean=score, low=None, high=None)


def _parts(spread: Spread, breakdown: Breakdown, error_rate: float) -> dict[str, GroupScore]:
    sizes = dict(zip(spread.names or (), spread.items.tolist(), strict=True))
    found = by_name(spread, spread.score, interval_of_model(spread, error_rate, breakdown.range == (0, 1)))
    return {
        name: GroupScore(size=sizes[name], score=score.clipped(*breakdown.range), change=None)
        for name, score in found.items()
    }


def _underserved(spread: Spread, breakdown: Breakdown, overall: Difference | None) -> list[str] | None:
    """A group is part of the whole, so its distance from the whole varies less than its own score does."""
    # Average precision goes by how common a class is, which differs between groups that are served alike.
    if overall is None or not spread.counts_hits:
        return None
    found = _parts(spread, breakdown, ERROR_RATE / spread.score.size)
    below = [name for name, each in found.items() if each.score.high is not None and each.score.high < overall.mean]
    return sorted(below, key=lambda name: found[name].score.mean)
